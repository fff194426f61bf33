"""Stores events, hands each to one taker, and wakes a job that waits for it.

A sender locks nothing in its own transaction, which may be long. The event is delivered once it
has committed, under the lock that recording a suspension also takes. So either the delivery sees
the waiting item, or `waits.can_go_on` sees the event. If the sender dies in between, `check_at`
has a supervisor deliver it.
"""

from typing import NamedTuple

from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.locks import locked_items, locked_runs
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


_PARKED = """({unindexed:item.state} = 'blocked' AND item.blocked_for || '' = 'event'
           OR {unindexed:item.state} = 'scheduled' AND item.snoozed_for || '' = 'event')"""
_HEAD = """SELECT * FROM (SELECT id, value_json FROM fractor_event
    WHERE {0}_id = ? AND state = 'pending' AND name = ? ORDER BY id LIMIT 1) AS of_{0}"""
_FIRST = f"{_HEAD.format('item')} UNION ALL {_HEAD.format('run')} ORDER BY id LIMIT 1{{often}}"


def takes_events(target: str) -> str:
    """The condition that a row of items, or of runs, may be sent an event."""
    stopping = " AND cancelling = 0" if target == "item" else ""
    return f"state || '' NOT IN ('succeeded', 'cancelled'){stopping}"


def is_pending(item: str, run: str, name: str) -> str:
    """The condition that an event waits for an item or for its run. Each argument is SQL."""
    return " OR ".join(
        f"""EXISTS (SELECT 1 FROM fractor_event AS event WHERE event.{column} = {own}
                    AND event.state = 'pending' AND event.name = {name})"""
        for column, own in (("item_id", item), ("run_id", run))
    )


def first_waiter(target: str) -> str:
    """The query for the item that has waited longest, given an address's id and name."""
    # For one item, a planner must not walk an index of all the waits for events.
    index, kind = ("waiting", "kind || ''") if target == "item" else ("of_run", "kind")
    return f"""SELECT item.id FROM fractor_step AS wait {{index: fractor_step_{index}}}
        CROSS JOIN fractor_item AS item
        WHERE wait.state = 'waiting' AND wait.{kind} = 'event' AND wait.{target}_id = ?
          AND wait.name = ? AND item.id = {{looked_up:wait.item_id}} AND {_PARKED}
        ORDER BY wait.started_at LIMIT 1"""


def add_event(db: Database, to: Address, value_json: str, key: str | None) -> bool:
    """False if its key is known, or if the work takes no more events."""
    count = db.execute(
        f"""INSERT INTO fractor_event ({to.target}_id, name, key, value_json, created_at, check_at)
            SELECT id, ?, ?, ?, {{now}}, {{now}} + {CHECK_SECONDS} FROM fractor_{to.target}
            WHERE id = ? AND {takes_events(to.target)}
            ON CONFLICT DO NOTHING{{often}}""",
        *(to.name, key, value_json, to.id),
    )
    return count > 0


def has_key(db: Database, to: Address, key: str) -> bool:
    sql = f"SELECT 1 FROM fractor_event WHERE {to.target}_id = ? AND key = ?"
    return bool(db.rows(sql, to.id, key))


def deliver(db: Database, to: Address) -> bool:
    """Wake the item that has waited longest for an event that is stored. False if none waits."""
    if db.shared and to.target == "run":
        lock_trees(db, [to.id])
    elif db.shared:
        db.rows("SELECT 1 FROM fractor_item WHERE id = ? {lock}{often}", to.id)
    where = f"id = ({first_waiter(to.target)}){{often}}"
    return move_where(db, Transition.WAKE, where, to.id, to.name, due_at="{now}") > 0


def deliver_overdue(all_at_once: bool = False) -> bool:
    """Deliver the events that nobody has taken in time. Return whether there may be more.

    One that wakes an item is checked again, as that item may be cancelled before it takes it.
    """
    rows = database().rows(
        """SELECT id, item_id, run_id, name FROM fractor_event
           WHERE check_at <= {now} + ? ORDER BY check_at LIMIT ?""",
        *(2 * CHECK_SECONDS * all_at_once, PAGE),
    )
    checked = 0
    for event_id, item_id, run_id, name in rows:
        to = Address("item" if item_id else "run", item_id or run_id, name)
        checked += transact(lambda db: _check(db, event_id, to))  # noqa: B023
    return len(rows) == PAGE and checked > 0


def first_pending(db: Database, claim: Claim, name: str) -> tuple[int, str] | None:
    """The id and the value of the oldest event that waits for this item, or for its run."""
    rows = db.rows(_FIRST, claim.id, name, claim.run_id or 0, name)
    return rows[0] if rows else None


def take(db: Database, claim: Claim, event_id: int) -> bool:
    """False if another job has come first."""
    sql = """UPDATE fractor_event SET state = 'taken', taker_id = ?, check_at = NULL
             WHERE id = ? AND state || '' = 'pending'{often}"""
    return db.execute(sql, claim.id, event_id) > 0


def refuse(db: Database, event_id: int, why: str) -> None:
    """Mark a taken event as one that did not fit. It gives up its key, so it can be sent again."""
    sql = "UPDATE fractor_event SET state = 'refused', refusal = ?, key = NULL WHERE id = ?"
    db.execute(sql, why, event_id)


def _check(db: Database, event_id: int, to: Address) -> bool:
    """False if an application's transaction holds the work, which must not delay other events."""
    if (locked_runs if to.target == "run" else locked_items)(db, [to.id]):
        return False
    again = deliver(db, to)
    db.execute(
        """UPDATE fractor_event SET check_at = CASE WHEN ? THEN {now} + ? END
           WHERE id = ? AND state || '' = 'pending'""",
        *(again, 5 * CHECK_SECONDS, event_id),
    )
    return True
