"""Deletes finished work in short transactions. Dead letters stay, and so do their runs."""

from collections.abc import Iterator
from functools import partial

from .connect import database, transact
from .database import Database
from .trees import lock_trees

PAGE = 2000


def prune(keep_seconds: float) -> Iterator[int]:
    """Yield after each page, with how many runs or work items it deleted."""
    cutoff = database().now() - keep_seconds
    for table, delete in (("fractor_run", _prune_runs), ("fractor_item", _prune_items)):
        # Ids rise with time, so no index on finishing times has to be paid for at each record.
        after = 0
        while ids := _old_page(table, after, cutoff):
            yield transact(partial(delete, ids=ids, cutoff=cutoff))
            after = ids[-1]


def prune_limits(db: Database) -> int:
    """Forget admissions that count no more, and keys that have been idle for a day."""
    db.execute(
        """DELETE FROM fractor_limit WHERE key {in_query}(
               SELECT key FROM fractor_limit WHERE check_at IS NULL AND used_at < {now} - 86400
               LIMIT ? {try_lock}){end_query}""",
        PAGE,
    )
    return db.execute(
        """DELETE FROM fractor_admission WHERE id {in_query}(
               SELECT id FROM fractor_admission AS a WHERE counts_until < {now}
                 AND (ended OR NOT EXISTS (
                     SELECT 1 FROM fractor_item AS item
                     WHERE item.id = a.item_id AND item.claim = a.claim
                       AND item.state || '' = 'running'))
               LIMIT ? {try_lock}){end_query}""",
        PAGE,
    )


def delete_items(db: Database, item_ids: list[int]) -> int:
    db.execute("DELETE FROM fractor_page WHERE item_id {in_ids}", item_ids)
    db.execute("DELETE FROM fractor_failure WHERE item_id {in_ids}", item_ids)
    return db.execute("DELETE FROM fractor_item WHERE id {in_ids}", item_ids)


def _old_page(table: str, after: int, cutoff: float) -> list[int]:
    sql = f"SELECT id, created_at FROM {table} WHERE id > ? ORDER BY id LIMIT ?"
    return [row_id for row_id, created in database().rows(sql, after, PAGE) if created < cutoff]


def _prune_runs(db: Database, ids: list[int], cutoff: float) -> int:
    """Delete whole trees. Their items follow, as items whose run is gone."""
    finished = (
        "SELECT id FROM fractor_run WHERE id {in_ids} AND root_id IS NULL AND finished_at < ?"
    )
    lock_trees(db, db.column(finished, ids, cutoff))
    roots = db.column(finished, ids, cutoff)
    members = db.rows("SELECT id, root_id FROM fractor_run WHERE root_id {in_ids}", roots)
    root_of = {root: root for root in roots} | dict(members)
    needed = db.column(
        """SELECT r.run FROM {rows: run int} AS r WHERE EXISTS (
               SELECT 1 FROM fractor_item
               WHERE run_id = r.run AND state NOT IN ('succeeded', 'cancelled'))""",
        [(run_id,) for run_id in root_of],
    )
    kept = {root_of[run_id] for run_id in needed}
    doomed = [run_id for run_id, root in root_of.items() if root not in kept]
    db.execute("DELETE FROM fractor_job WHERE run_id {in_ids}", doomed)
    return db.execute("DELETE FROM fractor_run WHERE id {in_ids}", doomed)


def _prune_items(db: Database, ids: list[int], cutoff: float) -> int:
    doomed = db.column(
        """SELECT id FROM fractor_item AS item
           WHERE id {in_ids} AND state IN ('succeeded', 'cancelled') AND finished_at < ?
             AND NOT EXISTS (SELECT 1 FROM fractor_run AS run WHERE run.id = item.run_id)""",
        *(ids, cutoff),
    )
    return delete_items(db, doomed)
