"""Turns the error of an attempt into its outcome, and logs it."""

import logging
from contextlib import suppress
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import Error

from fractor_django.core.attempts.runner import raised
from fractor_django.core.exceptions import UnknownField
from fractor_django.core.loggers import job_logger
from fractor_django.core.result import WorkResult
from fractor_django.core.text import printable
from fractor_django.engine.retry_decision import decide_retry, describe, is_split, split
from fractor_django.middleware.tracing.active import failure_logger
from fractor_django.store.backends.connect import database
from fractor_django.store.items.attempts import Superseded
from fractor_django.store.schedules.firing import START_SLOT, note_error
from fractor_django.store.states.outcomes import AFTER_COMMIT, Failed, Outcome, Released

from .context import JobContext
from .snoozing import Snoozer
from .stray_holds import warn_of_stray_hold


class FailureHandler:
    """One slot's handler of errors. Its `snoozer` picks out those that cost no attempt."""

    def __init__(self, snoozer: Snoozer) -> None:
        self.snoozer = snoozer
        #: The result of the last failed attempt.
        self.last: WorkResult[Any] | None = None

    def handle(
        self,
        ctx: JobContext,
        result: WorkResult[Any],
        own_work: bool,
        began: bool = True,
        decided: Failed | None = None,
    ) -> Outcome:
        """`own_work` is true for an error of the job itself, and `began` once that was called.

        A step's error comes `decided`, by the step's own attempts.
        """
        if isinstance(result.error, Superseded):
            return Released(started=True)
        ctx.failure = result
        if not decided and (snoozed := self.snoozer.snooze(ctx.claim, result, began)):
            if snoozed.hold:
                warn_of_stray_hold(ctx, snoozed.hold)
            return snoozed
        result.attempt, self.last = (decided and decided.step_attempt) or ctx.attempt, result
        if decided:
            failed = decided
        elif isinstance(result.error, UnknownField):
            result.error_code = "unknown_field"
            failed = Failed(describe(result), "Deploy code that takes it, then replay it.")
        else:
            failed = decide_retry(ctx.spec, ctx.claim, result, own_work=own_work)
        if ctx.is_shared and is_split(ctx.spec, failed, result):
            self.last = None
            return split(ctx.claims, failed)
        if isinstance(result.error, ObjectDoesNotExist) and (not began or ctx.name == START_SLOT):
            _tell_schedule(ctx, failed)
        expected = failed.tolerated or not result.raised
        failure_logger().log(
            logging.INFO if expected else logging.ERROR if failed.wait is None else logging.WARNING,
            "%s #%d failed: %s [%s]",
            *(ctx.claim.name, ctx.claim.id, printable(failed.report.message), failed.decision),
            exc_info=None if expected or isinstance(result.error, str) else result.error,
        )
        return failed

    def after_commit(self, ctx: JobContext, error: BaseException, culprit: str) -> Failed:
        """The outcome that stores an error beside the success of an atomic job."""
        result = raised(error)
        self.last = self.last or result
        job_logger.exception(
            "%s #%d has succeeded, but %s failed: %s",
            *(ctx.claim.name, ctx.claim.id, culprit, printable(result.error_message or "")),
        )
        return Failed(describe(result), AFTER_COMMIT)


def _tell_schedule(ctx: JobContext, failed: Failed) -> None:
    """A supervisor fires a schedule without loading its input, so it cannot see a deleted row."""
    error = f"Its input could not be loaded. {failed.report.message}"
    # The dead letter says the same, and must be recorded whatever becomes of this.
    with suppress(Error):
        note_error(database(), ctx.claim.id, ctx.claim.run_id, error)
