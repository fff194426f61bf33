"""The exceptions that jobs raise and that callers catch."""

from collections.abc import Mapping
from typing import Any

from .options import Duration, checked_name, wait_seconds


class BusinessError(Exception):
    """A refusal by a rule of your domain. It is not retried by default."""

    code: str | None = None

    def __init__(
        self, message: str = "", code: str | None = None, context: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.context = dict(context or {})


class RetryLater(Exception):
    """A job's request to run its item again in `after` seconds, without using up an attempt.

    `hold` is the key of a limit, all of whose work then waits as long.
    """

    def __init__(self, after: Duration = 1, hold: str | None = None) -> None:
        self.hold = None if hold is None else checked_name(hold, "hold")
        self.after = wait_seconds(after, "after")
        super().__init__(self.after)


class PayloadError(ValueError, TypeError):
    """A value cannot be stored so that it comes back equal. The message names its path."""


class UnknownField(PayloadError):
    """A stored value has a field that the code's type lacks. The message names it and the fix."""


class DefinitionError(TypeError):
    """A worker or workflow is declared wrongly. The message names the jobs and the fix."""


class ContextError(RuntimeError, LookupError):
    """A job asked its context for something that it cannot have."""


class JobTimeout(TimeoutError):
    """An attempt ran past its `timeout`."""


class ProcessCrashed(Exception):
    """The process that ran an attempt died."""


class RemoteError(Exception):
    """A stand-in, with the same text, for an exception that could not leave its process."""


class WorkerStartError(RuntimeError):
    """A child process or its worker could not be started."""


class Interrupted(KeyboardInterrupt):
    """A signal cut a batch short. See the supervisor's `results` and `pending`."""


class WorkflowFailed(Exception):
    """A run failed or was cancelled. `run` is that run."""

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run


class ReplayRefused(RuntimeError):
    """Nothing could be replayed or rerun. The message says why, and what to do instead."""


def child_was_cancelled(child: object, job: str) -> ReplayRefused:
    return ReplayRefused(
        f"The child run {child} was cancelled, so it cannot be resumed. Rerunning its parent from "
        f"{job!r} starts a new one, which does again what that one has done."
    )
