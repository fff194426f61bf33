"""What schedules need to know of the supervisors that are at work."""

import msgspec

from fractor_django.store.backends.database import Database

_SUPERVISORS = "FROM fractor_supervisor WHERE only_run_id IS NULL"


def known_targets(db: Database) -> list[set[str]]:
    """For each `fractor_worker`: the stored names of its workers and workflows, among others."""
    return [
        {name for spec in msgspec.json.decode(text) for name in (spec, spec.rpartition(".")[0])}
        for text in db.column(f"SELECT names_json {_SUPERVISORS}")
    ]


def has_newer(db: Database, supervisor_id: int) -> bool:
    return bool(db.value(f"SELECT 1 {_SUPERVISORS} AND id > ? LIMIT 1", supervisor_id))


def served_since(db: Database) -> float | None:
    """When the oldest of them started."""
    started_at: float | None = db.value(f"SELECT min(started_at) {_SUPERVISORS}")
    return started_at
