"""How many pieces of work share one attempt, and how the results of such a batch are read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.options import Duration, check_count, wait_seconds
from fractor_django.core.result import WorkResult

MAX_SIZE = 10_000


@dataclass(frozen=True)
class Batch:
    """Up to `size` items are one attempt. A batch that is not full starts after `wait`."""

    size: int
    wait: Duration = 0.0

    def __post_init__(self) -> None:
        check_count(self.size, "A batch's size")
        if self.size > MAX_SIZE:
            raise ValueError(f"A batch's size must be at most {MAX_SIZE:,}, not {self.size:,}.")
        wait_seconds(self.wait, "A batch's wait")

    @property
    def seconds(self) -> float:
        """`wait`, in seconds."""
        return wait_seconds(self.wait, "A batch's wait")


class Works(list[Any]):
    """The list that `process_batch` gets. Reordering it would give works each other's results."""

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise DefinitionError(
            "process_batch must not reorder its works, as results are matched to them by their "
            "order. Sort a copy, and return the results in the order that was given."
        )

    sort = reverse = __setitem__ = _refuse


def as_batch(value: object) -> Batch | None:
    if value is None or isinstance(value, Batch):
        return value
    if not isinstance(value, int):
        raise TypeError(f"batch must be a number or a Batch(...), not {value!r}.")
    return Batch(value)


def results_of(returned: Any, count: int, label: str) -> list[Any]:
    """What `process_batch` returned, as a value for each work, or a `WorkResult` if it failed."""
    if returned is None:
        return [None] * count
    is_list = isinstance(returned, Iterable) and not isinstance(returned, str | bytes | dict | set)
    results = list(returned) if is_list else []
    if len(results) != count:
        given = f"{len(results):,} result(s)" if is_list else f"a {type(returned).__name__}"
        raise DefinitionError(
            f"The process_batch of {label} returned {given} for {count:,} work(s). "
            "Return a list with a result for each, in order, or None."
        )
    return [
        each.result if isinstance(each, WorkResult) and each.error is None else each
        for each in results
    ]
