"""Sequences that are read from the database a page at a time."""

import asyncio
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cached_property, lru_cache, partial
from itertools import accumulate, islice
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from django.db import connections

from fractor_django.core.context import LazyOutput
from fractor_django.core.exceptions import ContextError
from fractor_django.core.result import WorkResult
from fractor_django.core.serialization.known_types import register_value_type
from fractor_django.core.serialization.value_type import ValueType
from fractor_django.core.work import Work
from fractor_django.middleware.tenancy import tenancy
from fractor_django.models import DeadLetter
from fractor_django.store.backends.connect import database
from fractor_django.store.columns import if_small
from fractor_django.store.runs.fanout import SUCCESSES_OF_JOB
from fractor_django.store.states.discard import DEAD_OR_DISCARDED

T = TypeVar("T")
Decode = Callable[[str], Any]

PAGE = 1000
# A process remembers the position of every so many elements of the maps that it reads by index.
MARK_EVERY = 64
MAPS_REMEMBERED = 16
# On an event loop, values are read ahead for at most this long. It bounds their memory too.
READ_AHEAD_SECONDS = 0.02


def off_loop(read: Callable[[], T]) -> T:
    """Call `read`, in another thread if this one runs an event loop, where Django refuses to."""
    if asyncio._get_running_loop() is None:
        return read()
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(copy_context().run, tenancy().off_loop, read).result()
        finally:
            thread.submit(connections.close_all)


def read_ahead(values: Iterator[T]) -> Iterator[T]:
    """`values`. On an event loop they are read ahead, as each read would start a thread."""
    if asyncio._get_running_loop() is None:
        return values

    def read(batch: list[T], most: int) -> bool:
        until = monotonic() + READ_AHEAD_SECONDS
        for value in values:
            batch.append(value)
            if len(batch) == most or monotonic() > until:
                return True
        return False

    def batches() -> Iterator[T]:
        more, most = True, 1
        while more:
            batch: list[T] = []
            try:
                more = off_loop(partial(read, batch, most))
            except Exception:
                yield from batch
                raise
            yield from batch
            most = min(most * 16, PAGE)

    return batches()


def query(sql: str, *parameters: Any) -> list[Any]:
    return off_loop(lambda: database().rows(sql, *parameters))


def refuse_if_pruned(job_id: int) -> None:
    """Raise if the job is pruned. Call it after reading its items, as pruning may race that."""
    for name, run_id in query(
        "SELECT name, run_id FROM fractor_job WHERE id = ? AND pruned{often}", job_id
    ):
        raise ContextError(
            f"The output of job {name!r} of run {run_id} was pruned after KEEP_FINISHED."
        )


class Paged(LazyOutput[Any]):
    """A lazy sequence. Subclasses count, and read from an index on. Rising indexes are cheap."""

    _cursor: tuple[int, Iterator[Any]] | None = None

    def _count(self) -> int:
        raise NotImplementedError

    def _read(self, start: int) -> Iterator[Any]:
        raise NotImplementedError

    @cached_property
    def _length(self) -> int:
        return self._count()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return read_ahead(self._read(0))

    def __reversed__(self) -> Iterator[Any]:
        for end in range(len(self), 0, -PAGE):
            yield from reversed(self[max(0, end - PAGE) : end])

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            if not chosen:
                return []
            first, last = sorted((chosen[0], chosen[-1]))
            values = islice(self._read(first), last - first + 1)
            return off_loop(lambda: list(values))[:: chosen.step]
        if self._cursor is None or self._cursor[0] != chosen:
            self._cursor = chosen, read_ahead(self._read(chosen))
        self._cursor = chosen + 1, self._cursor[1]
        return next(self._cursor[1])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or isinstance(other, str):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=False))

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, islice(self, 10)))
        return f"[{shown}{', ...' if len(self) > 10 else ''}]"


register_value_type(Paged, ValueType(list, is_wrapper=True))


class _Version(NamedTuple):
    """A job as it stands. Once it has finished, its items cannot change unless this does."""

    job_id: int
    succeeded: int
    finished_at: float | None

    @classmethod
    def of(cls, job_id: int) -> "_Version":
        sql = "SELECT succeeded, finished_at, pruned FROM fractor_job WHERE id = ?{often}"
        [(succeeded, finished_at, pruned)] = query(sql, job_id)
        if pruned:
            refuse_if_pruned(job_id)
        return cls(job_id, succeeded, finished_at)


def remembered(read: Callable[[int], T]) -> Callable[[_Version], T]:
    """Cache what is read of a finished job, as each element of a later map may ask for it."""
    cached = lru_cache(MAPS_REMEMBERED)(lambda version: read(version.job_id))
    return lambda version: cached(version) if version.finished_at else read(version.job_id)


@remembered
def _marks(job_id: int) -> list[str]:
    """The position that comes before each `MARK_EVERY` succeeded elements."""
    rows = query(
        f"""SELECT position FROM (
                SELECT position, row_number() OVER (ORDER BY position) AS number
                FROM fractor_item AS item WHERE {SUCCESSES_OF_JOB}) AS numbered
            WHERE number / {MARK_EVERY} * {MARK_EVERY} = number ORDER BY position""",
        job_id,
    )
    refuse_if_pruned(job_id)
    return ["", *[position for (position,) in rows]]


