"""Reads many queues, error groups or workflows at once, whatever the size of the backlog."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from fractor_django.store.backends.database import Database
from fractor_django.store.queues import Shown, backlogs
from fractor_django.store.states.holding import FIRST_ARRIVALS
from fractor_django.workflow.states import Kind

_OVERDUE_SAMPLE = 1000
_WAITING_SAMPLE = 200
#: How many of a job's first and of its last work items tell when it worked.
ENDS = 20

_NOT_READY = "(state = 'scheduled' OR state = 'blocked')"


class Waiter(NamedTuple):
    """A work item that stands for those of its queue that wait for the same reason."""

    queue: str
    item_id: int
    limited: bool


class Worked(NamedTuple):
    """When the latest attempt at a work item ended, or now, and how long it took."""

    job_id: int
    replayed: bool
    end: float
    seconds: float


def waiters(db: Database, queues: list[str]) -> list[Waiter]:
    """An item for each reason to wait, among samples of each queue and of what limits hold."""
    sample = f"""SELECT item.id FROM {{rows: queue text}} AS r CROSS JOIN fractor_item AS item
        WHERE item.id {{in_query}}(SELECT id FROM fractor_item
            WHERE {_NOT_READY} AND queue = r.queue
            ORDER BY state %s LIMIT {_WAITING_SAMPLE}){{end_query}}"""
    rows = db.rows(
        f"""SELECT queue, min(id), held_by IS NOT NULL FROM fractor_item WHERE id {{in_query}}(
                {sample % "ASC"} UNION ALL {sample % "DESC"} UNION ALL
                SELECT id FROM (SELECT id FROM fractor_item WHERE held_by IS NOT NULL
                                ORDER BY line LIMIT {_WAITING_SAMPLE}) AS held){{end_query}}
            GROUP BY queue, held_by IS NOT NULL, state || '', blocked_for, snoozed_for,
                     failed_attempts + crashes > 0 ORDER BY 2""",
        *[[(queue,) for queue in queues]] * 2,
    )
    return list(map(Waiter._make, rows))


def ready_names(db: Database, queues: list[str]) -> dict[str, dict[str, int]]:
    """By queue: the names at either end of its ready work, each with the id of one such item."""
    ends = [
        f"""SELECT item.id FROM {{rows: queue text}} AS r CROSS JOIN fractor_item AS item
            WHERE item.id {{in_query}}(SELECT id FROM fractor_item
                WHERE state = 'ready' AND queue = r.queue
                ORDER BY priority {way}, fair_key {way}, due_at {way} LIMIT {_WAITING_SAMPLE}
            ){{end_query}}"""
        for way in ("ASC", "DESC")
    ]
    found: dict[str, dict[str, int]] = {}
    for queue, name, item_id in db.rows(
        f"""SELECT queue || '', name || '', min(id + 0) FROM fractor_item
            WHERE id {{in_query}}({" UNION ALL ".join(ends)}){{end_query}}
            GROUP BY 1, 2 ORDER BY 3""",
        *[[(queue,) for queue in queues]] * 2,
    ):
        found.setdefault(queue, {})[name] = item_id
    return found


def waiting_now(db: Database, queue: str) -> tuple[Shown, int]:
    """What waits on a queue, for a later `clear` to keep to, and how many items that is."""
    running = db.column(
        "SELECT id FROM fractor_item WHERE state = 'running' AND queue || '' = ?", queue
    )
    maps = db.column("SELECT DISTINCT job_id FROM fractor_feed WHERE queue = ?", queue)
    newest = db.value("SELECT coalesce(max(id), 0) FROM fractor_item")
    return Shown(newest, running, maps), backlogs(db, [queue], None)[queue].size


def first_items(db: Database, job_ids: list[int], states: Sequence[str]) -> list[int]:
    """The id of each job's first item in each state. A plan that has succeeded is passed over."""
    first = f"""SELECT ({_of_job(1)}) FROM {{rows: job int, state text}} AS r"""
    pairs = [(job_id, str(state)) for job_id in job_ids for state in states]
    return [item_id for item_id in db.column(first, pairs) if item_id] if pairs else []


def worked(db: Database, job_ids: list[int], now: float, live: Container[int]) -> list[Worked]:
    """The attempts at each job's first and last succeeded items, and at its first other ones.

    `live` has the ids of the live supervisors. How long another's attempt went on is not known.
    """
    states = ("succeeded", "running", "scheduled", "dead", "blocked", "cancelled")
    parts = [
        f"""SELECT item.id FROM {{rows: job int, state text}} AS r CROSS JOIN fractor_item AS item
            WHERE item.id {{in_query}}({_of_job(ENDS, order)}){{end_query}}"""
        for order in ("ASC", "DESC")
    ]
    rows = db.rows(
        f"""SELECT item.job_id, item.replays > 0, item.state, item.started_at, item.finished_at,
                   item.duration, failure.created_at, failure.duration, item.supervisor_id,
                   item.kind, child.finished_at, child.started_at + coalesce(child.rested, 0)
            FROM fractor_item AS item
            LEFT JOIN fractor_failure AS failure ON failure.id = {{looked_up:item.last_failure_id}}
            LEFT JOIN fractor_run AS child ON child.id = {{looked_up:item.child_run_id}}
            WHERE item.id {{in_query}}({" UNION ALL ".join(parts)}){{end_query}}""",
        [(job_id, state) for job_id in job_ids for state in states],
        [(job_id, "succeeded") for job_id in job_ids],
    )
    found = []
    for job_id, replayed, state, began, ended, took, failed, failed_in, owner, kind, *child in rows:
        child_ended, child_began = child
        if kind == Kind.UNDO_CHILD:
            ended, took = ended or now, began and (ended or now) - began
            # The child's own time leaves out how long a dead undo had ended it.
            took = min(took, (child_ended or now) - child_began) if took and child_began else took
        elif child_began:
            ended, took = child_ended or now, (child_ended or now) - child_began
        elif state == "running":
            ended, took = now, now - (began or now) if owner in live else None
        elif state != "succeeded":
            # The last attempt has failed, or else it was stopped or came to a wait.
            stopped = took and began and began > (failed or 0)
            ended, took = (began + took, took) if stopped else (failed, failed_in or None)
        if ended is not None and took is not None:
            found.append(Worked(job_id, bool(replayed), ended, max(0.0, took)))
    return found


