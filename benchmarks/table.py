"""The rows of the race: who runs each load, at what size, and our targets."""

from typing import NamedTuple

from .track import OURS


class Entry(NamedTuple):
    """A system on a store. Rates let slow systems have fewer jobs, so each takes about as long."""

    system: str
    database: str
    size: int
    #: What `--scale` cannot go below. With fewer, one process would prefetch them all.
    fewest: int = 0


class Target(NamedTuple):
    """Ours on `database` is `bound` times as good as `peer`, or with no peer at most `bound`."""

    database: str
    bound: float
    peer: Entry | None = None


class Row(NamedTuple):
    """A unit that ends in /s is a rate. Of any other, less is better."""

    title: str
    unit: str
    entries: list[Entry]
    targets: list[Target]
    fewest: int = 20


SQLITE, POSTGRESQL = "sqlite", "postgresql"


def _both(system: str, size: int) -> list[Entry]:
    return [Entry(system, SQLITE, size), Entry(system, POSTGRESQL, size)]


def _level_with_huey(title: str, unit: str, size: int, fewest: int = 20) -> Row:
    peers = _both("huey", size)
    targets = [Target(peer.database, 1, peer) for peer in peers]
    return Row(title, unit, _both(OURS, size) + peers, targets, fewest)


def _alone(title: str, unit: str, size: int, bound: float, fewest: int = 100) -> Row:
    targets = [Target(SQLITE, bound), Target(POSTGRESQL, bound)]
    return Row(title, unit, _both(OURS, size), targets, fewest)


_HUEY, _HUEY_ON_POSTGRESQL = _both("huey", 4000)
_PGQUEUER = Entry("pgqueuer", POSTGRESQL, 50_000, fewest=5000)
_CHANCY = Entry("chancy", POSTGRESQL, 2000)
_DRAMATIQ = Entry("dramatiq", "redis", 10_000, fewest=3000)

#: By the name of the load.
ROWS = {
    "drain": Row(
        "Drain no-op jobs",
        "jobs/s",
        [
            Entry(OURS, SQLITE, 100_000),
            Entry(OURS, POSTGRESQL, 50_000),
            *(_HUEY, _HUEY_ON_POSTGRESQL, _PGQUEUER, _DRAMATIQ),
        ],
        [
            Target(SQLITE, 15, _HUEY),
            Target(POSTGRESQL, 2, _PGQUEUER),
            Target(SQLITE, 10, _DRAMATIQ),
            Target(POSTGRESQL, 10, _DRAMATIQ),
        ],
    ),
    "enqueue_many": Row(
        "enqueue_many",
        "jobs/s",
        [*_both(OURS, 50_000), _HUEY, _PGQUEUER],
        [Target(SQLITE, 20, _HUEY), Target(POSTGRESQL, 2, _PGQUEUER)],
    ),
    "enqueue": _level_with_huey("One enqueue, one commit", "jobs/s", 2000),
    "latency": _level_with_huey("Enqueue to start when idle, p50", "ms", 60),
    "idle": _alone("CPU when idle", "% of a core", 4, 2, fewest=1),
    "chain": _level_with_huey("A step of a 50-job chain", "ms", 500, fewest=50),
    "fan_out": Row(
        "A fan-out and join",
        "ms",
        [*_both(OURS, 2000), *_both("huey", 2000), _CHANCY],
        [Target(SQLITE, 10, Entry("huey", SQLITE, 2000)), Target(POSTGRESQL, 10, _CHANCY)],
    ),
    "cpu": _alone("Jobs of 1 ms CPU", "x ideal", 3000, 1.10),
    "threads": _alone("Jobs that sleep 50 ms, 2 x 50 threads", "x ideal", 2000, 1.25),
    "coroutines": _alone("The same as async def", "x ideal", 2000, 1.25),
}
