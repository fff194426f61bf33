"""Hands an event straight to the item that waits for it, which then has only to read its records.

This is the quick way of the usual case. Whether the event fits is known only to the job, so the
record is `delivered`, and the job marks it `succeeded` before it records anything else.
"""

from functools import cache

from django.db import IntegrityError

from fractor_django.store.backends.database import Database, readied_listeners
from fractor_django.store.states.outcomes import Claim
from fractor_django.store.states.transitions import move_where
from fractor_django.workflow.states import Transition

from .events import Address, first_waiter, is_pending, takes_events

_TAKEN = """INSERT INTO fractor_event ({target}_id, name, key, value_json, state, created_at,
                                       taker_id)
            SELECT ?, ?, ?, ?, 'taken', {{now}}, item_id FROM {handed}"""


def hand_over(db: Database, to: Address, value_json: str, key: str | None) -> bool:
    """False, with no effect, unless an item waits for this event and no other is ahead of it.

    On PostgreSQL call it outside a transaction, and on SQLite inside one.
    """
    record = value_json, to.id, to.name, to.name, to.id, to.id, key
    event = to.id, to.name, key, value_json
    if not db.shared:
        if item_id := db.value(_delivered(to.target), *record):
            sql = _TAKEN.format(target=to.target, handed="(SELECT ? AS item_id)")
            db.execute(sql, *event, item_id)
            move_where(db, Transition.WAKE, "id = ?", item_id, due_at="{now}")
        return bool(item_id)
    db.readied.clear()
    where, lead = "id = (SELECT item_id FROM handed){often}", _in_one_statement(to.target)
    try:
        woken = move_where(db, Transition.WAKE, where, *record, *event, lead=lead, due_at="{now}")
    except IntegrityError:
        # Another sender has just stored this key.
        return False
    if woken:
        db.announce(*+db.readied)
        for listener in readied_listeners:
            listener(db, +db.readied)
    return bool(woken)


def handed_event(db: Database, claim: Claim, name: str) -> int:
    """The id of the event that was last handed to this item under that name."""
    sql = """SELECT id FROM fractor_event WHERE {} = ? AND state = 'taken' AND name = ?
             AND taker_id = ? ORDER BY id DESC LIMIT 1"""
    places = ("item_id", claim.id), ("run_id", claim.run_id or 0)
    return max(db.value(sql.format(column), own, name, claim.id) or 0 for column, own in places)


@cache
def _delivered(target: str) -> str:
    ahead = is_pending("step.item_id", "step.run_id", "step.name")
    return f"""UPDATE fractor_step AS step
        SET state = 'delivered', value_json = ?, finished_at = {{now}}
        WHERE item_id = ({first_waiter(target)} {{lock}}) AND state = 'waiting'
          AND kind || '' = 'event' AND name || '' = ? AND NOT ({ahead})
          AND EXISTS (SELECT 1 FROM fractor_{target} WHERE id = ? AND {takes_events(target)})
          AND NOT EXISTS (SELECT 1 FROM fractor_event WHERE {target}_id = ? AND key = ?)
        RETURNING item_id"""


@cache
def _in_one_statement(target: str) -> str:
    taken = _TAKEN.format(target=target, handed="handed")
    return f"WITH handed AS ({_delivered(target)}), taken AS ({taken}) "
