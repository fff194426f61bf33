"""What follows a step's error: another attempt at that step, `StepFailed`, or a dead letter."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import msgspec
from django.db import Error as DatabaseError
from msgspec import structs

from fractor_django.core.errors.classification import causes
from fractor_django.core.exceptions import JobTimeout
from fractor_django.core.policies.retry import Retry
from fractor_django.core.result import WorkResult
from fractor_django.core.steps import EventTimeout, StepFailed, StepState
from fractor_django.core.text import printable
from fractor_django.engine.retry_decision import decide_retry
from fractor_django.middleware.tracing.active import failure_logger
from fractor_django.store.states.outcomes import Failed, Report
from fractor_django.store.steps import records
from fractor_django.store.steps.records import Record

from .journal import Ending, Journal, Key

_NO_RETRY = Retry(attempts=1)
_decode_report = msgspec.json.Decoder(Report).decode


def fail_step(
    journal: Journal,
    key: Key,
    before: Record | None,
    retry: Retry | None,
    result: WorkResult[Any],
    took: float,
) -> NoReturn:
    """Record a failed attempt at a step. Then suspend the job for the next, or raise."""
    ctx, claim = journal.ctx, journal.claim
    # These are not the step's doing, and cost it no attempt.
    if isinstance(result.error, JobTimeout) or ctx.is_snoozed_by(result):
        journal.stop(Ending(None, result))
    ctx.snoozer.forget()
    attempt = (before.failed_attempts if before else 0) + 1
    own = replace(ctx.spec, retry=retry or ctx.spec.retry, fallback=None, tolerate=None)
    failed = decide_retry(own, claim._replace(failed_attempts=attempt - 1), result)
    failed = structs.replace(failed, decision=f"Step {key[1]!r}: {failed.decision}")
    state = StepState.FAILED if failed.wait is None else StepState.RETRYING
    record = (before or journal.new_record(key, state))._replace(
        state=state, failed_attempts=attempt, error_json=encode_report(failed.report)
    )
    with journal.guarded():
        journal.save(record, before, took)
    if failed.wait is not None:
        journal.stop(Ending(structs.replace(failed, step_attempt=attempt), result))
    failure_logger().warning(
        "%s #%d: %s [%s]", claim.name, claim.id, printable(failed.report.message), failed.decision
    )
    cause = result.error if isinstance(result.error, BaseException) else None
    raise step_failed(journal, record) from cause


def encode_report(report: Report) -> str:
    return msgspec.json.encode(report).decode()


def step_failed(journal: Journal, record: Record) -> StepFailed:
    """The exception for a recorded failure, which is alike on every pass."""
    result = _decode_report(journal.text_of(record, "error_json")).as_result()
    result.attempt = record.failed_attempts
    error = StepFailed(record.name, result)
    journal.failures[error] = record
    return error


def ending_for(journal: Journal, result: WorkResult[Any]) -> Ending | None:
    """How an attempt ends whose job has let a recorded failure or timeout through, if it has."""
    ctx, error = journal.ctx, result.error
    if not isinstance(error, BaseException):
        return None
    record = next((journal.failures[e] for e in causes(error) if e in journal.failures), None)
    if record:
        # If this is lost, the replay ends in the same failure, and the next one goes on.
        with suppress(DatabaseError):
            records.mark_fatal(journal.db, journal.claim, record.position)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # The job's retry would only meet the same record again.
    final = replace(ctx.spec, retry=_NO_RETRY)
    if isinstance(error, EventTimeout):
        failed = decide_retry(final, ctx.claim, result)
        return Ending(_because(failed, "The job did not catch its wait's timeout."), result)
    if not (record and isinstance(error, StepFailed)):
        return None
    failed = _because(
        decide_retry(final, ctx.claim, error.result),
        f"Step {record.name!r} has failed for good, and a replay tries it afresh.",
    )
    text = record.error_json or records.read_large(
        journal.db, ctx.item_id, record.position, "error_json"
    )
    # On the pass in which the step failed, hooks and tracers get its exception with its frames.
    shown = error.result
    shown.error, shown.raised = error.__cause__ or error, True
    report, attempt = _decode_report(text), record.failed_attempts
    return Ending(structs.replace(failed, report=report, step_attempt=attempt), shown)


def _because(failed: Failed, why: str) -> Failed:
    return structs.replace(failed, decision=why + " A fallback stands in." * failed.falls_back)
