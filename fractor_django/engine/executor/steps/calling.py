"""`ctx.step` and `ctx.astep`: calls a function once, and records what it gives."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from inspect import iscoroutinefunction, unwrap
from time import monotonic
from types import CoroutineType
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.db import DatabaseError, InterfaceError, OperationalError, transaction

from fractor_django.core.attempts.runner import raised
from fractor_django.core.context import call_from_async
from fractor_django.core.exceptions import PayloadError
from fractor_django.core.loggers import job_logger
from fractor_django.core.policies.retry import Retry
from fractor_django.core.result import WorkResult
from fractor_django.core.serialization.codec import Codec
from fractor_django.core.steps import StepState
from fractor_django.django_process.connections import SessionWatch
from fractor_django.engine.executor.atomic import AtomicAttempt, lost_a_conflict
from fractor_django.middleware.tracing.active import tracers
from fractor_django.middleware.tracing.tracer import StepTrace, shielded
from fractor_django.store.items.attempts import Superseded
from fractor_django.store.states.outcomes import UNSTORABLE
from fractor_django.store.steps.records import Record

from .failures import fail_step, step_failed
from .journal import Ending, Journal, Key, RunningStep, running_step
from .results import may_query


class StepCall(NamedTuple):
    """A step that has no result yet, with all that its attempt needs."""

    journal: Journal
    key: Key
    before: Record | None
    codec: Codec
    retry: Retry | None


def step(
    journal: Journal,
    key: Key,
    function: Callable[[], Any],
    codec: Codec,
    retry: Retry | None,
    atomic: bool,
) -> Any:
    record = journal.find("step", key)
    if record and (record[5] == "succeeded" or record[5] == "failed"):
        return _recorded(journal, key, record, codec)
    journal.begin(is_new=record is None)
    call = StepCall(journal, key, record, codec, retry)
    run = _run_atomically if atomic else _run
    if not tracers():
        return journal.decode(codec.decode, run(call, function), key)
    with _traced(call):
        return journal.decode(codec.decode, run(call, function), key)


async def astep(
    journal: Journal,
    key: Key,
    function: "partial[Any]",
    codec: Codec,
    retry: Retry | None,
    atomic: bool,
) -> Any:
    record = journal.peek(key)
    if record and record.state == "succeeded" and record.value_json and not may_query(codec):
        return _recorded(journal, key, record, codec)
    if atomic and iscoroutinefunction(unwrap(function.func)):
        raise TypeError(
            "An atomic step cannot be `async def`, as Django's transactions are synchronous. "
            "Give ctx.astep a plain `def`."
        )
    if atomic:
        return await sync_to_async(step)(journal, key, function, codec, retry, atomic)
    record = await sync_to_async(_find_or_begin)(journal, key)
    if record and record.state in ("succeeded", "failed"):
        return await sync_to_async(_recorded)(journal, key, record, codec)
    call = StepCall(journal, key, record, codec, retry)
    with _traced(call):
        began, token = monotonic(), _enter(call)
        try:
            value = await call_from_async(function)
        except Exception as error:
            value = raised(error)
        finally:
            running_step.reset(token)
        took = monotonic() - began
        return await sync_to_async(
            lambda: journal.decode(codec.decode, _record(call, value, took), key)
        )()


def _find_or_begin(journal: Journal, key: Key) -> Record | None:
    record = journal.find("step", key)
    if not (record and record.state in ("succeeded", "failed")):
        journal.begin(is_new=record is None)
    return record


def _recorded(journal: Journal, key: Key, record: Record, codec: Codec) -> Any:
    if record.state == "failed":
        raise step_failed(journal, record)
    text = record.value_json or journal.text_of(record, "value_json")
    return journal.decode(codec.decode, text, key)


def _enter(call: StepCall) -> Any:
    counts = (call.before.failed_attempts, call.before.revision) if call.before else ()
    return running_step.set(RunningStep(call.journal, call.key, *counts))


def _call(call: StepCall, function: Callable[[], Any]) -> Any:
    """The function's value, or a `WorkResult` if it has failed."""
    token = _enter(call)
    try:
        value = function()
    except Exception as error:
        return raised(error)
    finally:
        running_step.reset(token)
    if type(value) is CoroutineType:
        value.close()
        raise TypeError(
            f"The function of step {call.key[1]!r} is async. Call it from an async job with "
            "`await ctx.astep(...)`. An atomic step takes only a plain `def`."
        )
    return value


