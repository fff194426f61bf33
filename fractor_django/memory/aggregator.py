"""Keeps a batch's results."""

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
        self._kept: dict[int, WorkResult[Any]] = {}
        self._sorted: tuple[list[WorkResult[Any]], list[WorkResult[Any]]] | None = None

    def __repr__(self) -> str:
        return f"ResultAggregator(succeeded={self.succeeded}, failed={self.failed})"

    def _count(self, items: list[Item]) -> None:
        failed = len([item for item in items if item.result.error is not None])
        self.failed += failed
        self.succeeded += len(items) - failed

    def _keep(self, items: list[Item]) -> None:
        self._kept.update({item.number: item.result for item in items})
        self._sorted = None

    def _in_order(self) -> tuple[list[WorkResult[Any]], list[WorkResult[Any]]]:
        if self._sorted is None:
            kept = [self._kept[number] for number in sorted(self._kept)]
            self._sorted = (
                [result for result in kept if result.error is None],
                [result for result in kept if result.error is not None],
            )
        return self._sorted
