"""Drops what a run's jobs have recorded, or were sent, in a round that has been undone."""

import json
from collections.abc import Collection

from fractor_django.core.steps import StepKind
from fractor_django.store.backends.database import Database

_CHILD_RECORDS = f"""SELECT item_id, position, value_json FROM fractor_step
    WHERE item_id {{in_ids}} AND kind || '' = '{StepKind.CHILD}' ORDER BY item_id, position"""
_EARLIER = "It was meant for a round of the run that has been undone. Send it again if it holds."


def start_anew(db: Database, firsts: dict[int, int]) -> None:
    """Give these items new idempotency keys, and drop each one's records from that position on."""
    for item_id, position in firsts.items():
        sql = "DELETE FROM fractor_step WHERE item_id = ? AND position >= ?"
        db.execute(sql, item_id, position)
    db.execute(
        """UPDATE fractor_item SET revision = revision + 1, redone = coalesce(redone, 0) + 1,
                                   checkpoint_json = NULL WHERE id {in_ids}""",
        list(firsts),
    )


def reopen_children(
    db: Database, item_ids: list[int], gone: set[int], undone: set[int]
) -> tuple[dict[int, int], list[int]]:
    """Have `ctx.run_child` replace the runs in `gone`, of which `undone` had succeeded.

    What follows such a success may rest on its output. Return by item the position at which that
    begins, and the child runs from there on.
    """
    firsts, later = dict[int, int](), []
    for item_id, position, text in db.rows(_CHILD_RECORDS, item_ids):
        run_ids = json.loads(text or "[]")
        if item_id in firsts:
            later += run_ids
        elif not gone.isdisjoint(run_ids):
            db.execute(
                """UPDATE fractor_step
                   SET state = 'replayed', failed_attempts = 0, fatal = false, finished_at = NULL
                   WHERE item_id = ? AND position = ?""",
                *(item_id, position),
            )
            if not undone.isdisjoint(run_ids):
                firsts[item_id] = position + 1
    return firsts, later


def refuse_leftovers(
    db: Database, run_id: int, item_ids: Collection[int], part_ids: list[int]
) -> None:
    """Refuse the pending events that came before these parts' undos began, or repeat a taken one.

    Any other was sent for the replay.
    """
    began = db.value("SELECT min(started_at) FROM fractor_job WHERE id {in_ids}", part_ids)
    for column, ids in (("run_id", [run_id]), ("item_id", list(item_ids))):
        db.execute(
            f"""UPDATE fractor_event AS event SET state = 'refused', refusal = ?, check_at = NULL
                WHERE {column} {{in_ids}} AND state = 'pending' AND (created_at <= ? OR EXISTS (
                    SELECT 1 FROM fractor_event AS taken
                    WHERE taken.{column} = event.{column} AND taken.state = 'taken'
                      AND taken.name = event.name AND taken.value_json = event.value_json))""",
            *(_EARLIER, ids, began or db.now()),
        )
