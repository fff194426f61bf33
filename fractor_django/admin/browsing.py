"""Pages through large tables. A page reads an index in order, and a bounded stretch of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q, QuerySet

PAGE = 50
#: How many rows one page's search looks through.
REACH = 10_000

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
    by_id = selection.order == NEWEST_FIRST
    rows = selection.indexed.order_by(*selection.order).values_list("id", flat=True)
    if by_id and cursor is not None:
        rows = rows.filter(id__lt=cursor)
    skip = 0 if by_id else min(cursor or 0, REACH)
    edge = rows[REACH - 1 : REACH + 1] if selection.rest or not by_id else []
    last, *beyond = list(edge) or [None]
    if beyond and by_id:
        rows = rows.filter(id__gte=last)
    elif beyond:
        near = rows.model._base_manager.filter(id__in=rows[:REACH])
        rows = near.order_by(*selection.order).values_list("id", flat=True)
    ids = list(rows.filter(selection.rest)[skip : skip + PAGE + 1])
    if len(ids) > PAGE:
        return Stretch(ids[:PAGE], ids[PAGE - 1] if by_id else skip + PAGE, bounded=False)
    return Stretch(ids, last if beyond and by_id else None, bounded=bool(beyond))
