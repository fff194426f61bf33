"""The executor, which runs one attempt at a claimed item in a child process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from functools import lru_cache, partial
from typing import Any

from django.db import InterfaceError, OperationalError

from fractor_django import signals
from fractor_django.core.attempts.runner import raised
from fractor_django.core.context import active_context
from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.result import WorkResult
from fractor_django.django_process.isolation import DjangoIsolation
from fractor_django.engine.retry_decision import decide_retry
from fractor_django.middleware.chain import chain
from fractor_django.models import WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.limits.keys import needs_keys
from fractor_django.store.reads.shared import Reads
from fractor_django.store.reads.views import RunView, StoredRun
from fractor_django.store.states.outcomes import (
    UNSTORABLE,
    Claim,
    Failed,
    Outcome,
    Released,
    Succeeded,
)
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.kinds import for_kind

from .atomic import AtomicAttempt, lost_a_conflict
from .batch_context import batch_context
from .batch_invoker import BatchInvoker
from .calls import Call
from .context import JobContext
from .failing import FailureHandler
from .invoker import Invoker
from .local_breaker import LocalBreaker
from .snoozing import Snoozer
from .steps.failures import ending_for
from .steps.journal import Ending
from .wrapping import Attempt, MiddlewareRunner

_NOTHING_YET = ("", "", None, None)


class Executor:
    """The runner of one slot's attempts: it takes a claim and returns an outcome.

    `off_the_clock` pauses the timeout while a worker is built or a transaction is opened. Without
    it, as in a test's own process, no timeout is enforced. Unless `patient` is set, an item that
    would wait for the database, a migration or a deploy fails instead.
    """

    def __init__(
        self,
        isolation: DjangoIsolation | None = None,
        off_the_clock: Callable[[], AbstractContextManager[object]] | None = None,
        patient: bool = True,
    ) -> None:
        #: The database reads that the claims of one chunk share.
        self.reads = Reads()
        self._isolation = isolation or DjangoIsolation(Context())
        self._deadline, self._connections = self._isolation.deadline, self._isolation.connections
        self._timed, self._off_the_clock = bool(off_the_clock), off_the_clock or nullcontext
        self._snoozer = Snoozer(patient)
        self.failures = FailureHandler(self._snoozer)
        self._middleware = MiddlewareRunner(self._connections, self.failures)
        self._breaker = LocalBreaker()
        self._invokers: dict[object, Invoker] = {}
        self._stored_run = lru_cache(maxsize=8)(lambda run_id: StoredRun.load(run_id, self.reads))
        self._views: dict[tuple[int, str], RunView] = {}
        # These two are looked up once for a chunk, whose claims are all of one name and kind.
        self._last: tuple[str, str, Any, Any] = _NOTHING_YET
        self._layers = chain()

    def execute(self, claim: Claim, others: Sequence[Claim] = ()) -> Outcome:
        """`others` are the other claims of the batch that `claim` leads."""
        name, kind, spec, invoker = self._last
        if claim.name != name or claim.kind != kind:
            if (declared := registry.specs.get(claim.name)) is None:
                # The code on disk has changed since the supervisor started.
                error = DefinitionError(f"This process has no code named {claim.name!r}.")
                return decide_retry(None, claim, WorkResult(error=error, error_code="unknown_job"))
            spec = for_kind(declared, claim.kind)
            invoker = self._invoker_for(spec)
            self._last = claim.name, claim.kind, spec, invoker
        if claim.limits_json and self._breaker.is_open(claim):
            return Released()
        worker = spec.worker
        ctx = JobContext(claim, spec, None, self.reads)
        attempt: Attempt = self._execute
        try:
            if claim.run_id:
                ctx = JobContext(claim, spec, self._view(claim.run_id, spec), self.reads)
            if spec.batch:
                ctx = batch_context(ctx, others)
                invoker = BatchInvoker(invoker, self.failures, ctx)
            if worker and invoker.state.worker is None:
                with self._off_the_clock():
                    self._isolation.build(invoker.state, lambda: _construct(worker, ctx))
        except BaseException as error:
            self._deadline.start(None)
            attempt = partial(self._fail_early, error)
        if self._layers or claim.captured_json or (claim.run_id and ctx.captured_json):
            attempt = partial(self._middleware.run, self._layers, attempt)
        try:
            outcome = self._isolation.run(invoker.state, attempt, invoker, ctx)
        except Exception as error:
            # A hook or an async job's thread has left a transaction open.
            outcome = decide_retry(spec, claim, raised(error), own_work=False)
        if claim.limits_json:
            self._breaker.note(claim, outcome)
        return ctx.final(outcome) if spec.batch else outcome

    def end_batch(self) -> None:
        """Forget what was read for the claims of one batch."""
        self._views.clear()
        self.reads, self._last, self._layers = Reads(), _NOTHING_YET, chain()

    def close(self) -> None:
        self._isolation.close()

    def _invoker_for(self, spec: JobSpec) -> Invoker:
        """All the jobs of one worker share its invoker, and so its instance."""
        key = spec.worker or spec
        if key not in self._invokers:
            self._invokers[key] = Invoker(self._isolation, spec)
        return self._invokers[key]

    def _execute(self, invoker: Invoker, ctx: JobContext) -> Outcome:
        claim, spec = ctx.claim, ctx.spec
        active_context.set(ctx)
        ctx.snoozer = self._snoozer
        try:
            if self._timed and (spec.timeout is not None or self._deadline.at is not None):
                self._deadline.start(spec.timeout)
                call = self._deadline.call(self._prepare, invoker, ctx)
            else:
                call = self._prepare(invoker, ctx)
        except BaseException as error:
            return self._fail_early(error, invoker, ctx)
        if not isinstance(call, Call):
            return call
        if signals.item_started.receivers:
            facts = {"name": claim.name, "run_id": claim.run_id, "attempt": ctx.attempt}
            for each in ctx.claims:
                signals.item_started.send_robust(WorkItem, item_id=each.id, **facts)
        outcome = self._call(invoker, ctx, call)
        if ctx.journal is not None:
            ctx.journal.close(has_returned=isinstance(outcome, Succeeded))
            if ctx.journal.ending:
                return self._ended(invoker, ctx, ctx.journal.ending)
        if not isinstance(outcome, WorkResult):
            return outcome
        return self._failed(invoker, ctx, outcome, own_work=outcome.error_code != UNSTORABLE)

    def _prepare(self, invoker: Invoker, ctx: JobContext) -> Call | Outcome:
        """Return what to call, or the outcome of an item that calls none of its own work."""
        claim, spec = ctx.claim, ctx.spec
        if claim.run_id:
            if spec.job:
                ctx.check_shape()
            ctx.check_stored()
        if (spec.limits or spec.fair_by) and needs_keys(spec, claim):
            return ctx.keyed()
        return invoker.prepare(ctx, invoker.state.worker)

    def _call(self, invoker: Invoker, ctx: JobContext, call: Call) -> Outcome | WorkResult[Any]:
        if ctx.spec.atomic:
            return self._call_atomically(invoker, ctx, call)
        if self._connections.watched:
            # The job may wait on something else for long, and need no connection.
            self._connections.release_pooled()
        outcome = invoker.call(ctx, call)
        return self._ended_transactions(outcome) if self._connections.watched else outcome

    def _call_atomically(
        self, invoker: Invoker, ctx: JobContext, call: Call
    ) -> Outcome | WorkResult[Any]:
        try:
            with self._off_the_clock():
                transaction = AtomicAttempt()
        except (OperationalError, InterfaceError) as error:
            return self._snoozer.for_database(ctx.claim, error)
        if self._timed:
            self._deadline.start(ctx.spec.timeout)
        try:
            with transaction:
                connection = database().connection
                outcome = self._ended_transactions(invoker.call(ctx, call), connection)
                if isinstance(outcome, WorkResult):
                    return outcome
                transaction.mark(ctx.to_commit(outcome), self._connections.has_settings(connection))
                # In a middleware's transaction, the callbacks have to wait for that one's commit.
                nested = self._middleware.holds_transaction()
                callbacks = [] if nested else transaction.take_callbacks()
                transaction.commit()
        except Exception as error:
            if lost_a_conflict(error):
                return self._snoozer.for_conflict(ctx.claim, error)
            return raised(error)
        outcome = self._ended_transactions(outcome)
        if isinstance(outcome, WorkResult):
            return outcome
        return self._run_callbacks(ctx, callbacks) or outcome

    def _ended_transactions(
        self, outcome: Succeeded | WorkResult[Any], but: Any = None
    ) -> Succeeded | WorkResult[Any]:
        try:
            self._connections.abandon_transactions(but)
        except Exception as error:
            return raised(error) if isinstance(outcome, Succeeded) else outcome
        return outcome

    def _run_callbacks(
        self, ctx: JobContext, callbacks: list[Callable[[], object]]
    ) -> Failed | None:
        """Run every commit callback. Return the first error, to record beside the success."""
        failed = None
        for callback in callbacks:
            try:
                self._deadline.call(callback)
            except BaseException as error:
                noted = self.failures.after_commit(ctx, error, "a commit callback")
                failed = failed or noted
        return failed

    def _fail_early(self, error: BaseException, invoker: Invoker, ctx: JobContext) -> Outcome:
        """The outcome of an error that came before the item's own work was called."""
        active_context.set(ctx)
        return self._failed(invoker, ctx, raised(error), own_work=False, began=False)

    def _failed(
        self,
        invoker: Invoker,
        ctx: JobContext,
        result: WorkResult[Any],
        own_work: bool,
        began: bool = True,
    ) -> Outcome:
        ending = ctx.journal and (ctx.journal.ending or ending_for(ctx.journal, result))
        return self._ended(invoker, ctx, ending or Ending(None, result, own_work, began))

    def _ended(self, invoker: Invoker, ctx: JobContext, ending: Ending) -> Outcome:
        outcome, result, own_work, began = ending
        if result is None:
            assert outcome is not None
            return outcome
        decided = outcome if isinstance(outcome, Failed) else None
        outcome = self.failures.handle(ctx, result, own_work, began, decided)
        if isinstance(outcome, Failed):
            invoker.on_error(ctx, result)
        return outcome

    def _view(self, run_id: int, spec: JobSpec) -> RunView:
        key = run_id, spec.label
        if key in self._views:
            self._views[key].forget()
        else:
            self._views[key] = RunView(self._stored_run(run_id), spec.job, self.reads)
        return self._views[key]


def _construct(worker: Callable[[], object], ctx: JobContext) -> object:
    active_context.set(ctx)
    return worker()
