"""The exceptions of steps, waits and events, and the words for what is recorded of them."""

from enum import StrEnum
from typing import Any

from .result import WorkResult


class StepKind(StrEnum):
    """The call of the context that a record stands for."""

    STEP = "step"
    SLEEP = "sleep"
    EVENT = "event"
    CHILD = "child"


class StepState(StrEnum):
    """The state of a record. The first three are what every later pass gets."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    WAITING = "waiting"
    DELIVERED = "delivered"  # it has its event, which the job may yet find not to fit
    RETRYING = "retrying"  # it has failed, and has attempts left
    REPLAYED = "replayed"  # it had failed, and a replay has given it fresh attempts
    PENDING = "pending"  # its wait has begun, but the job now waits somewhere else


class EventState(StrEnum):
    """The state of an event that was sent."""

    PENDING = "pending"
    TAKEN = "taken"
    REFUSED = "refused"


class StepFailed(Exception):
    """The step or child run `name` has failed for good. `result` has its error."""

    def __init__(self, name: str, result: WorkResult[Any]) -> None:
        super().__init__(name, result)
        self.name, self.result = name, result

    def __str__(self) -> str:
        return f"Step {self.name!r} failed: {self.result.error_message}"


class EventTimeout(TimeoutError):
    """The event that `ctx.wait_for` waited for was not sent in time."""


class AlreadyFinished(RuntimeError):
    """An event was sent to work that has succeeded or was cancelled."""


class Suspension(BaseException):
    """Unwinds a job that cannot go on for now. Like `SystemExit`, `except Exception` lets it by."""
