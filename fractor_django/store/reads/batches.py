"""Reads the output of a map whose work items hold batches of elements."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from fractor_django.store.runs.fanout import SUCCESSES_OF_JOB
from fractor_django.store.states.packing import load_packed, paired, position_of
from fractor_django.workflow.states import Kind

from .sequences import PAGE, Successes, query, read_ahead, refuse_if_pruned, remembered

_ROWS_READ = 100
_ROWS = f"""SELECT id, position, CASE WHEN kind = '{Kind.BATCH}' THEN result_json END
            FROM fractor_item AS item WHERE {SUCCESSES_OF_JOB} AND position > ?
            ORDER BY position LIMIT {_ROWS_READ}"""


class _Stretch(NamedTuple):
    """Values of one item that follow each other in the output."""

    position: str
    item_id: int
    start: int
    stop: int


@remembered
def _layout(job_id: int) -> tuple[list[_Stretch], list[int]]:
    """The stretches in order, and the index in the output at which each starts."""
    stretches, after = [], ""
    while rows := query(_ROWS, job_id, after):
        for item_id, after, text in rows:
            if text is None:
                stretches.append(_Stretch(after, item_id, 0, 1))
                continue
            start = 0
            for prefix, first, index, count in load_packed(text).spans:
                position = position_of((prefix, first, index))
                stretches.append(_Stretch(position, item_id, start, start := start + count))
    refuse_if_pruned(job_id)
    stretches.sort()
    return stretches, list(accumulate([each.stop - each.start for each in stretches], initial=0))


@lru_cache(maxsize=2)
def _texts(result_json: str) -> list[str]:
    """Cached, as each element of a later map may read one value of the same batch."""
    return load_packed(result_json).texts


class BatchedSuccesses(Successes):
    """The results of a batched map. A replayed element has a row of its own, between the others."""

    def items(self) -> Iterator[tuple[Any, Any]]:
        pairs = self._values(0, with_inputs=True)
        return read_ahead((self._element(a), self._result(b)) for a, b in pairs)

    def _read(self, start: int) -> Iterator[Any]:
        return map(self._result, self._values(start, with_inputs=False))

    def _values(self, skip: int, with_inputs: bool) -> Iterator[Any]:
        stretches, starts = _layout(self._version)
        at, most = bisect_right(starts, skip) - 1, 1
        skip -= starts[at]
        while at < len(stretches):
            chosen = stretches[at : max(at + 1, bisect_right(starts, starts[at] + most) - 1)]
            values = self._load({each.item_id for each in chosen}, with_inputs)
            for _, item_id, start, stop in chosen:
                yield from values[item_id][start + skip : stop]
                skip = 0
            at, most = at + len(chosen), min(most * 8, PAGE)

    def _load(self, item_ids: set[int], with_inputs: bool) -> dict[int, list[Any]]:
        rows = query(
            f"""SELECT id, kind, {"input_json" if with_inputs else "NULL"}, result_json
                FROM fractor_item WHERE id {{in_ids}}""",
            list(item_ids),
        )
        refuse_if_pruned(self._job_id)
        values: dict[int, list[Any]] = {}
        for item_id, kind, given, result in rows:
            if kind != Kind.BATCH:
                values[item_id] = [(given, result) if with_inputs else result]
            else:
                values[item_id] = paired(given, result) if with_inputs else _texts(result)
        return values
