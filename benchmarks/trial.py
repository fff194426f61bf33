"""One measurement of one system, in a process and a store of its own."""

import os
from functools import cache
from pathlib import Path

import msgspec

VARIABLE = "BENCH_TRIAL"
OURS, BARE_LOOP = "fractor", "bare_loop"
#: The systems that run Django, on a migrated database.
IN_DJANGO = (OURS, BARE_LOOP, "celery", "django_huey", "django_q")


class Trial(msgspec.Struct, frozen=True):
    """Every process of a trial finds this in its environment."""

    load: str
    system: str
    size: int
    directory: str
    #: Of the database or the Redis server. `name` prefixes the keys in Redis.
    url: str
    name: str
    supervisors: int = 1

    @property
    def topic(self) -> str:
        """The module of `loads` that has the load."""
        return self.load.partition(".")[0]

    @property
    def processes(self) -> int:
        """How many processes run jobs."""
        return 2 * self.supervisors

    @property
    def on_sqlite(self) -> bool:
        return self.url.startswith("sqlite:")

    def path(self, name: str) -> Path:
        """A file that is removed with the trial."""
        return Path(self.directory, name)


class Measurement(msgspec.Struct):
    """A load's figures by name, or its only one under no name, and any process's peak memory."""

    figures: dict[str, float]
    peak_bytes: int


class TrialFailed(Exception):
    """A trial gave no figure that can be trusted."""


@cache
def current() -> Trial:
    """The trial that this process is part of."""
    return msgspec.json.decode(os.environ[VARIABLE], type=Trial)
