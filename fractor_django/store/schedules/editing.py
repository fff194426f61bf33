"""Makes, changes, pauses and removes schedules."""

from typing import NamedTuple

from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.columns import column_kinds, select_list, table_of


class Terms(NamedTuple):
    """What a schedule is called, what it starts, and when. Each field is a column."""

    name: str
    target: str
    expression: str
    tz: str | None
    overlap: str
    catch_up: int
    declared_key: str | None = None
    scope: str = ""
    input_json: str | None = None
    captured_json: str | None = None
    input_digest: str | None = None


_SAME_TIMES = """schedule.expression = excluded.expression
                 AND coalesce(schedule.tz, '') = coalesce(excluded.tz, '')"""
_PUT = f"""
    INSERT INTO fractor_schedule AS schedule ({select_list(Terms)}, next_at, paused)
    VALUES ({", ".join("?" * (len(Terms._fields) + 2))})
    ON CONFLICT (name, scope) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in Terms._fields)}, error = NULL,
        next_at = CASE WHEN {_SAME_TIMES} THEN schedule.next_at ELSE excluded.next_at END,
        retry_at = CASE WHEN {_SAME_TIMES} AND schedule.error IS NULL THEN schedule.retry_at END
    WHERE schedule.declared_key IS NULL AND excluded.declared_key IS NULL
    RETURNING id"""
# What a supervisor changes, it changes only if no caller's transaction holds the row.
_IF_UNLOCKED = unlocked_page("fractor_schedule", "id = ?")


def put(db: Database, terms: Terms, next_at: float, paused: bool = False) -> int | None:
    """Store a schedule, and return its id. `None` if it or its namesake is a declared one.

    A namesake keeps its pause, and its next slot unless its times change.
    """
    schedule_id: int | None = db.value(_PUT, *terms, next_at, paused)
    return schedule_id


def pause(db: Database, schedule_id: int) -> bool:
    sql = "UPDATE fractor_schedule SET paused = true, retry_at = NULL WHERE id = ? AND NOT paused"
    return db.execute(sql, schedule_id) > 0


def resume(db: Database, schedule_id: int, next_at: float) -> bool:
    sql = "UPDATE fractor_schedule SET paused = false, next_at = ? WHERE id = ? AND paused"
    return db.execute(sql, next_at, schedule_id) > 0


def declared_rows(db: Database) -> dict[str, tuple[int, Terms]]:
    """The id and the terms of each declared schedule, by its key."""
    rows = db.rows(
        f"""SELECT declared_key, id, {select_list(Terms)} FROM fractor_schedule
            WHERE declared_key IS NOT NULL"""
    )
    return {key: (schedule_id, Terms(*terms)) for key, schedule_id, *terms in rows}


def change(db: Database, schedule_id: int, terms: Terms) -> None:
    db.execute(
        f"""UPDATE fractor_schedule SET {", ".join(f"{name} = r.{name}" for name in Terms._fields)}
            FROM {table_of(column_kinds(Terms))} AS r WHERE {_IF_UNLOCKED}""",
        *([terms], schedule_id, 1),
    )


def rearrange(db: Database, changed: dict[int, Terms], removed: list[int]) -> None:
    """Change and remove rows all at once, so that they can take each other's names."""
    db.execute("DELETE FROM fractor_schedule WHERE id {in_ids}", removed)
    # A name is unique in its scope, so each row waits in a scope of its own.
    db.execute("UPDATE fractor_schedule SET scope = '#' || id WHERE id {in_ids}", list(changed))
    for schedule_id, terms in changed.items():
        change(db, schedule_id, terms)


def remove(db: Database, schedule_id: int) -> None:
    db.execute(f"DELETE FROM fractor_schedule WHERE {_IF_UNLOCKED}", schedule_id, 1)


def retarget(db: Database, former: str, current: str) -> None:
    """Point the run-time schedules of a renamed worker or workflow to its new name."""
    rows = unlocked_page("fractor_schedule", "target = ? AND declared_key IS NULL")
    db.execute(f"UPDATE fractor_schedule SET target = ? WHERE {rows}", current, former, 2**62)
