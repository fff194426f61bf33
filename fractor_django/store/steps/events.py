"""Stores events, hands each to one taker, and wakes a job that waits for it.

A sender locks nothing in its own transaction, which may be long. The event is delivered once it
has committed, under the lock that recording a suspension also takes. So either the delivery sees
the waiting item, or `waits.can_go_on` sees the event. If the sender dies in between, `check_at`
has a supervisor deliver it.
"""

from functools import cache
from typing import NamedTuple

from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.states.outcomes import Claim
from fractor_django.store.states.transitions import move_where
from fractor_django.store.states.trees import lock_trees
from fractor_django.workflow.states import Transition

CHECK_SECONDS = 1.0
PAGE = 500


class Address(NamedTuple):
    """Where an event is sent. `target` is "item" or "run"."""

    target: str
    id: int
    name: str


_TAKES_EVENTS = {
    "item": "state || '' NOT IN ('succeeded', 'cancelled') AND cancelling = 0",
    "run": "state || '' NOT IN ('succeeded', 'cancelled')",
}
_PARKED = """({unindexed:item.state} = 'blocked' AND item.blocked_for || '' = 'event'
           OR {unindexed:item.state} = 'scheduled' AND item.snoozed_for || '' = 'event')"""
_HEAD = """SELECT * FROM (SELECT id, value_json FROM fractor_event
    WHERE {0}_id = ? AND state = 'pending' AND name = ? ORDER BY id LIMIT 1) AS of_{0}"""
_FIRST = f"{_HEAD.format('item')} UNION ALL {_HEAD.format('run')} ORDER BY id LIMIT 1{{often}}"


def add_event(db: Database, to: Address, value_json: str, key: str | None) -> int | None:
    """Return the event's id, or `None` if its key is known or the work takes no more events."""
    event_id: int | None = db.value(
        f"""INSERT INTO fractor_event ({to.target}_id, name, key, value_json, created_at, check_at)
            SELECT id, ?, ?, ?, {{now}}, {{now}} + {CHECK_SECONDS} FROM fractor_{to.target}
            WHERE id = ? AND {_TAKES_EVENTS[to.target]}
            ON CONFLICT DO NOTHING RETURNING id{{often}}""",
        *(to.name, key, value_json, to.id),
    )
    return event_id


def has_key(db: Database, to: Address, key: str) -> bool:
    sql = f"SELECT 1 FROM fractor_event WHERE {to.target}_id = ? AND key = ?"
    return bool(db.rows(sql, to.id, key))


def deliver(db: Database, to: Address) -> bool:
    """Wake the item that has waited longest for an event that is stored. False if none waits."""
    if db.shared and to.target == "run":
        lock_trees(db, [to.id])
    elif db.shared:
        db.rows("SELECT 1 FROM fractor_item WHERE id = ? {lock}{often}", to.id)
    return move_where(db, Transition.WAKE, _waiter(to.target), to.id, to.name, due_at="{now}") > 0


def deliver_overdue(all_at_once: bool = False) -> bool:
    """Deliver the events that nobody has taken in time. Return whether there may be more.

    One that wakes an item is checked again, as that item may be cancelled before it takes it.
    """
    rows = database().rows(
        """SELECT id, item_id, run_id, name FROM fractor_event
           WHERE check_at <= {now} + ? ORDER BY check_at LIMIT ?""",
        *(2 * CHECK_SECONDS * all_at_once, PAGE),
    )
    for event_id, item_id, run_id, name in rows:
        to = Address("item" if item_id else "run", item_id or run_id, name)
        transact(lambda db: _check(db, event_id, to))  # noqa: B023
    return len(rows) == PAGE


def first_pending(db: Database, claim: Claim, name: str) -> tuple[int, str] | None:
    """The id and the value of the oldest event that waits for this item, or for its run."""
    rows = db.rows(_FIRST, claim.id, name, claim.run_id or 0, name)
    return rows[0] if rows else None


def take(db: Database, claim: Claim, event_id: int, refusal: str | None = None) -> bool:
    """Mark an event as taken, or as refused. False if another job has come first."""
    sql = """UPDATE fractor_event SET state = ?, taker_id = ?, refusal = ?, check_at = NULL
             WHERE id = ? AND state || '' = 'pending'{often}"""
    return db.execute(sql, "refused" if refusal else "taken", claim.id, refusal, event_id) > 0


def _check(db: Database, event_id: int, to: Address) -> None:
    again = deliver(db, to)
    db.execute(
        """UPDATE fractor_event SET check_at = CASE WHEN ? THEN {now} + ? END
           WHERE id = ? AND state || '' = 'pending'""",
        *(again, 5 * CHECK_SECONDS, event_id),
    )


@cache
def _waiter(target: str) -> str:
    index = "fractor_step_waiting" if target == "item" else "fractor_step_of_run"
    return f"""id = (
        SELECT step.item_id FROM fractor_step AS step {{index: {index}}}
        WHERE step.state = 'waiting' AND step.kind = 'event' AND step.{target}_id = ?
          AND step.name = ? AND EXISTS (
              SELECT 1 FROM fractor_item AS item
              WHERE item.id = {{looked_up:step.item_id}} AND {_PARKED})
        ORDER BY step.started_at {"+ 0" * (target == "item")} LIMIT 1){{often}}"""
