"""Merges the supervisors' metrics, then merges those into longer periods, and deletes the oldest.

Only what a transaction deleted is added elsewhere, so supervisors may do this at the same time.
"""

from collections import defaultdict
from typing import Any

from fractor_django.models.metrics import MINUTE
from fractor_django.store.backends.database import Database, unlocked_page

from . import totals
from .rollup import TABLES, add_statement

PAGE = 5000
# Any other row has yet to be added to the totals, so only `collect` may take it.
_MERGED = "supervisor_id = 0"


def collect(db: Database, table: str, before: float) -> int:
    """Merge a page of the supervisors' own minutes from `before`, and add them to the totals."""
    # The sum keeps the planner off the index by `start`, which also has every merged row.
    rows = _move(db, table, f"{totals.NOT_IN_TOTALS} AND start + 0 < ?", before, MINUTE)
    if rows:
        totals.add(db, table, [row[1:] for row in rows])
    return len(rows)


def merge(db: Database, table: str, span: int, before: float, into: int) -> int:
    """Move a page of the `span` rows that start `before` into rows of `into` seconds."""
    where = f"start < ? AND span = {span:d} AND {_MERGED} ORDER BY start DESC"
    return len(_move(db, table, where, before, into))


def forget(db: Database, table: str, before: float) -> int:
    """Delete a page of the rows that start `before`."""
    page = unlocked_page(table, f"start < ? AND {_MERGED}")
    return db.execute(f"DELETE FROM {table} WHERE {page}", int(before), PAGE)


def _move(db: Database, table: str, where: str, before: float, into: int) -> list[Any]:
    """Return the rows that were moved, as their start, their keys and their sums."""
    keys, sums = TABLES[table]
    page = unlocked_page(table, where)
    sql = f"DELETE FROM {table} WHERE {page} RETURNING start, {', '.join([*keys, *sums])}"
    rows = db.rows(sql, int(before), PAGE)
    parts = defaultdict(list)
    for start, *values in rows:
        parts[start // into * into, tuple(values[: len(keys)])].append(values[len(keys) :])
    # The rows are sorted, so that two mergers lock those that they share in the same order.
    if merged := [
        (*key, *map(sum, zip(*counts, strict=True)), start)
        for (start, key), counts in sorted(parts.items())
    ]:
        db.execute(add_statement(table, into), 0, merged)
    return rows
