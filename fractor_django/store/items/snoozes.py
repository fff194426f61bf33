"""Finds and wakes snoozed items: those that wait to run again at the cost of no attempt."""

from typing import NamedTuple

from fractor_django.store.backends.database import Database
from fractor_django.store.columns import select_list
from fractor_django.store.states.transitions import move_where
from fractor_django.workflow.states import SnoozeReason, Transition

# This condition matches the partial index of snoozed items.
_SNOOZED = "state = 'scheduled' AND snoozed_for IS NOT NULL"


class Snooze(NamedTuple):
    """The item that has waited longest for one reason."""

    reason: str
    name: str
    item_id: int
    seconds: float


def longest(db: Database) -> list[Snooze]:
    """The oldest snooze of each reason, by one index probe for each."""
    columns = select_list(Snooze, reason="snoozed_for", item_id="id", seconds="{now} - snoozed_at")
    probe = f"""SELECT * FROM (SELECT {columns} FROM fractor_item
        WHERE {_SNOOZED} AND snoozed_for = ? ORDER BY snoozed_at LIMIT 1) AS oldest"""
    reasons = [reason.value for reason in SnoozeReason if reason != SnoozeReason.BATCH]
    return list(map(Snooze._make, db.rows(" UNION ALL ".join([probe] * len(reasons)), *reasons)))


def wake_for_new_code(db: Database) -> None:
    """Ready the items that wait for a deploy, as a supervisor that starts may be that deploy."""
    where = f"""id {{in_query}}(SELECT id FROM fractor_item
        WHERE {_SNOOZED} AND snoozed_for IN ('deploy', 'migration') {{try_lock}}){{end_query}}"""
    move_where(db, Transition.FALL_DUE, where, due_at="{now}")