class Pages(NamedTuple):
    """A job's pages of yielded values, in order. `starts` ends with the count of all values."""

    item_ids: Sequence[int]
    ids: Sequence[int]
    starts: Sequence[int]


@remembered
def _pages(job_id: int) -> Pages:
    pages = read_pages(SUCCESSES_OF_JOB, job_id)
    refuse_if_pruned(job_id)
    return pages


def read_pages(items: str, parameter: int) -> Pages:
    rows = query(
        f"""SELECT item.id, page.id, page.size
            FROM fractor_item AS item CROSS JOIN fractor_page AS page
            WHERE {items} AND page.item_id = {{looked_up:item.id}}
              AND page.claim = item.claim
            ORDER BY item.position, page.first""",
        parameter,
    )
    item_ids, ids, sizes = (array("q", [row[at] for row in rows]) for at in range(3))
    return Pages(item_ids, ids, array("q", accumulate(sizes, initial=0)))


class Successes(Paged):
    """The results of a map's succeeded elements."""

    def __init__(self, job_id: int, element: Decode, result: Decode) -> None:
        self._job_id, self._element, self._result = job_id, element, result

    def items(self) -> Iterator[tuple[Any, Any]]:
        pairs = self._texts(("input_json", "result_json"), 0)
        return read_ahead((self._element(a), self._result(b)) for a, b in pairs)

    @cached_property
    def _version(self) -> _Version:
        return _Version.of(self._job_id)

    def _count(self) -> int:
        return self._version.succeeded

    def _read(self, start: int) -> Iterator[Any]:
        return (self._result(text) for (text,) in self._texts(("result_json",), start))

    def _texts(self, columns: tuple[str, ...], skip: int) -> Iterator[Sequence[str]]:
        short = ", ".join(map(if_small, columns))
        whole = f"SELECT {', '.join(columns)} FROM fractor_item WHERE id = ?"
        after, size = "", 16
        if skip >= MARK_EVERY:
            marks = _marks(self._version)
            mark = min(skip // MARK_EVERY, len(marks) - 1)
            after, skip = marks[mark], skip - mark * MARK_EVERY
        while True:
            rows = query(
                f"""SELECT id, position, {short}
                    FROM fractor_item AS item WHERE {SUCCESSES_OF_JOB} AND position > ?
                    ORDER BY position LIMIT ? OFFSET ?""",
                *(self._job_id, after, size, skip),
            )
            refuse_if_pruned(self._job_id)
            for row in rows:
                yield query(whole, row[0])[0] if "" in row[2:] else row[2:]
            if len(rows) < size:
                return
            after, skip, size = rows[-1][1], 0, min(size * 8, PAGE)


class Yields(Paged):
    """The values that a job yielded, over all its succeeded elements if it is a map."""

    def __init__(self, job_id: int, element: Decode, value: Decode) -> None:
        self._job_id, self._element, self._value = job_id, element, value

    def items(self) -> Iterator[tuple[Any, Any]]:
        return read_ahead(self._pairs())

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for item_id, page_id in zip(self._pages.item_ids, self._pages.ids, strict=True):
            [(text,)] = query("SELECT input_json FROM fractor_item WHERE id = ?", item_id)
            element = text and self._element(text)
            yield from ((element, self._value(line)) for line in self._lines(page_id))

    @cached_property
    def _pages(self) -> Pages:
        return _pages(_Version.of(self._job_id))

    def _count(self) -> int:
        return self._pages.starts[-1]

    def _read(self, start: int) -> Iterator[Any]:
        _, ids, starts = self._pages
        for at in range(bisect_right(starts, start) - 1, len(ids)):
            yield from map(self._value, self._lines(ids[at])[max(0, start - starts[at]) :])

    def _lines(self, page_id: int) -> list[str]:
        lines: str = query("SELECT lines FROM fractor_page WHERE id = ?", page_id)[0][0]
        return lines.split("\n")


class DeadElements(Paged):
    """A `WorkResult` per dead item of some jobs, discarded or not. `elements` decodes inputs."""

    def __init__(self, elements: dict[int, Decode]) -> None:
        self._elements = elements

    def _count(self) -> int:
        sql = "SELECT dead + discarded FROM fractor_job WHERE id {in_ids}"
        return sum(dead for (dead,) in query(sql, list(self._elements)))

    def _read(self, start: int) -> Iterator[WorkResult[Any]]:
        for job_id, element in self._elements.items():
            ids = query(
                f"""SELECT id FROM fractor_item WHERE job_id = ? AND {DEAD_OR_DISCARDED}
                    ORDER BY position""",
                job_id,
            )
            for at in range(start, len(ids), PAGE // 4):
                for letter in self._letters([row[0] for row in ids[at : at + PAGE // 4]]):
                    result = letter.failure.as_result()
                    result.work = Work(letter.input_json and element(letter.input_json))
                    yield result
            start = max(0, start - len(ids))

    def _letters(self, ids: list[int]) -> list[Any]:
        letters = DeadLetter.any_state.filter(id__in=ids).select_related("last_failure")
        return off_loop(lambda: list(letters.order_by("position")))
