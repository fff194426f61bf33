"""Pages through large tables. A page reads an index in order, and a bounded stretch of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q, QuerySet

PAGE = 50
#: How many rows one page's search looks through.
REACH = 5_000

NEWEST_FIRST = ("-id",)


@dataclass(frozen=True)
class Selection:
    """An index holds the rows of `indexed` in this `order`. Each must be read to test `rest`."""

    indexed: QuerySet[Any]
    order: tuple[str, ...] = NEWEST_FIRST
    rest: Q = field(default_factory=Q)

    def everything(self) -> QuerySet[Any]:
        """All that matches, with no bound."""
        return self.indexed.filter(self.rest)


@dataclass(frozen=True)
class Stretch:
    """`onward` is the cursor of the next page. `bounded` says that the search stopped short."""

    ids: list[int]
    onward: int | None
    bounded: bool
    reach: int = REACH

    def in_order(self, rows: Iterable[Any]) -> list[Any]:
        """Sort its rows as its ids are."""
        return sorted(rows, key=lambda row: self.ids.index(row.pk))


def browse(selection: Selection, cursor: int | None) -> Stretch:
    """Newest first, a cursor is the id to go on below; in any other order, the rows to skip."""
    rows = selection.indexed.order_by(*selection.order).values_list("id", flat=True)
    if selection.order != NEWEST_FIRST:
        return _from_the_top(rows, selection, min(cursor or 0, REACH))
    if cursor is not None:
        rows = rows.filter(id__lt=cursor)
    out_of_reach = _first_out_of_reach(rows) if selection.rest else None
    if out_of_reach:
        rows = rows.filter(id__gt=out_of_reach)
    ids = list(rows.filter(selection.rest)[: PAGE + 1])
    if len(ids) > PAGE:
        return Stretch(ids[:PAGE], ids[PAGE - 1], bounded=False)
    return Stretch(ids, out_of_reach and out_of_reach + 1, bounded=bool(out_of_reach))


def _from_the_top(rows: QuerySet[Any, int], selection: Selection, skip: int) -> Stretch:
    matches = rows[:REACH]
    if selection.rest:
        near = rows.model._base_manager.filter(selection.rest, id__in=matches)
        matches = near.order_by(*selection.order).values_list("id", flat=True)
    ids = list(matches[skip : skip + PAGE + 1])
    if len(ids) > PAGE:
        return Stretch(ids[:PAGE], skip + PAGE, bounded=False)
    return Stretch(ids, None, bounded=bool(_first_out_of_reach(rows)))


def _first_out_of_reach(rows: QuerySet[Any, int]) -> int | None:
    return next(iter(rows[REACH : REACH + 1]), None)
