"""Cuts waits short: for an operator, and for tests that drain the queues."""

from collections.abc import Collection

from fractor_django.store.backends.database import Database
from fractor_django.store.limits.lines import lift_waits
from fractor_django.store.states.transitions import move_where
from fractor_django.store.steps.waits import end_timer
from fractor_django.workflow.states import SnoozeReason, Transition

from .run_limits import skip_delay


def run_now(db: Database, item_id: int) -> bool:
    """Make an item ready, if it is scheduled or waits for an event. Limits and pauses still apply.

    This ends a sleep. A wait for an event only begins again, with today's code and its old timeout.
    """
    waits = "id = ? AND 'event' = CASE state WHEN 'blocked' THEN blocked_for ELSE snoozed_for END"
    if move_where(db, Transition.WAKE, waits, item_id, due_at="{now}"):
        return True
    if readied := move_where(db, Transition.FALL_DUE, "id = ?", item_id, due_at="{now}") > 0:
        end_timer(db, item_id)
    return readied


def skip_next_wait(db: Database, queues: Collection[str] | None) -> bool:
    """End the waits for rates and breakers, or else the earliest delay. False if none is left."""
    scope = "queue NOT IN (SELECT name FROM fractor_queue WHERE paused)"
    parameters = []
    if queues is not None:
        scope += " AND queue {in_texts}"
        parameters.append(list(queues))
    if lift_waits(db, queues):
        return True
    scheduled = f"state = 'scheduled' AND {scope}"
    for item_id, snooze, skipped in db.rows(
        f"""SELECT id, snoozed_for, due_at - {{now}} FROM fractor_item WHERE {scheduled}
            ORDER BY due_at, id LIMIT 1""",
        *parameters,
    ):
        expiry = "CASE WHEN expires_at <= due_at THEN {now} ELSE expires_at END"
        move_where(db, Transition.FALL_DUE, "id = ?", item_id, due_at="{now}", expires_at=expiry)
        if snooze in (SnoozeReason.SLEEP, SnoozeReason.EVENT):
            end_timer(db, item_id)
            # That time passes for the others too, or a loop of short sleeps would keep them out.
            db.execute(
                f"""UPDATE fractor_item SET due_at = due_at - ?, expires_at = expires_at - ?
                    WHERE {scheduled}""",
                *(skipped, skipped, *parameters),
            )
            db.execute(
                f"""UPDATE fractor_step SET due_at = due_at - ? WHERE state = 'waiting'
                    AND item_id IN (SELECT id FROM fractor_item WHERE {scheduled})""",
                *(skipped, *parameters),
            )
        return True
    return skip_delay(db, queues)
