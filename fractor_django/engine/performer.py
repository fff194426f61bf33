"""Turns a claim into one attempt, and that into an outcome. It runs in a child process."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from django.db import InterfaceError, OperationalError

from fractor_django import signals
from fractor_django.core.attempt import Attempts, raised
from fractor_django.core.errors import EXPECTED
from fractor_django.core.exceptions import DefinitionError, RetryLater
from fractor_django.core.result import WorkResult
from fractor_django.core.signature import worker_signature
from fractor_django.core.work import Work
from fractor_django.core.worker import Worker
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.attempts import Superseded
from fractor_django.store.limits import encode_limits
from fractor_django.store.outcomes import Claim, Keyed, Outcome, Postponed, Released, Spawned
from fractor_django.store.views import RunView, StoredRun
from fractor_django.workflow.arguments import arguments_of
from fractor_django.workflow.context import active_context
from fractor_django.workflow.routine import Routine
from fractor_django.workflow.workflow import stored_arguments

from .atomic import SharedTransaction
from .job_context import JobContext
from .planning import plan
from .spool import store_values
from .verdict import judge

logger = logging.getLogger("fractor_django.job")

Call = tuple[Callable[[Any], Any], Any]
# The database being away is not the item's fault.
_DATABASE_AWAY = Postponed(1)


class Performer:
    """One per slot. `set_clock` stops and restarts the timeout around what is not the attempt."""

    def __init__(self, set_clock: Callable[[bool], None] = lambda running: None) -> None:
        #: Whether an atomic job leaves its transaction open for the next, until `end_batch`.
        self.sharing = False
        self.transaction: SharedTransaction | None = None
        #: What the last failed attempt gave.
        self.last_failure: WorkResult[Any] | None = None
        self._set_clock = set_clock
        self._attempts = Attempts()
        self._workers: dict[type, Worker[Any, Any]] = {}
        self._stored_run = lru_cache(maxsize=8)(StoredRun.load)
        self._views: dict[tuple[int, str], RunView] = {}

    def perform(self, claim: Claim) -> Outcome:
        routine = registry.routines.get(claim.name)
        if routine is None:
            # The code on disk has changed since the supervisor started.
            error = DefinitionError(f"This process has no code named {claim.name!r}.")
            return judge(None, claim, WorkResult(error=error, error_code="unknown_job"))
        try:
            view = self._view(claim.run_id, routine) if claim.run_id else None
        except (OperationalError, InterfaceError):
            return _DATABASE_AWAY
        ctx = JobContext(claim, routine, view)
        token = active_context.set(ctx)
        try:
            return self._perform(ctx)
        finally:
            active_context.reset(token)

    def end_batch(self) -> None:
        """Commit what atomic jobs have shared. If this raises, none of their results stands."""
        self._views.clear()
        transaction, self.transaction = self.transaction, None
        if transaction:
            transaction.commit()

    def close(self) -> None:
        for worker in self._workers.values():
            self._attempts.resolve(worker.close())
        self._attempts.close()

    def _perform(self, ctx: JobContext) -> Outcome:
        claim, routine = ctx.claim, ctx.routine
        try:
            if claim.kind == "plan":
                return plan(ctx)
            if routine.limits and claim.limits_json is None:
                return Keyed(encode_limits(routine.limits, ctx.work_input()))
            if routine.child:
                return self._spawn(ctx)
            call = self._prepare(ctx)
        except (OperationalError, InterfaceError) as error:
            result = raised(error)
            return _DATABASE_AWAY if result.retriable else self._failed(ctx, result, False)
        except BaseException as error:
            return self._failed(ctx, raised(error), own_work=False)
        if signals.item_started.receivers:
            facts = {"item_id": claim.id, "name": claim.name, "run_id": claim.run_id}
            signals.item_started.send_robust(WorkItem, **facts, attempt=ctx.attempt)
        outcome = self._call_atomically(ctx, call) if routine.atomic else self._call(ctx, call)
        return self._failed(ctx, outcome, own_work=True) if type(outcome) is not str else outcome

    def _prepare(self, ctx: JobContext) -> Call:
        claim, routine = ctx.claim, ctx.routine
        worker = routine.fallback if claim.kind == "fallback" else routine.worker
        if worker:
            instance = self._workers.get(worker) or self._construct(worker)
            work = object.__new__(worker_signature(worker).work_class)
            Work.__init__(work, ctx.work_input())
            return instance.process, work
        if routine.method is None or claim.kind == "fallback":
            raise DefinitionError(f"{routine.label} has lost the fallback that it started with.")
        argument = WorkflowRun.objects.get(pk=claim.run_id or 0) if claim.kind == "hook" else ctx
        return partial(routine.method, ctx.arguments), argument

    def _call(self, ctx: JobContext, call: Call) -> Any:
        """Return the result's JSON, or the `WorkResult` of a failure."""
        routine = ctx.routine
        function, argument = call
        if routine.job:
            if registry.workflows[ctx.claim.name.rpartition(".")[0]].wraps_attempts:
                function = partial(self._wrapped, ctx, function)
            value = self._attempts.run(function, argument, partial(self._collect, ctx))
        else:
            value = self._attempts.run(function, argument)
        if isinstance(value, WorkResult):
            return value
        try:
            if routine.job and routine.signature.yields and value is not _STORED:
                value = self._collect(ctx, value or ())
            if value is _STORED or ctx.claim.kind == "hook":
                return "null"
            return routine.output_codec.encode(value, routine.result_label)
        except Exception as error:
            result = raised(error)
            # A result that cannot be stored is a bug in the job, and no fault of its input.
            result.error_code = result.error_code or "unstorable_result"
            return result

    def _collect(self, ctx: JobContext, values: Iterable[Any]) -> Any:
        routine = ctx.routine
        if not routine.signature.yields:
            return list(values)
        encode, what = routine.output_codec.encode, f"A value that {routine.label} yielded"
        store_values(ctx.claim, (encode(value, what) for value in values))
        return _STORED

    def _wrapped(self, ctx: JobContext, function: Callable[[Any], Any], argument: Any) -> Any:
        around = ctx.arguments.around_job
        with (contextmanager(around) if inspect.isgeneratorfunction(around) else around)(ctx):
            value = self._attempts.run(function, argument, partial(self._collect, ctx))
            if isinstance(value, WorkResult) and value.raised:
                assert isinstance(value.error, BaseException)
                raise value.error
            return value

    def _call_atomically(self, ctx: JobContext, call: Call) -> Any:
        try:
            if self.transaction is None:
                with self._off_the_clock(ctx.routine.timeout is not None):
                    self.transaction = SharedTransaction()
        except (OperationalError, InterfaceError):
            return raised(RetryLater(_DATABASE_AWAY.wait))
        transaction = self.transaction
        try:
            with transaction.savepoint():
                outcome = self._call(ctx, call)
                if type(outcome) is str:
                    transaction.check_sound()
                else:
                    transaction.undo_savepoint()
            if type(outcome) is str:
                transaction.results.append((ctx.claim, outcome))
        except Exception as error:
            outcome = raised(error)
        if not self.sharing:
            try:
                self.end_batch()
            except Exception as error:
                return raised(error) if type(outcome) is str else outcome
        return outcome

    def _spawn(self, ctx: JobContext) -> Spawned:
        child, routine = ctx.work_input(), ctx.routine
        if not isinstance(child, routine.child):
            if routine.input or ctx.node.each:
                raise TypeError(
                    f"{routine.label} runs {routine.child.__name__}, and was given a "
                    f"{type(child).__name__}. Use input=lambda ctx: {routine.child.__name__}(...)."
                )
            shared = vars(ctx.arguments).items()
            child = routine.child(**{k: v for k, v in shared if k in arguments_of(routine.child)})
        return Spawned(registry.name_of(type(child)), stored_arguments(child))

    def _failed(self, ctx: JobContext, result: WorkResult[Any], own_work: bool) -> Outcome:
        if isinstance(result.error, RetryLater):
            return Postponed(result.error.after)
        if isinstance(result.error, Superseded):
            return Released(started=True)
        routine = ctx.routine
        result.attempt = ctx.attempt
        self.last_failure = result
        own_work = own_work and result.error_code != "unstorable_result"
        failed = judge(routine, ctx.claim, result, own_work=own_work)
        expected = result.error_category in EXPECTED or not result.raised
        logger.log(
            logging.INFO if expected else logging.ERROR if failed.wait is None else logging.WARNING,
            "%s #%d failed: %s [%s]",
            *(ctx.claim.name, ctx.claim.id, failed.report.message, failed.verdict),
            exc_info=None if expected or isinstance(result.error, str) else result.error,
        )
        if routine.job and registry.workflows[ctx.claim.name.rpartition(".")[0]].wraps_attempts:
            try:
                self._attempts.resolve(ctx.arguments.on_error(ctx, result))
            except Exception:
                logger.exception("The on_error of %s raised.", routine.label)
        return failed

    def _construct(self, worker: type[Worker[Any, Any]]) -> Worker[Any, Any]:
        with self._off_the_clock():
            instance = self._workers[worker] = worker()
        return instance

    @contextmanager
    def _off_the_clock(self, needed: bool = True) -> Iterator[None]:
        if needed:
            self._set_clock(False)
        try:
            yield
        finally:
            if needed:
                self._set_clock(True)

    def _view(self, run_id: int, routine: Routine) -> RunView:
        key = run_id, routine.label
        if key not in self._views:
            self._views[key] = RunView(self._stored_run(run_id), routine.job)
        return self._views[key]


_STORED = object()
