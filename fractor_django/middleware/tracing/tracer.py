"""The base class of the tracing middleware, and what it is told of an enqueue and a failure."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from fractor_django.core.context import Context
from fractor_django.core.loggers import logger
from fractor_django.core.middleware import Middleware
from fractor_django.registry import registry

if TYPE_CHECKING:
    from fractor_django.engine.executor.context import JobContext
    from fractor_django.store.states.outcomes import Claim, Failed


FAILURE_LOGGER = "fractor_django.job.failure"
# Room for W3C's 8 KiB of baggage beside the other headers, within the limit on a captured value.
MAX_HEADER_BYTES = 12 * 1024

Headers = dict[str, str]
Attributes = dict[str, str | int]


@dataclass
class Enqueue:
    """One call that enqueues. It has its result or its error once the call has ended."""

    name: str
    queue: str
    #: Whether a supervisor does it by itself, so that there is no trace to continue.
    scheduled: bool
    item_id: int | None = None
    run_id: int | None = None
    count: int | None = None
    error: BaseException | None = None

    def attributes(self) -> Attributes:
        results = {"messaging.batch.message_count": self.count}
        return _attributes("send", self.name, self.queue, self.item_id, self.run_id, results)


@dataclass
class StepTrace:
    """One attempt at a step. It has its error once the attempt has ended."""

    name: str
    #: How many steps of this name came before it in its job.
    number: int
    attempt: int
    error: BaseException | None = None

    def attributes(self) -> Attributes:
        facts: Attributes = {"name": self.name, "number": self.number, "attempt": self.attempt}
        return {f"fractor.step.{key}": value for key, value in facts.items()}


@dataclass(frozen=True)
class RecordedFailure:
    """A failed attempt whose record has committed."""

    claim: "Claim"
    failed: "Failed"
    duration: float
    dead: bool


#: Set where an attempt has recorded its own failure, as a task of the Tasks API may.
recorded_by_attempt: ContextVar[RecordedFailure | None] = ContextVar(
    "fractor_recorded_by_attempt", default=None
)


class Tracer(Middleware):
    """Middleware that tells a tracing library of the work. No error of its own fails that work.

    A child cannot report that it was killed, and does not know whether its outcome will count. So
    it leaves a note on a failure, and the supervisor completes the report after the commit.
    """

    def headers(self) -> Mapping[str, str]:
        """The headers that continue the current trace."""
        raise NotImplementedError

    def trace_enqueue(self, enqueue: Enqueue) -> AbstractContextManager[object]:
        raise NotImplementedError

    def trace_attempt(self, ctx: "JobContext", headers: Headers) -> AbstractContextManager[object]:
        """It sees no exception: `ctx` says how the attempt has ended."""
        raise NotImplementedError

    def trace_step(self, step: StepTrace) -> AbstractContextManager[object]:
        """Wraps a step whose function is called. One that is read from its record has no span."""
        raise NotImplementedError

    def deliver(self, note: bytes, failure: RecordedFailure) -> None:
        """Finish the report of a failure on which the child has left `note`."""

    def report_unseen(self, failure: RecordedFailure, headers: Headers) -> None:
        """Report a failure on which no child has left a note, such as a crash."""
        raise NotImplementedError

    def report_exceeded_tolerance(self, name: str, run_id: int, headers: Headers) -> None:
        """Report a map that has failed by the number of its tolerated dead elements."""

    def flush(self) -> None:
        raise NotImplementedError

    def capture(self) -> Headers | None:
        with tolerating_errors():
            return _storable(self.headers()) or None
        return None

    def around(self, ctx: Context, captured: Any) -> AbstractContextManager[object]:
        return shielded(self.trace_attempt(cast("JobContext", ctx), as_headers(captured)))

    def leave_note(self, ctx: "JobContext", note: bytes = b"") -> None:
        if recorded := recorded_by_attempt.get():
            self.deliver(note, recorded)
        elif failed := ctx.failed:
            ctx.outcome = replace(failed, notes={**(failed.notes or {}), type(self).__name__: note})


def attempt_attributes(claim: "Claim") -> Attributes:
    own: Attributes = {
        "fractor.item.kind": claim.kind,
        "fractor.attempt": claim.failed_attempts + claim.crashes + 1,
    }
    name = registry.current_name(claim.name)
    return _attributes("process", name, claim.queue, claim.id, claim.run_id, own)


def as_headers(captured: Any) -> Headers:
    pairs = captured.items() if isinstance(captured, dict) else ()
    return {name: value for name, value in pairs if isinstance(value, str)}


@contextmanager
def tolerating_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.warning("Tracing failed, and the work goes on without it.", exc_info=True)


@contextmanager
def shielded(manager: AbstractContextManager[object]) -> Iterator[None]:
    """Run a block inside `manager`, with no exception passing from either to the other."""
    stack = ExitStack()
    with tolerating_errors():
        stack.enter_context(manager)
    try:
        yield
    finally:
        with tolerating_errors():
            stack.close()


def _attributes(
    operation: str,
    name: str,
    queue: str,
    item_id: int | None,
    run_id: int | None,
    more: Mapping[str, str | int | None],
) -> Attributes:
    """By OpenTelemetry's messaging conventions, whose names Sentry shares."""
    attributes = {
        "messaging.system": "fractor",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.message.id": item_id and str(item_id),
        "fractor.job.name": name,
        "fractor.run.id": run_id,
        **more,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _storable(headers: Mapping[str, str]) -> Headers:
    """The headers that fit, shortest first. Whoever sent the request chose their content."""
    kept, room = {}, MAX_HEADER_BYTES
    for name, value in sorted(headers.items(), key=lambda header: len(header[1])):
        room -= len(json.dumps([name, value]))
        if room >= 0 and value.isprintable():
            kept[name] = value
    return kept
