"""Pages through large tables. Each page reads a bounded range of one index, in order."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet

from .search import Found, Search

PAGE = 50
#: To fill one page: how many rows are filtered, and how many of those that pass are searched.
FILTER_LIMIT, SCAN_LIMIT = 25_000, 5_000

NEWEST_FIRST = ("-id",)


@dataclass(frozen=True)
class Selection:
    """The rows of `indexed`, which an index has in `order`, that match `rest` and `search`."""

    indexed: QuerySet[Any]
    order: tuple[str, ...] = NEWEST_FIRST
    rest: Q = field(default_factory=Q)
    search: Search | None = None


@dataclass(frozen=True)
class ListPage:
    """One page of ids, and the next one's cursor. If a bound cut it short, `scanned` says where."""

    ids: list[int]
    next_cursor: int | None = None
    scanned: int = 0

    @property
    def bounded(self) -> bool:
        """Whether the page is short because of a bound, and more matches may follow."""
        return self.scanned > 0

    def in_order(self, rows: Iterable[Any]) -> list[Any]:
        """Sort rows into the order of `ids`."""
        return sorted(rows, key=lambda row: self.ids.index(row.pk))


class _Filtered(NamedTuple):
    """Ids that pass the filters, the cursor that follows each, and the one past `FILTER_LIMIT`."""

    ids: list[int]
    cursors: list[int]
    beyond: int | None


def browse(selection: Selection, cursor: int | None) -> ListPage:
    """Find one page. `cursor` is one that an earlier page of this selection gave."""
    most = SCAN_LIMIT if selection.search else PAGE
    read = _newest_first if selection.order == NEWEST_FIRST else _in_index_order
    ids, cursors, beyond = read(selection, cursor, most + 1)
    search = selection.search
    found = search.among(ids[:most], enough=PAGE + 1) if search else Found(ids, len(ids))
    if len(found.ids) > PAGE:
        return ListPage(found.ids[:PAGE], cursors[ids.index(found.ids[PAGE - 1])])
    if found.read < len(ids):
        return ListPage(found.ids, cursors[found.read - 1], found.read)
    return ListPage(found.ids, beyond, FILTER_LIMIT if beyond else 0)


def _newest_first(selection: Selection, below: int | None, most: int) -> _Filtered:
    rows = selection.indexed.order_by("-id").values_list("id", flat=True)
    if below is not None:
        rows = rows.filter(id__lt=below)
    past_limit = rows[FILTER_LIMIT:].first() if selection.rest else None
    if past_limit:
        rows = rows.filter(id__gt=past_limit)
    ids = list(rows.filter(selection.rest)[:most])
    return _Filtered(ids, ids, past_limit and past_limit + 1)


def _in_index_order(selection: Selection, cursor: int | None, most: int) -> _Filtered:
    """A cursor is the start of a stretch of the index, plus the matches in it to skip."""
    rows, cursor = selection.indexed.order_by(*selection.order), cursor or 0
    beyond = None
    if selection.rest:
        skip = cursor % FILTER_LIMIT
        start, end = cursor - skip, cursor - skip + FILTER_LIMIT
        marked = rows.annotate(passes=ExpressionWrapper(selection.rest, BooleanField()))
        stretch = marked.values_list("id", "passes")[start:end]
        ids = _passing(stretch, skip, most)
        beyond = end if len(ids) < most and rows.values("id")[end:].first() else None
    else:
        ids = list(rows.values_list("id", flat=True)[cursor : cursor + most])
    return _Filtered(ids, [cursor + at + 1 for at in range(len(ids))], beyond)


def _passing(stretch: QuerySet[Any, Any], skip: int, most: int) -> list[int]:
    # The ORM cannot filter after a slice, and a join on its ids would read every row twice.
    if stretch.query.is_empty():
        return []
    sql, parameters = stretch.query.get_compiler(stretch.db).as_sql()
    with connections[stretch.db].cursor() as cursor:
        outer = f"SELECT id FROM ({sql}) AS stretch WHERE passes LIMIT %s OFFSET %s"
        cursor.execute(outer, [*parameters, most, skip])
        return [row[0] for row in cursor.fetchall()]