def _run(call: StepCall, function: Callable[[], Any]) -> str:
    """Return the JSON of the result, once that is committed."""
    began, connection = monotonic(), call.journal.db.connection
    if connection.in_atomic_block:
        # Only a test's transaction can be open here, and a failed query must not break it.
        with transaction.atomic(connection.alias):
            value = _call(call, function)
            if isinstance(value, WorkResult) and isinstance(value.error, DatabaseError):
                connection.set_rollback(True)
    else:
        value = _call(call, function)
    return _record(call, value, monotonic() - began)


def _record(call: StepCall, value: Any, took: float) -> str:
    journal, key, before, _, retry = call
    if isinstance(value, WorkResult):
        if value.failure:
            fail_step(journal, key, before, retry, value, took)
        value = value.result
    text = _encoded(call, value)
    if before is None:
        journal.add_success(key, text, took)
    else:
        with journal.guarded():
            journal.save(before._replace(state=StepState.SUCCEEDED, value_json=text), before)
    return text


def _run_atomically(call: StepCall, function: Callable[[], Any]) -> str:
    journal, key, before, _, retry = call
    began, db = monotonic(), journal.db
    with journal.guarded():
        journal.confirm()
        attempt = AtomicAttempt()
    with attempt, closing(SessionWatch(db.connection)) as watch:
        value = _call(call, function)
        if not (isinstance(value, WorkResult) and value.failure):
            text = _encoded(call, value.result if isinstance(value, WorkResult) else value)
            record = before or journal.new_record(key, StepState.SUCCEEDED)
            record = record._replace(state=StepState.SUCCEEDED, value_json=text)
            try:
                with attempt.as_engine(watch.has_settings):
                    journal.save(record, before, monotonic() - began)
                callbacks = attempt.take_callbacks()
                attempt.commit()
            except Exception as error:
                if lost_a_conflict(error):
                    journal.stop(Ending(journal.ctx.snoozer.for_conflict(journal.claim, error)))
                # The commit may have happened, and only the records can tell.
                if isinstance(error, Superseded | OperationalError | InterfaceError):
                    journal.stop_for(error)
                value = raised(error)
            else:
                _run_callbacks(call, callbacks)
                return text
    fail_step(journal, key, before, retry, value, monotonic() - began)


def _run_callbacks(call: StepCall, callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        if isinstance(result := _call(call, callback), WorkResult) and result.raised:
            assert isinstance(result.error, BaseException)
            job_logger.error(
                "Step %r has succeeded, but a commit callback failed.",
                call.key[1],
                exc_info=result.error,
            )


def _encoded(call: StepCall, value: Any) -> str:
    """A result that cannot be stored is a bug in the job. It is no failure that it may handle."""
    try:
        return call.codec.encode(value, f"The result of step {call.key[1]!r}")
    except PayloadError as error:
        if call.codec.annotation is Any:
            error.args = (f"{error} Annotate the function's result, or pass returns=.",)
        result = raised(error)
        result.error_code = UNSTORABLE
        call.journal.stop(Ending(None, result, own_work=False))


@contextmanager
def _traced(call: StepCall) -> Iterator[None]:
    journal, (_, name, number), before = call[:3]
    trace = StepTrace(name, number, attempt=(before.failed_attempts if before else 0) + 1)
    with ExitStack() as stack:
        for _, tracer in tracers():
            stack.enter_context(shielded(tracer.trace_step(trace)))
        try:
            yield
        except BaseException as error:
            failure = journal.ending.failure if journal.ending else None
            own = failure.error if failure else error.__cause__
            trace.error = own if isinstance(own, BaseException) else error
            raise
