"""The rows of the race: who runs each load, at what size, and our targets."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from .row import Entry, Row, Target
from .trial import BARE_LOOP, OURS

SQLITE, POSTGRESQL = "sqlite", "postgresql"
Pair = list[Entry]


def _both(system: str, size: int, **options: Any) -> Pair:
    return [Entry(system, database, size, **options) for database in (SQLITE, POSTGRESQL)]


def _each(ours: Pair, bound: float, peers: Sequence[Entry] = (), **options: Any) -> list[Target]:
    """The same target on each database."""
    return [Target(entry, bound, peer, **options) for entry, peer in zip_longest(ours, peers)]


def _row(
    title: str, load: str, unit: str, targets: list[Target], *others: Entry, **options: Any
) -> Row:
    """Its entries are those that its targets name, and `others`. Rivals run next to each other."""
    named = [entry for target in targets for entry in (target.ours, target.peer) if entry]
    entries = sorted(dict.fromkeys([*named, *others]), key=lambda entry: entry.database != SQLITE)
    return Row(title, load, unit, entries, targets, **options)


def _against_huey(size: int, on_sqlite: float = 1) -> list[Target]:
    ours, huey = _both(OURS, size), _both("huey", size)
    return [Target(ours[0], on_sqlite, huey[0]), Target(ours[1], 1, huey[1])]


def _alone(title: str, load: str, unit: str, size: int, bound: float, fewest: int = 100) -> Row:
    return _row(title, load, unit, _each(_both(OURS, size), bound), fewest=fewest)


def _queue_rows() -> dict[str, Row]:
    drain = [Entry(OURS, SQLITE, 100_000), Entry(OURS, POSTGRESQL, 50_000)]
    huey, bulk, wide = _both("huey", 4000), _both(OURS, 50_000), _both(OURS, 2000)
    pgqueuer = Entry("pgqueuer", POSTGRESQL, 50_000, fewest=5000)
    dramatiq = Entry("dramatiq", "redis", 10_000, fewest=3000)
    chord, chancy = _both("huey", 2000), Entry("chancy", POSTGRESQL, 2000)
    return {
        "drain": _row(
            "Drain no-op jobs",
            "shared.drain",
            "jobs/s",
            [
                Target(drain[0], 15, huey[0]),
                Target(drain[1], 2.2, pgqueuer),
                *_each(drain, 10, [dramatiq, dramatiq]),
            ],
            huey[1],
        ),
        "enqueue_many": _row(
            "enqueue_many",
            "shared.enqueue_many",
            "jobs/s",
            [Target(bulk[0], 20, huey[0]), Target(bulk[1], 2, pgqueuer)],
        ),
        "enqueue": _row("One enqueue, one commit", "shared.enqueue", "jobs/s", _against_huey(2000)),
        "latency": _row(
            "Enqueue to start when idle, p50", "shared.latency", "ms", _against_huey(60, 3)
        ),
        "idle": _alone("CPU when idle", "shared.idle", "% of a core", 4, 2, fewest=1),
        "chain": _row(
            "A step of a 50-job chain", "shared.chain", "ms", _against_huey(500), fewest=50
        ),
        "far_chain": _row(
            "The same through a proxy that adds 1 ms",
            "own.far_chain",
            "ms",
            [Target(Entry(OURS, POSTGRESQL, 200), 5, unit="round trips")],
            fewest=50,
        ),
        "fan_out": _row(
            "A fan-out and join",
            "shared.fan_out",
            "ms",
            _each(wide, 10, [chord[0], chancy]),
            chord[1],
        ),
        "cpu": _alone("Jobs of 1 ms CPU", "own.cpu", "x ideal", 3000, 1.10),
        "threads": _alone(
            "Jobs that sleep 50 ms, 2 x 50 threads", "own.threads", "x ideal", 2000, 1.25
        ),
        "coroutines": _alone("The same as async def", "own.coroutines", "x ideal", 2000, 1.25),
    }


def _step_rows() -> dict[str, Row]:
    def against_peers(size: int, times_absurd: float, fewest: int) -> list[Target]:
        ours, dbos = _both(OURS, size, fewest=fewest), _both("dbos", size, fewest=fewest)
        absurd = Entry("absurd", POSTGRESQL, size, fewest)
        return [
            Target(ours[0], 5, dbos[0]),
            *(Target(ours[1], times_absurd, peer) for peer in (absurd, dbos[1])),
        ]

    enqueue = _both(OURS, 60, load="shared.latency", variant="enqueue")
    resumed, asleep = _both(OURS, 10_000), _both(OURS, 1_000_000)
    none = _both(OURS, 1_000_000, load="steps.no_sleepers", variant="with none")
    return {
        "one_program": _row(
            "One job of 1,000 steps", "programs.one", "ms a step", against_peers(1000, 2, 20)
        ),
        "programs": _row(
            "400 jobs of ten steps", "programs.many", "steps/s", against_peers(4000, 3, 400)
        ),
        "send": _row(
            "From send to the job's next line when idle, p50",
            "steps.send",
            "ms",
            _each(_both(OURS, 60), 1.5, enqueue, within=True),
        ),
        "resume": _row(
            "Resuming a job that has recorded many steps",
            "steps.resume",
            "s",
            _each(resumed, 0.2) + _each(resumed, 2, unit="reads a 1,000 steps"),
            fewest=4000,
        ),
        "sleepers": _row(
            "Beside items that sleep or wait for an event",
            "steps.sleepers",
            "jobs/s",
            [
                *_each(asleep, 0.9, none),
                *_each(asleep, 1.25, none, unit="ms to start", within=True),
                *_each(asleep, 2, unit="% of a core"),
            ],
            fewest=2000,
            once=True,
        ),
    }


def _tenant_rows() -> dict[str, Row]:
    fair = _both(OURS, 1_000_000, variant="fair_by")
    limited = _both(OURS, 1_000_000, load="tenants.behind_a_limit", variant="a limit")
    two = _both(OURS, 55_000, variant="2 supervisors", supervisors=2)
    plain = _both(OURS, 100_000, load="shared.drain", variant="plain")
    few = _both(OURS, 100_000, variant="10 keys")
    many = _both(OURS, 200_000, load="tenants.many_fair_keys", variant="100,000 keys")
    one = Entry(OURS, POSTGRESQL, 20_000, variant="1 supervisor")
    four = one._replace(variant="4 supervisors", supervisors=4)
    written = Entry(OURS, SQLITE, 300_000)
    unwritten = written._replace(load="shared.drain", variant="no writer")
    return {
        "quiet_tenant": _row(
            "A quiet tenant's start behind a noisy one's backlog, worst of 6",
            "tenants.behind_fair_by",
            "s",
            _each(fair, 0.25) + _each(limited, 0.25),
            fewest=10_000,
            once=True,
        ),
        "shares": _row(
            "Ten tenants with unequal backlogs: the share that is furthest from equal",
            "tenants.shares",
            "% off",
            _each(_both(OURS, 55_000), 10) + _each(two, 10),
            fewest=5500,
        ),
        "fair_drain": _row(
            "Drain no-ops with fair_by",
            "tenants.few_fair_keys",
            "jobs/s",
            _each(few, 0.5, plain) + _each(many, 0.5, plain),
        ),
        "ordered": _row(
            "Ordered no-ops over 1,000 keys, of which 1% fail once",
            "tenants.ordered",
            "jobs/s",
            _each(_both(OURS, 50_000), 10_000),
            fewest=3000,
        ),
        "one_key": _row(
            "No-ops under one limit's key",
            "own.one_key",
            "jobs/s",
            [Target(four, 1, one)],
            fewest=200,
        ),
        "web_write": _row(
            "A web process's write while the queue drains",
            "own.web_write",
            "jobs/s",
            [Target(written, 100, unit="ms a write, p99"), Target(written, 0.9, unwritten)],
            fewest=10_000,
        ),
        "schedules": _row(
            "From their slot until the due 1% of schedules have started, on 3 supervisors",
            "schedules.due_at_once",
            "s",
            _each(_both(OURS, 100_000, supervisors=3), 2),
            fewest=1000,
            once=True,
        ),
    }


def _application_rows() -> dict[str, Row]:
    imported = _both(OURS, 300_000)
    script = _both(OURS, 300_000, load="customers.script", variant="script")
    unbatched = _both(OURS, 200_000, load="batches.unbatched_map", variant="unbatched")
    saved = _both(OURS, 3000)
    peers = [
        _both("django_huey", 1000),
        _both("django_huey", 2000, load="shared.save_model_connected", variant="huey, connected"),
        _both("celery", 600),
        _both("django_q", 400),
    ]
    return {
        "import": _row(
            "The customer import, start-up included",
            "customers.command",
            "s",
            _each(imported, 1.25, script, within=True)
            + _each(imported, 12, unit="x the file stored"),
            fewest=1000,
        ),
        "batched_map": _row(
            "A map of no-ops in batches of 1,000",
            "batches.batched_map",
            "elements/s",
            _each(_both(OURS, 1_000_000), 6, unbatched),
        ),
        "save_model": _row(
            "A job that loads a model and saves it",
            "shared.save_model",
            "jobs/s",
            [
                *(target for peer in peers for target in _each(saved, 1, peer)),
                *_each(saved, 1.15, _both(BARE_LOOP, 3000), within=True),
            ],
            fewest=50,
        ),
        "async_task": _row(
            "No-ops through django-q2's async_task",
            "own.async_task",
            "ms a job",
            [Target(Entry(OURS, SQLITE, 3000), 0.5), Target(Entry(OURS, POSTGRESQL, 3000), 0.78)],
        ),
        "large_inputs": _row(
            "Inputs of 1 MB",
            "own.large_inputs",
            "ms a job",
            [Target(Entry(OURS, SQLITE, 200), 2.5)],
        ),
    }


#: `--rows` takes a group's name too.
GROUPS = {
    "queue": _queue_rows(),
    "steps": _step_rows(),
    "tenants": _tenant_rows(),
    "application": _application_rows(),
}
ROWS = {name: row for rows in GROUPS.values() for name, row in rows.items()}
