"""Reads and writes the records of one item's steps. The fencing token guards each write."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from fractor_django.store.backends.database import Database
from fractor_django.store.columns import if_small, select_list
from fractor_django.store.states.outcomes import OWN_ROW, Claim, Report

PAGE = 2000


class Record(NamedTuple):
    """A record as its job reads it."""

    position: int
    of_fallback: bool
    kind: str
    name: str
    number: int
    state: str
    failed_attempts: int = 0
    due_at: float | None = None
    #: Either is empty where it is large, and is read on its own.
    value_json: str | None = None
    error_json: str | None = None
    revision: int = 0


_COLUMNS = select_list(Record, value_json=if_small("value_json"), error_json=if_small("error_json"))
_PAGE = f"""SELECT {_COLUMNS} FROM fractor_step WHERE item_id = ? AND position > ?
            ORDER BY position LIMIT ?{{often}}"""
_SUCCESS = f"""
    INSERT INTO fractor_step (item_id, position, of_fallback, kind, name, number, state,
                              started_at, finished_at, value_json)
    SELECT id, ?, kind = 'fallback', 'step', ?, ?, 'succeeded', {{now}} - ?, {{now}}, ?
    FROM fractor_item WHERE {OWN_ROW} AND cancelling = 0 ON CONFLICT DO NOTHING{{often}}"""
# An attempt writes over a record only as it has read it: another may have finished it since.
_SAVE = f"""
    INSERT INTO fractor_step AS step (
        item_id, run_id, position, of_fallback, kind, name, number, state, failed_attempts, due_at,
        value_json, error_json, revision, type_json, started_at, finished_at)
    SELECT id, run_id, ?, ?, ?, ?, ?, ?, ?, CAST(? AS double precision), ?, ?, ?, ?, {{now}} - ?,
           CASE WHEN ? THEN {{now}} END
    FROM fractor_item WHERE {OWN_ROW} {{lock}}
    ON CONFLICT (item_id, position) DO UPDATE
    SET state = excluded.state, failed_attempts = excluded.failed_attempts,
        due_at = excluded.due_at, finished_at = excluded.finished_at,
        value_json = CASE WHEN excluded.kind = 'event' AND excluded.state <> 'succeeded' THEN NULL
                          ELSE coalesce(nullif(excluded.value_json, ''), step.value_json) END,
        error_json = coalesce(nullif(excluded.error_json, ''), step.error_json),
        type_json = coalesce(excluded.type_json, step.type_json)
    WHERE step.state = ?{{often}}"""
_OWN_RECORD = f"position = ? AND item_id = (SELECT id FROM fractor_item WHERE {OWN_ROW})"
FINAL = frozenset({"succeeded", "failed", "timed_out"})
_new = tuple.__new__


def read_records(db: Database, item_id: int) -> Iterator[Record]:
    """All of an item's records in their order, with one statement for each page."""
    after = -1
    while True:
        rows = db.rows(_PAGE, item_id, after, PAGE)
        yield from [_new(Record, row) for row in rows]
        if len(rows) < PAGE:
            return
        after = rows[-1][0]


def read_large(db: Database, item_id: int, position: int, column: str) -> Any:
    sql = f"SELECT {column} FROM fractor_step WHERE item_id = ? AND position = ?"
    return db.value(sql, item_id, position)


def add_success(db: Database, claim: Claim, record: Record, took: float) -> bool:
    """The quick way for a step that succeeds at once. False also where the item is cancelled."""
    values = record.position, record.name, record.number, took, record.value_json
    with db.turn_at_long_writes():
        return db.execute(_SUCCESS, *values, claim.id, claim.fencing_token) > 0


def save(
    db: Database,
    claim: Claim,
    record: Record,
    before: str | None,
    took: float = 0.0,
    type_json: str | None = None,
) -> bool:
    """Store a record that was in the state `before`, or is new. False if the claim is stale."""
    values = *record, type_json, took, record.state in FINAL
    return db.execute(_SAVE, *values, claim.id, claim.fencing_token, before) > 0


def mark_fatal(db: Database, claim: Claim, position: int) -> None:
    sql = f"UPDATE fractor_step SET fatal = true WHERE {_OWN_RECORD}"
    db.execute(sql, position, claim.id, claim.fencing_token)


def accept(db: Database, claim: Claim, position: int) -> bool:
    """Note that a delivered event fits. False if the claim is stale."""
    sql = f"UPDATE fractor_step SET state = 'succeeded' WHERE {_OWN_RECORD}{{often}}"
    return db.execute(sql, position, claim.id, claim.fencing_token) > 0


def set_aside(db: Database, claim: Claim, position: int) -> None:
    """Note that the job no longer waits at this record, unless that has ended meanwhile."""
    sql = f"UPDATE fractor_step SET state = 'pending' WHERE {_OWN_RECORD} AND state = 'waiting'"
    db.execute(sql, position, claim.id, claim.fencing_token)


def replay_steps(db: Database, item_ids: list[int], corrected: bool) -> None:
    """Give fresh attempts to the steps that these items died of, or were still trying.

    After a correction, one that was refused gets a new key. Any other may have had its effect.
    """
    fatal = (
        "SELECT item_id, position, error_json FROM fractor_step WHERE item_id {in_ids} AND fatal"
    )
    for item_id, position, text in db.rows(fatal, item_ids) if corrected else ():
        if msgspec.json.decode(text, type=Report).is_refusal:
            sql = (
                "UPDATE fractor_step SET revision = revision + 1 WHERE item_id = ? AND position = ?"
            )
            db.execute(sql, item_id, position)
    db.execute(
        """UPDATE fractor_step
           SET state = 'replayed', failed_attempts = 0, fatal = false, finished_at = NULL
           WHERE item_id {in_ids} AND (fatal OR state = 'retrying')""",
        item_ids,
    )


def delete_steps(db: Database, item_ids: list[int]) -> None:
    """Delete the records of these items, and the events that were sent to them."""
    db.execute("DELETE FROM fractor_step WHERE item_id {in_ids}", item_ids)
    db.execute("DELETE FROM fractor_event WHERE item_id {in_ids}", item_ids)
