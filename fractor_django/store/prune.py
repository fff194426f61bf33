"""Deletes finished work in short transactions. Dead letters stay, and so do their runs.

A run that is kept for letters which did not fail it is marked as pruned, and loses its other items.
"""

from bisect import insort
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from .backends.connect import database, transact
from .backends.database import Database, unlocked_page
from .limits.usage import IDLE
from .states.trees import lock_trees
from .steps.records import delete_steps

PAGE = 2000

# The runs that may go, and whether each may be marked as pruned: a failed run needs all to resume.
# A child goes on its own only once its parent is pruned, and not while it is that parent's letter.
# The child of a worker's own item stays for as long as that item may read its outputs again.
_PRUNABLE = """
    SELECT id, pruned_at IS NULL AND state || '' <> 'failed' FROM fractor_run AS run
    WHERE id {in_ids} AND finished_at < ? AND (parent_id IS NULL AND NOT EXISTS (
        SELECT 1 FROM fractor_item AS item WHERE item.id = {looked_up:run.parent_item_id}
          AND item.state || '' NOT IN ('succeeded', 'cancelled')) OR (
        EXISTS (SELECT 1 FROM fractor_run AS parent
                WHERE parent.id = {looked_up:run.parent_id} AND parent.pruned_at IS NOT NULL)
        AND NOT EXISTS (SELECT 1 FROM fractor_item AS item
                        WHERE item.id = {looked_up:run.parent_item_id}
                          AND item.state || '' = 'dead')))"""
_NEEDED = "state NOT IN ('succeeded', 'cancelled')"
_NEEDS_THE_OUTPUTS = f"{_NEEDED} AND (state <> 'dead' OR kind = 'hook')"


class Resting(NamedTuple):
    """A page of old rows, all of which finish later than `until`, if they ever do."""

    table: str
    after: int
    last: int
    until: float


def prune(keep_seconds: float, resting: list[Resting] | None = None) -> Iterator[int]:
    """Yield after each page, with how many runs or work items it deleted.

    A caller that keeps `resting` between rounds reads work that sleeps once in `keep_seconds`.
    """
    now = database().now()
    cutoff, resting = now - keep_seconds, [] if resting is None else resting
    resting[:] = sorted(page for page in resting if page.until >= cutoff)
    for table, delete in (("fractor_run", _prune_runs), ("fractor_item", _prune_items)):
        # Ids rise with time, so no index on finishing times has to be paid for at each record.
        after = 0
        while last := _end_of_old_page(table, after := _skip(resting, table, after), cutoff):
            sql = f"SELECT id, finished_at FROM {table} WHERE id > ? AND id <= ? ORDER BY id"
            rows = database().rows(sql, after, last)
            ends = {row_id: end for row_id, end in rows if end is not None}
            ids = [row_id for row_id, end in ends.items() if end < cutoff]
            if not ids and len(rows) == PAGE:
                insort(resting, Resting(table, after, last, min([now, *ends.values()])))
            after = last
            yield transact(partial(delete, ids=ids, cutoff=cutoff)) if ids else 0


def _skip(resting: list[Resting], table: str, after: int) -> int:
    """The id after which the next page begins. `resting` is sorted."""
    for page in resting:
        if page.table == table and page.after <= after < page.last:
            after = page.last
    return after


def prune_limits(db: Database) -> int:
    """Forget admissions that count no more, and keys that have been idle for a day."""
    idle = unlocked_page("fractor_limit", IDLE, "key")
    db.execute(f"DELETE FROM fractor_limit WHERE {idle}", PAGE)
    spent = """counts_until < {now} AND (ended OR NOT EXISTS (
        SELECT 1 FROM fractor_item AS item WHERE item.id = {looked_up:a.item_id}
          AND item.claim = a.claim AND item.state || '' = 'running'))"""
    page = unlocked_page("fractor_admission AS a", spent)
    return db.execute(f"DELETE FROM fractor_admission WHERE {page}", PAGE)


