"""OpenTelemetry's spans for enqueues and attempts, by its messaging conventions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from time import time_ns
from typing import TYPE_CHECKING

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from fractor_django.core.exceptions import RetryLater
from fractor_django.core.result import text_of

from .tracer import (
    Enqueue,
    Headers,
    RecordedFailure,
    StepTrace,
    Tracer,
    attempt_attributes,
    tolerating_errors,
)

if TYPE_CHECKING:
    from fractor_django.engine.executor.context import JobContext
    from fractor_django.store.states.outcomes import Claim, Report


class OpenTelemetry(Tracer):
    """Gives each enqueue a producer span, and each attempt a consumer span under that one.

    The consumer span is current throughout the attempt, so the span of a step is its child.
    """

    def headers(self) -> Headers:
        headers: Headers = {}
        propagate.inject(headers)
        return headers

    @contextmanager
    def trace_enqueue(self, enqueue: Enqueue) -> Iterator[None]:
        span = _tracer().start_span(
            f"send {enqueue.queue}",
            context.Context() if enqueue.scheduled else None,
            SpanKind.PRODUCER,
            enqueue.attributes(),
        )
        with _current(span):
            yield
            span.set_attributes(enqueue.attributes())
            if enqueue.error:
                _note_exception(span, enqueue.error)

    @contextmanager
    def trace_attempt(self, ctx: "JobContext", headers: Headers) -> Iterator[None]:
        enqueuers = _extract(headers)
        # Attached as well as given as the parent, so that the job has its baggage.
        token = context.attach(enqueuers)
        try:
            with _current(_consumer_span(ctx.claim, enqueuers)) as span:
                yield
                self.leave_note(ctx)
                error = ctx.failure.error if ctx.failure else None
                if isinstance(error, BaseException):
                    if not isinstance(error, RetryLater):
                        _note_exception(span, error)
                elif ctx.failed:
                    _note_report(span, ctx.failed.report)
        finally:
            context.detach(token)

    @contextmanager
    def trace_step(self, step: StepTrace) -> Iterator[None]:
        span = _tracer().start_span(f"step {step.name}", attributes=step.attributes())
        with _current(span):
            yield
            if step.error and not isinstance(step.error, RetryLater):
                _note_exception(span, step.error)

    def report_unseen(self, failure: RecordedFailure, headers: Headers) -> None:
        began = time_ns() - int(failure.duration * 1e9)
        with _current(_consumer_span(failure.claim, _extract(headers), began)) as span:
            _note_report(span, failure.failed.report)

    def flush(self) -> None:
        # The API's provider has no such method. The SDK's has.
        if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            force_flush()


def _tracer() -> trace.Tracer:
    return _tracer_of(trace.get_tracer_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("fractor_django")


def _current(span: Span) -> AbstractContextManager[Span]:
    return trace.use_span(span, end_on_exit=True)


def _extract(headers: Headers) -> context.Context:
    with tolerating_errors():
        return propagate.extract(headers, context.Context())
    return context.Context()


def _consumer_span(claim: "Claim", enqueuers: context.Context, began: int | None = None) -> Span:
    producer = trace.get_current_span(enqueuers).get_span_context()
    return _tracer().start_span(
        f"process {claim.queue}",
        enqueuers,
        SpanKind.CONSUMER,
        attempt_attributes(claim),
        links=[Link(producer)] if producer.is_valid else None,
        start_time=began,
    )


def _note_exception(span: Span, error: BaseException) -> None:
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    span.set_attribute("error.type", module + kind.__qualname__)
    span.set_status(StatusCode.ERROR, text_of(error))
    span.record_exception(error)


def _note_report(span: Span, report: "Report") -> None:
    span.set_attribute("error.type", report.error_class or report.code or "_OTHER")
    span.set_status(StatusCode.ERROR, report.message)
