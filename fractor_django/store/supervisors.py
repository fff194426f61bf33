"""The register of supervisors, with the claims that each one has and the work left for it."""

import fcntl
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fractor_django.models import blocked
from fractor_django.workflow.states import SnoozeReason

from .backends.database import Database, unlocked_page
from .columns import select_list
from .items.claim import Claimant
from .limits.admission import KEY_IS_DUE
from .runs.stop import KILL
from .states.outcomes import CLAIM_COLUMNS, Claim
from .states.transitions import claim_where

PAGE = 2000
_CLAIMS = f"SELECT {CLAIM_COLUMNS} FROM fractor_item AS item WHERE state = 'running'"
# The waiting work that `has_work` counts, each by an index and an order that reach no sleeper.
_SOON = (
    # Work that waits for an item before it counts only as that one does.
    ("held", "line", f"{blocked.FOR_LIMIT} AND line > 0"),
    ("scheduled", "due_at", "state = 'scheduled' AND due_at <= {now}"),
    ("retrying", "id", "state = 'scheduled' AND snoozed_for IS NULL AND claim > 0"),
    *(
        ("snoozed", "snoozed_at", f"state = 'scheduled' AND snoozed_for = '{reason}'")
        for reason in SnoozeReason
        if reason not in ("deploy", "migration", "sleep", "event")
    ),
)


class Peer(NamedTuple):
    """A registered supervisor. It is `overdue` once its lease has passed with no heartbeat."""

    id: int
    host: str
    lock_path: str
    overdue: bool


class Instructions(NamedTuple):
    """The pauses and cancels that bear on one supervisor's claims."""

    paused: frozenset[str]
    #: The ids of the supervisor's cancelled items, and of those among them that are to be killed.
    cancelled: frozenset[int]
    killed: frozenset[int]


def register(db: Database, facts: dict[str, Any]) -> int:
    """Insert a supervisor's row, and return its id. `facts` has the columns but for the times."""
    sql = f"""INSERT INTO fractor_supervisor (started_at, heartbeat_at, {", ".join(facts)})
              VALUES ({{now}}, {{now}}{", ?" * len(facts)}) RETURNING id"""
    return int(db.value(sql, *facts.values()))


def beat(db: Database, supervisor_id: int, memory_bytes: int) -> bool:
    """Record a heartbeat. False if the supervisor has been declared lost."""
    sql = "UPDATE fractor_supervisor SET heartbeat_at = {now}, memory_bytes = ? WHERE id = ?"
    return db.execute(sql, memory_bytes, supervisor_id) > 0


def peers(db: Database) -> list[Peer]:
    columns = select_list(Peer, lock_path="lock_file", overdue="heartbeat_at + lease < {now}")
    return list(map(Peer._make, db.rows(f"SELECT {columns} FROM fractor_supervisor")))


def is_alive_here(db: Database, host: str, lock_path: str) -> bool | None:
    """Whether a supervisor still holds its file lock; `None` where this host cannot tell."""
    if (path := _lock_file(db, host, lock_path)) is None:
        return None
    try:
        # A shared lock on a file that is only read: two that ask at once do not see each other.
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return None if db.shared else False
    except OSError:
        return None
    return False


def seconds_since_pulse(db: Database, host: str, lock_path: str) -> float:
    """How long ago a supervisor touched its lock file, as it does on SQLite."""
    path = None if db.shared else _lock_file(db, host, lock_path)
    with suppress(OSError):
        return time.time() - path.stat().st_mtime if path else inf
    return inf


def _lock_file(db: Database, host: str, lock_path: str) -> Path | None:
    if not lock_path:
        return None
    if not db.shared:
        # Whoever shares the database's file shares its folder, though maybe by another path.
        return db.lock_directory / Path(lock_path).name
    return Path(lock_path) if host == socket.gethostname() else None


def remove(db: Database, supervisor_id: int, only_if_overdue: bool = False) -> bool:
    guard = " AND heartbeat_at + lease < {now}" if only_if_overdue else ""
    return db.execute(f"DELETE FROM fractor_supervisor WHERE id = ?{guard}", supervisor_id) > 0


def orphans(db: Database) -> list[Claim]:
    """Claims whose supervisor's row is gone."""
    owner = "SELECT 1 FROM fractor_supervisor AS s WHERE s.id = {looked_up:item.supervisor_id}"
    return list(map(Claim._make, db.rows(f"{_CLAIMS} AND NOT EXISTS ({owner}) LIMIT ?", PAGE)))


def claims_of(db: Database, supervisor_id: int) -> list[Claim]:
    return list(map(Claim._make, db.rows(f"{_CLAIMS} AND supervisor_id = ?", supervisor_id)))


def instructions(db: Database, supervisor_id: int) -> Instructions:
    rows = db.rows(
        """SELECT name, 0, 0 FROM fractor_queue WHERE paused
           UNION ALL
           SELECT NULL, id, cancelling FROM fractor_item
           WHERE state = 'running' AND supervisor_id = ? AND cancelling > 0""",
        supervisor_id,
    )
    return Instructions(
        frozenset(name for name, _, _ in rows if name is not None),
        frozenset(item_id for name, item_id, _ in rows if name is None),
        frozenset(item_id for _, item_id, level in rows if level == KILL),
    )


def has_work(db: Database, claimant: Claimant, queues: Collection[str] | None) -> bool:
    """Whether anything on these unpaused queues is ready, running, limited or waiting to retry."""
    scope, parameters = claimant.scope()
    scope += " AND queue NOT IN (SELECT name FROM fractor_queue WHERE paused)"
    by_queue = unindexed = scope
    if queues is not None:
        by_queue += " AND queue {in_texts}"
        unindexed += " AND queue || '' {in_texts}"
        parameters.append(list(queues))
    conditions = (
        "state = 'ready' AND (expires_at IS NULL OR expires_at > {now} OR run_id IS NOT NULL)",
        "state = 'running'",
    )
    # One statement, so that work which moves between these states is not missed.
    tests = [f"EXISTS (SELECT 1 FROM fractor_item WHERE {each}{by_queue})" for each in conditions]
    tests += [
        f"""(SELECT id FROM fractor_item {{index: fractor_item_{index}}}
             WHERE {condition}{unindexed} ORDER BY {order} LIMIT 1) IS NOT NULL"""
        for index, order, condition in _SOON
    ]
    return bool(db.value(f"SELECT {' OR '.join(tests)} OR {KEY_IS_DUE}", *parameters * len(tests)))


def known_names(db: Database) -> set[str]:
    """The stored names whose code some `fractor_worker` has."""
    texts = db.column("SELECT names_json FROM fractor_supervisor WHERE only_run_id IS NULL")
    return {name for text in texts for name in msgspec.json.decode(text)}


def abandoned(db: Database, names: Collection[str], patience: float, claimant: int) -> list[Claim]:
    """Claim items that have waited `patience` seconds, in which none of their name succeeded."""
    lately = db.column(
        "SELECT DISTINCT name FROM fractor_attempt_figure WHERE start > ? AND succeeded > 0",
        int(db.now() - patience),
    )
    waited = "state = 'ready' AND name {in_texts} AND due_at < {now} - ?"
    where = unlocked_page("fractor_item", waited)
    return claim_where(db, claimant, where, sorted(set(names) - set(lately)), patience, PAGE)