def delete_items(db: Database, item_ids: list[int]) -> int:
    db.execute("DELETE FROM fractor_page WHERE item_id {in_ids}", item_ids)
    db.execute("DELETE FROM fractor_failure WHERE item_id {in_ids}", item_ids)
    db.execute("DELETE FROM fractor_log WHERE item_id {in_ids}", item_ids)
    delete_steps(db, item_ids)
    return db.execute("DELETE FROM fractor_item WHERE id {in_ids}", item_ids)


def _end_of_old_page(table: str, after: int, cutoff: float) -> Any:
    """The id of the last old row on the next page, if that has one."""
    page = f"SELECT id, created_at FROM {table} WHERE id > ? ORDER BY id LIMIT ?"
    sql = f"SELECT max(id) FROM ({page}) AS page WHERE created_at < ?"
    return database().value(sql, after, PAGE, cutoff)


def _prune_runs(db: Database, ids: list[int], cutoff: float) -> int:
    """Delete old runs, and return their count. `_prune_items` deletes their items later."""
    count = 0
    while ids:
        lock_trees(db, [row[0] for row in db.rows(_PRUNABLE, ids, cutoff)])
        runs = dict(db.rows(_PRUNABLE, ids, cutoff))
        members = _families(db, list(runs))
        needed = set(_having_items(db, {run_id for _, run_id in members}, _NEEDED))
        kept = {top for top, run_id in members if run_id in needed}
        doomed = list({run_id for top, run_id in members if top not in kept})
        db.execute("DELETE FROM fractor_job WHERE run_id {in_ids}", doomed)
        db.execute("DELETE FROM fractor_event WHERE run_id {in_ids}", doomed)
        count += db.execute("DELETE FROM fractor_run WHERE id {in_ids}", doomed)
        marked = _mark_pruned(db, {run_id for run_id in kept if runs[run_id]})
        # The children of the marked runs can go now, and some may be on this page.
        ids = marked and db.column(
            "SELECT id FROM fractor_run WHERE id {in_ids} AND parent_id + 0 {in_ids}", ids, marked
        )
    return count


def _families(db: Database, run_ids: list[int]) -> list[tuple[int, int]]:
    """Each of these runs, paired with itself and with each of its descendants."""
    members, level = [], [(run_id, run_id) for run_id in run_ids]
    while level:
        members += level
        level = db.rows(
            """SELECT r.top, run.id FROM {rows: top int, parent int} AS r
               CROSS JOIN fractor_run AS run WHERE run.parent_id = r.parent""",
            level,
        )
    return members


def _having_items(db: Database, run_ids: Iterable[int], condition: str) -> list[int]:
    return db.column(
        f"""SELECT r.run FROM {{rows: run int}} AS r
            WHERE EXISTS (SELECT 1 FROM fractor_item WHERE run_id = r.run AND {condition})""",
        [(run_id,) for run_id in run_ids],
    )


def _mark_pruned(db: Database, run_ids: set[int]) -> list[int]:
    """Mark runs whose outputs count as gone from now on, however long the deleting takes."""
    marked = list(run_ids.difference(_having_items(db, run_ids, _NEEDS_THE_OUTPUTS)))
    if marked:
        db.execute("UPDATE fractor_run SET pruned_at = {now} WHERE id {in_ids}", marked)
        sql = "UPDATE fractor_job SET pruned = true WHERE run_id {in_ids} AND succeeded > 0"
        db.execute(sql, marked)
    return marked


def _prune_items(db: Database, ids: list[int], cutoff: float) -> int:
    """Delete old items. A pruned run keeps its discarded letters and the items of kept children."""
    doomed = db.column(
        """SELECT id FROM fractor_item AS item
           WHERE id {in_ids} AND state IN ('succeeded', 'cancelled') AND finished_at < ?
             AND NOT EXISTS (
                 SELECT 1 FROM fractor_run AS run WHERE run.id = {looked_up:item.run_id}
                   AND (run.pruned_at IS NULL OR item.error_code = 'discarded' OR EXISTS (
                       SELECT 1 FROM fractor_run AS child
                         WHERE child.id = {looked_up:item.child_run_id})))""",
        *(ids, cutoff),
    )
    return delete_items(db, doomed)