def _of_job(most: int, order: str = "ASC") -> str:
    return f"""SELECT id FROM fractor_item {{index: fractor_item_of_job}}
               WHERE job_id = r.job AND state = r.state
                 AND (kind <> 'plan' OR r.state <> 'succeeded')
               ORDER BY position {order} LIMIT {most:d}"""


def step_values(db: Database, item_ids: list[int], longest: int) -> list[tuple[int, str, str]]:
    """The item, name and value of these items' first and last steps, unless the value is longer."""
    last = (
        "(SELECT position FROM fractor_step WHERE item_id = r.item ORDER BY position DESC LIMIT 1)"
    )
    parts = [
        f"""SELECT item_id, name, value_json FROM {{rows: item int}} AS r CROSS JOIN fractor_step
            WHERE item_id = {{looked_up:r.item}} AND {where}
              AND {{size:value_json}} <= {longest:d}"""
        for where in (f"position < {ENDS}", f"position > {last} - {ENDS}")
    ]
    rows = [(item_id,) for item_id in item_ids]
    return db.rows(" UNION ALL ".join(parts), rows, rows) if rows else []


def overdue_queues(db: Database) -> set[str]:
    """Queues with delayed or held work that is due. Only a supervisor makes such work ready."""
    return set(
        db.column(
            f"""SELECT queue FROM {FIRST_ARRIVALS} UNION SELECT queue FROM (
                   SELECT queue FROM fractor_item WHERE state = 'scheduled' AND due_at <= {{now}}
                   ORDER BY due_at LIMIT ?) AS due""",
            _OVERDUE_SAMPLE,
        )
    )


def running(db: Database) -> list[tuple[int, str, str, int]]:
    """Claimed items, and the elements of claimed batches, counted by supervisor, queue and name."""
    return db.rows(
        """SELECT supervisor_id, queue || '', name || '', sum(coalesce(batch_size, 1))
           FROM fractor_item WHERE state = 'running' GROUP BY 1, 2, 3"""
    )


def sightings(db: Database, fingerprints: list[str]) -> dict[int, float]:
    """For each error group that has a row left: its newest failure's id, and its oldest's time."""
    group = f"FROM fractor_failure {_of('fingerprint', db)}"
    rows = db.rows(
        f"""SELECT (SELECT id {group} ORDER BY fingerprint DESC, id DESC LIMIT 1),
                   (SELECT created_at {group} ORDER BY fingerprint, id LIMIT 1)
            FROM {{rows: key text}} AS r""",
        [(each,) for each in fingerprints],
    )
    return {newest: first_at for newest, first_at in rows if newest}


def dead_by_group(db: Database, names: list[str], most: int) -> list[tuple[str, str, int]]:
    """The `most` newest dead letters of each of these names, counted by name and fingerprint."""
    newest = """SELECT * FROM (SELECT name, last_failure_id FROM fractor_item
                               WHERE state = 'dead' AND name BETWEEN ? AND ?
                               ORDER BY name DESC, id DESC LIMIT ?) AS newest"""
    return db.rows(
        f"""SELECT name, (SELECT fingerprint FROM fractor_failure WHERE id = last_failure_id),
                   count(*)
            FROM ({" UNION ALL ".join([newest] * len(names))}) AS letter GROUP BY 1, 2""",
        *(value for name in names for value in (name, name, most)),
    )


def dead_among_failures(
    db: Database, fingerprints: list[str], most: int
) -> list[tuple[str, int, int]]:
    """Of each group's `most` newest failures: how many there are, and how many left a letter."""
    return db.rows(
        f"""SELECT r.key, count(*), count((
                    SELECT 1 FROM fractor_item AS item WHERE item.id = {{looked_up:failure.item_id}}
                    AND item.last_failure_id = failure.id AND item.state || '' = 'dead'))
            FROM {{rows: key text}} AS r CROSS JOIN fractor_failure AS failure
            WHERE failure.id {{in_query}}(SELECT id FROM fractor_failure {_of("fingerprint", db)}
                ORDER BY fingerprint DESC, id DESC LIMIT ?){{end_query}}
            GROUP BY r.key""",
        *([(each,) for each in fingerprints], most),
    )


def newest_runs(db: Database, names: list[str], most: int) -> list[int]:
    """The ids of the `most` newest runs of each of these workflows."""
    newest = f"SELECT id FROM fractor_run {_of('name', db)} ORDER BY name DESC, id DESC"
    places = ", ".join(f"({newest} LIMIT 1 OFFSET {place:d})" for place in range(most))
    rows = db.rows(f"SELECT {places} FROM {{rows: key text}} AS r", [(name,) for name in names])
    return [run_id for row in rows for run_id in row if run_id]


def _of(column: str, db: Database) -> str:
    # Given an equality, PostgreSQL may walk the whole primary key in search of a rare value.
    return f"WHERE {column} BETWEEN r.key AND r.key" if db.shared else f"WHERE {column} = r.key"
