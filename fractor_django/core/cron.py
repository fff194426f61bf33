"""A schedule, as a worker or a workflow declares it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Cron:
    """Start work at the times of a cron `expression`, read in `tz` (default: `TIME_ZONE`).

    `input` is the worker's input or the workflow's arguments, or a function of the slot's time
    that returns them.
    """

    expression: str
    tz: str | None = None
    input: Any = None
