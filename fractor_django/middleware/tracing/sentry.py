"""Sentry's trace for each attempt, and its event for each dead letter."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.envelope import Envelope
from sentry_sdk.integrations import logging as sentry_logging
from sentry_sdk.utils import event_from_exception

from fractor_django.registry import registry

from .sentry_spans import continue_trace, inner_span, process_span
from .tracer import (
    FAILURE_LOGGER,
    Enqueue,
    Headers,
    RecordedFailure,
    StepTrace,
    Tracer,
    attempt_attributes,
    shielded,
)

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

    from fractor_django.engine.executor.context import JobContext
    from fractor_django.store.states.outcomes import Claim, Failed

_MECHANISM = {"type": "fractor", "handled": False}


class Sentry(Tracer):
    """Continues the enqueuer's trace in the scope that the slot gives each attempt.

    The child builds a dead letter's event, as it has the frames and the scope. The supervisor sends
    it, so a child that is killed loses none, and an outcome that does not count has none.
    """

    def __init__(self) -> None:
        # Version 3 of the SDK has renamed this function, and given its old name to another.
        ignore = getattr(sentry_logging, "ignore_logger_for_events", sentry_logging.ignore_logger)
        ignore(FAILURE_LOGGER)

    def headers(self) -> Headers:
        return dict(sentry_sdk.get_current_scope().iter_trace_propagation_headers())

    @contextmanager
    def trace_enqueue(self, enqueue: Enqueue) -> Iterator[None]:
        with ExitStack() as stack:
            if enqueue.scheduled:
                stack.enter_context(_supervisors_scope({}))
            stack.enter_context(inner_span("queue.publish", enqueue.name, enqueue.attributes))
            yield

    @contextmanager
    def trace_attempt(self, ctx: "JobContext", headers: Headers) -> Iterator[None]:
        continue_trace(headers)
        _identify(ctx.claim)
        sentry_sdk.get_isolation_scope().add_event_processor(_without_own_variables)
        attributes = attempt_attributes(ctx.claim)
        attributes["messaging.message.retry.count"] = ctx.attempt - 1
        with shielded(process_span(ctx.name, headers, attributes, lambda: bool(ctx.failed))):
            yield
            failed = ctx.failed
            if ctx.failure and failed and failed.wait is None and not failed.tolerated:
                with _held_back() as envelopes:
                    _capture(ctx.name, failed, ctx.failure.error)
                # An empty note says that the project's filters have dropped the event.
                self.leave_note(ctx, envelopes[0].serialize() if envelopes else b"")

    def trace_step(self, step: StepTrace) -> AbstractContextManager[None]:
        return inner_span("queue.step", step.name, step.attributes, lambda: bool(step.error))

    def deliver(self, note: bytes, failure: RecordedFailure) -> None:
        if note and _is_reported(failure) and (transport := sentry_sdk.get_client().transport):
            transport.capture_envelope(Envelope.deserialize(note))

    def report_unseen(self, failure: RecordedFailure, headers: Headers) -> None:
        if _is_reported(failure):
            with _supervisors_scope(headers):
                _identify(failure.claim)
                _capture(registry.current_name(failure.claim.name), failure.failed, None)

    def report_exceeded_tolerance(self, name: str, run_id: int, headers: Headers) -> None:
        with _supervisors_scope(headers):
            sentry_sdk.capture_event(
                {
                    "level": "error",
                    "message": f"{name} has more dead elements than it tolerates.",
                    "transaction": name,
                    "tags": {"fractor.job": name, "fractor.run": str(run_id)},
                    "fingerprint": [name, "tolerate"],
                }
            )

    def flush(self) -> None:
        sentry_sdk.flush()


class _Holder(sentry_sdk.Transport):
    """A transport that keeps what it is given."""

    def __init__(self) -> None:
        super().__init__()
        self.envelopes: list[Envelope] = []

    def capture_envelope(self, envelope: Envelope) -> None:
        self.envelopes.append(envelope)


@contextmanager
def _held_back() -> Iterator[list[Envelope]]:
    """Events of this block pass the project's filters, sampling and scrubber, and are not sent."""
    client, holder = sentry_sdk.get_client(), _Holder()
    # `copy` would set a client up anew, with threads of its own.
    twin = object.__new__(type(client))
    vars(twin).update(vars(client), transport=holder)
    with sentry_sdk.new_scope() as scope:
        scope.set_client(twin)
        yield holder.envelopes


@contextmanager
def _supervisors_scope(headers: Headers) -> Iterator[None]:
    """A scope for one piece of work, without what the supervisor has done for others."""
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.add_event_processor(_without_own_variables)
        continue_trace(headers)
        yield


def _is_reported(failure: RecordedFailure) -> bool:
    return failure.dead and not failure.failed.tolerated


def _identify(claim: "Claim") -> None:
    name = registry.current_name(claim.name)
    sentry_sdk.get_current_scope().set_transaction_name(name, "task")
    tags = {"job": name, "queue": claim.queue, "item": claim.id, "run": claim.run_id}
    sentry_sdk.set_tags({f"fractor.{key}": str(value) for key, value in tags.items() if value})


def _capture(name: str, failed: "Failed", error: object) -> None:
    report = failed.report
    kind = report.error_class or report.code or "Error"
    fingerprint = [name, kind, report.code or ""]
    event: Event
    hint: Hint = {}
    if isinstance(error, BaseException):
        event, hint = event_from_exception(error, mechanism=dict(_MECHANISM))
        # Where a timeout struck is chance, so its frames do not tell one fault from another.
        if error.__traceback__ and kind != "JobTimeout":
            fingerprint = ["{{ default }}", name]
    else:
        value = {"type": kind, "value": report.message, "mechanism": dict(_MECHANISM)}
        event = {"level": "error", "exception": {"values": [value]}}
    facts = {"category": report.category, "code": report.code, "verdict": failed.decision}

    def group(event: "Event", _: "Hint") -> "Event":
        # A processor runs after the scopes are applied, so the job's own fingerprint wins.
        event.setdefault("fingerprint", fingerprint)
        return event

    with sentry_sdk.new_scope() as scope:
        scope.set_context("fractor", facts)
        scope.add_event_processor(group)
        sentry_sdk.capture_event(event, hint)


def _without_own_variables(event: "Event", _: "Hint") -> "Event":
    """This package's frames hold the input as JSON text, in which no scrubber finds a secret."""
    parts: Any = event
    for key in ("exception", "threads"):
        for value in parts.get(key, {}).get("values", ()):
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                if (frame.get("module") or "").startswith("fractor_django."):
                    frame.pop("vars", None)
    return event
