"""Keeps a batch's results."""

from collections.abc import Collection
from typing import Any

from fractor_django.core.result import WorkResult

from .item import Item


class ResultAggregator:
    """The results that were kept, and counts of all that finished, kept or not."""

    def __init__(self) -> None:
        self.clear()

    @property
    def results(self) -> list[WorkResult[Any]]:
        """The successes, in input order."""
        return self._in_order()[0]

    @property
    def errors(self) -> list[WorkResult[Any]]:
        """The failures, in input order."""
        return self._in_order()[1]

    def clear(self) -> None:
        """Forget every result and count."""
        self.succeeded = self.failed = 0
        self._kept: list[WorkResult[Any]] = []
        self._numbers: list[int] = []
        self._sorted: tuple[list[WorkResult[Any]], list[WorkResult[Any]]] | None = None

    def __repr__(self) -> str:
        return f"ResultAggregator(succeeded={self.succeeded}, failed={self.failed})"

    def _count(self, items: list[Item]) -> None:
        failed = len([item for item in items if item.result.error is not None])
        self.failed += failed
        self.succeeded += len(items) - failed

    def _keep(self, items: Collection[Item]) -> None:
        self._kept += [item.result for item in items]
        self._numbers += [item.number for item in items]
        self._sorted = None

    def _in_order(self) -> tuple[list[WorkResult[Any]], list[WorkResult[Any]]]:
        if self._sorted is None:
            places = sorted(range(len(self._numbers)), key=self._numbers.__getitem__)
            kept = list(map(self._kept.__getitem__, places))
            errors = [result for result in kept if result.error is not None] if self.failed else []
            successes = [result for result in kept if result.error is None] if errors else kept
            self._sorted = successes, errors
        return self._sorted
