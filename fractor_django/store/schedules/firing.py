"""Locks the schedules that are due, and moves them on. It waits for no row that is locked."""

from collections.abc import Collection
from dataclasses import dataclass
from operator import attrgetter

from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.columns import column_kinds, select_list, table_of

#: The stored name of the worker that starts a slot in a child process.
START_SLOT = "fractor_django.StartSlot"
# Each condition matches a partial index.
_WAITING_FOR = {
    "next_at": "NOT paused AND retry_at IS NULL",
    "retry_at": "retry_at IS NOT NULL AND NOT paused",
}
_NOT_FOREIGN = "NOT (coalesce(declared_key, target) {in_texts})"


@dataclass(slots=True)
class _Progress:
    """The columns of a schedule that firing changes."""

    id: int
    next_at: float
    retry_at: float | None
    error: str | None
    last_slot: float | None
    last_item_id: int | None
    last_run_id: int | None


@dataclass(slots=True)
class ScheduleRow(_Progress):
    """A locked schedule."""

    name: str
    declared_key: str | None
    target: str
    expression: str
    tz: str | None
    overlap: str
    catch_up: int
    input_json: str | None
    captured_json: str | None
    input_digest: str | None

    @property
    def source(self) -> str:
        """What a host's code must know to fire it."""
        return self.declared_key or self.target

    def note_work(self, work_id: int, is_run: bool) -> None:
        self.last_item_id, self.last_run_id = (None, work_id) if is_run else (work_id, None)


_SELECT = f"SELECT {select_list(ScheduleRow)} FROM fractor_schedule"
_PROGRESS = column_kinds(_Progress)
_SAVE = f"""UPDATE fractor_schedule AS schedule
            SET {", ".join(f"{name} = r.{name}" for name in _PROGRESS if name != "id")}
            FROM {table_of(_PROGRESS)} AS r WHERE schedule.id = {{looked_up:r.id}}"""
_EARLIEST = "SELECT " + ", ".join(
    f"""(SELECT {time} FROM fractor_schedule WHERE {where} AND {_NOT_FOREIGN}
         ORDER BY {time} LIMIT 1)"""
    for time, where in _WAITING_FOR.items()
)


def earliest(db: Database, foreign: Collection[str]) -> float | None:
    """When a schedule next needs a look. `foreign` has the keys and targets to leave out."""
    [times] = db.rows(_EARLIEST, *[list(foreign)] * len(_WAITING_FOR))
    return min((time for time in times if time is not None), default=None)


def lock_due(db: Database, now: float, foreign: Collection[str], most: int) -> list[ScheduleRow]:
    return [
        ScheduleRow(*row)
        for time, where in _WAITING_FOR.items()
        for row in db.rows(
            f"""{_SELECT} WHERE {where} AND {time} <= ? AND {_NOT_FOREIGN}
                ORDER BY {time} LIMIT ? {{try_lock}}""",
            *(now, list(foreign), most),
        )
    ]


def lock_one(db: Database, schedule_id: int) -> ScheduleRow | None:
    """For a caller or a job, which may wait for the lock."""
    rows = db.rows(f"{_SELECT} WHERE id = ? {{lock}}", schedule_id)
    return ScheduleRow(*rows[0]) if rows else None


def save(db: Database, rows: list[ScheduleRow]) -> None:
    if rows:
        db.execute(_SAVE, list(map(attrgetter(*_PROGRESS), rows)))


def unfinished_since(db: Database, rows: list[ScheduleRow]) -> dict[int, float]:
    """By schedule: when its last work was enqueued, if that has not ended."""
    since: dict[int, float] = {}
    for table, column in (("fractor_item", "last_item_id"), ("fractor_run", "last_run_id")):
        if owners := {work: row.id for row in rows if (work := getattr(row, column))}:
            sql = f"SELECT id, created_at FROM {table} WHERE id {{in_ids}} AND finished_at IS NULL"
            since |= {owners[work]: created for work, created in db.rows(sql, list(owners))}
    return since


def note_error(db: Database, item_id: int, run_id: int | None, error: str) -> None:
    """Give an error to the schedule whose last work this item is or belongs to, if there is one."""
    column = "last_run_id" if run_id else "last_item_id"
    # Most work has no schedule, and a read takes no lock.
    if found := db.value(f"SELECT id FROM fractor_schedule WHERE {column} = ?", run_id or item_id):
        row = unlocked_page("fractor_schedule", "id = ?")
        with db.transaction():
            db.execute(f"UPDATE fractor_schedule SET error = ? WHERE {row}", error, found, 1)


def retry_failed(db: Database) -> None:
    """Have the schedules that could not fire tried again at once."""
    failed = unlocked_page("fractor_schedule", "retry_at IS NOT NULL AND error IS NOT NULL")
    db.execute(f"UPDATE fractor_schedule SET retry_at = NULL WHERE {failed}", 2**62)
