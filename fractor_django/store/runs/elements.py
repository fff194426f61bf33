"""Turns a map's elements into work items: one for each, or one for each batch of them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from fractor_django.store.backends.database import Database
from fractor_django.store.columns import column_kinds, table_of
from fractor_django.store.states.insert import NewItem, insert_copies
from fractor_django.store.states.packing import (
    Elements,
    Packed,
    load_packed,
    pack,
    place_of,
    position_of,
)
from fractor_django.store.states.trees import RunRow
from fractor_django.workflow.graph import Node
from fractor_django.workflow.states import Kind

# This bounds the memory of a batch of large values, which then has fewer of them.
BATCH_CHARACTERS = 16 * 2**20
_ROWS_READ = 50


class ElementRow(NamedTuple):
    """The columns in which the items of a map differ. A batch has its first element's place."""

    position: str
    each_index: int
    input_json: str
    batch_size: int | None = None

    @property
    def size(self) -> int:
        return self.batch_size or 1


ELEMENT_ROWS = f"{table_of(column_kinds(ElementRow))} AS r"
ELEMENT_COLUMNS = {name: f"r.{name}" for name in ElementRow._fields} | {
    "kind": f"CASE WHEN r.batch_size IS NULL THEN '{Kind.WORK}' ELSE '{Kind.BATCH}' END"
}


def one_by_one(elements: Elements) -> list[ElementRow]:
    pairs = zip(elements.places, elements.texts, strict=True)
    return [ElementRow(position_of(place), place[2], text) for place, text in pairs]


def as_one(elements: Elements) -> ElementRow:
    return one_by_one(elements)[0] if len(elements.texts) == 1 else _row_of(pack(elements))


def insert_rows(db: Database, item: NewItem, rows: list[ElementRow]) -> int:
    """Insert the rows as copies of `item`, and return how many elements they hold."""
    if rows:
        insert_copies(db, item, ELEMENT_ROWS, rows, **ELEMENT_COLUMNS)
    return sum([row.size for row in rows])


def as_rows(run: RunRow, node: Node, elements: Elements) -> list[ElementRow]:
    """Full batches, and the rest. A small rest stays apart while more may come to fill a batch."""
    if not node.batch:
        return one_by_one(elements)
    rows, start = [], 0
    while start < len(elements.texts):
        lengths = list(accumulate(map(len, elements.texts[start : start + node.batch])))
        count = max(1, bisect_right(lengths, BATCH_CHARACTERS))
        batch, start = elements.cut(start, start + count), start + count
        is_rest = start == len(elements.texts) and not _is_enough(node, count)
        rows += one_by_one(batch) if is_rest and _more_may_come(run, node) else [as_one(batch)]
    return rows


def from_successes(
    db: Database, run: RunRow, node: Node, item_ids: list[int]
) -> Iterator[list[ElementRow]]:
    """The rows, some at a time, of a stage that takes the results of these items."""
    source = run.graph.by_name[node.source or ""]
    step = _ROWS_READ if source.batch else node.batch
    for start in range(0, len(item_ids), step):
        rows, loose = [], Elements([], [])
        for result in read_results(db, item_ids[start : start + step]):
            if isinstance(result, Elements):
                loose.extend(result)
            elif 1 < result.size <= node.batch and (
                _is_enough(node, result.size) or not node.batch_waits
            ):
                rows.append(_row_of(result))
            else:
                loose.extend(result.elements)
        ordered = sorted(range(len(loose.places)), key=loose.places.__getitem__)
        yield rows + as_rows(run, node, loose.at(ordered))


def read_results(db: Database, item_ids: list[int]) -> Iterable[Elements | Packed]:
    rows: list[Any] = db.rows(
        "SELECT kind, position, each_index, result_json FROM fractor_item WHERE id {in_ids}",
        item_ids,
    )
    return (
        load_packed(text) if kind == Kind.BATCH else Elements([place_of(position, index)], [text])
        for kind, position, index, text in rows
    )


def count_elements(db: Database, item_ids: list[int]) -> int:
    sql = "SELECT sum(coalesce(batch_size, 1)) FROM fractor_item WHERE id {in_ids}"
    return int(db.value(sql, item_ids))


def _row_of(packed: Packed) -> ElementRow:
    prefix, first, index, _ = packed.spans[0]
    return ElementRow(position_of((prefix, first, index)), index, packed.text, packed.size)


def _is_enough(node: Node, count: int) -> bool:
    return 2 * count > node.batch


def _more_may_come(run: RunRow, node: Node) -> bool:
    return any(run.jobs[name].unfinished for name in run.graph.ancestors(node.name))
