"""Sentry's spans. The SDK streams them from version 3; version 2 has transactions by default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from .tracer import Attributes, Headers, tolerating_errors

# Untyped, as no one version of the SDK has both interfaces.
_sdk: Any = import_module("sentry_sdk")
_ORIGIN = "auto.queue.fractor"


def continue_trace(headers: Headers) -> None:
    """Have the isolation scope go on with the trace of `headers`, or else begin one."""
    scopes = _sdk.get_isolation_scope(), _sdk.get_current_scope()
    scopes[1].span = None
    with tolerating_errors():
        for scope in scopes:
            scope.set_new_propagation_context()
        if _streams():
            _sdk.traces.continue_trace(headers)
        else:
            for scope in scopes:
                scope.generate_propagation_context(headers)


@contextmanager
def process_span(
    name: str, headers: Headers, attributes: Attributes, has_failed: Callable[[], bool]
) -> Iterator[None]:
    """The root span of an attempt, where tracing is on."""
    if not _sdk.tracing_utils.has_tracing_enabled(_sdk.get_client().options):
        yield
    elif _streams():
        attributes = (
            attributes | _identity("queue.process") | {"sentry.segment.name.source": "task"}
        )
        with _sdk.traces.start_span(name=name, attributes=attributes, parent_span=None) as span:
            yield
            span.status = "error" if has_failed() else "ok"
    else:
        root = _sdk.continue_trace(headers, "queue.process", name, "task", _ORIGIN)
        with _sdk.start_transaction(root) as span:
            _set_data(span, attributes)
            yield
            span.set_status("internal_error" if has_failed() else "ok")


@contextmanager
def inner_span(
    operation: str,
    name: str,
    attributes: Callable[[], Attributes],
    has_failed: Callable[[], bool] = bool,
) -> Iterator[None]:
    """A span for an enqueue or a step, if that is part of a span."""
    if _streams():
        if _sdk.traces.get_current_span() is None:
            yield
            return
        with _sdk.traces.start_span(name=name, attributes=_identity(operation)) as span:
            yield
            span.set_attributes(attributes())
            if has_failed():
                span.status = "error"
    elif _sdk.get_current_span() is None:
        yield
    else:
        with _sdk.start_span(op=operation, name=name, origin=_ORIGIN) as span:
            yield
            _set_data(span, attributes())
            if has_failed():
                span.set_status("internal_error")


def _streams() -> bool:
    if not hasattr(_sdk, "start_transaction"):
        return True
    opted_in = getattr(_sdk.tracing_utils, "has_span_streaming_enabled", None)
    return bool(opted_in and opted_in(_sdk.get_client().options))


def _identity(operation: str) -> Attributes:
    return {"sentry.op": operation, "sentry.origin": _ORIGIN}


def _set_data(span: Any, attributes: Attributes) -> None:
    for key, value in attributes.items():
        span.set_data(key, value)
