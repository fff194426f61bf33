"""Calls the user's code for one slot: its workers, its jobs' methods and their hooks."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from fractor_django.core.attempt import Attempts, raised
from fractor_django.core.exceptions import DefinitionError, PayloadError
from fractor_django.core.result import WorkResult
from fractor_django.core.signature import worker_signature
from fractor_django.core.work import Priority, Work
from fractor_django.core.worker import Worker
from fractor_django.models import WorkflowRun

from .job_context import JobContext
from .spool import Spool

logger = logging.getLogger("fractor_django.job")

#: A function and its one argument.
Call = tuple[Callable[[Any], Any], Any]
#: The code of a result that cannot be stored: a bug in the job, and no fault of its input.
UNSTORABLE = "unstorable_result"
_PRIORITIES = tuple(Priority)


class Caller:
    """`set_clock` stops and restarts the timeout around what is not the attempt."""

    def __init__(self, set_clock: Callable[[bool], None]) -> None:
        #: The slot's context variables, with those that its workers' constructors have set.
        self.variables = copy_context()
        self._set_clock = set_clock
        self._attempts = Attempts()
        self._workers: dict[type, Worker[Any, Any]] = {}

    def prepare(self, ctx: JobContext) -> Call:
        claim, routine = ctx.claim, ctx.routine
        worker = routine.fallback if claim.kind == "fallback" else routine.worker
        if worker:
            instance = self._workers.get(worker) or self._construct(worker)
            work = object.__new__(worker_signature(worker).work_class)
            Work.__init__(work, ctx.work_input(), _PRIORITIES[claim.priority], routine.timeout)
            return instance.process, work
        if routine.method is None or claim.kind == "fallback":
            raise DefinitionError(f"{routine.label} has lost the fallback that it started with.")
        argument = WorkflowRun.objects.get(pk=claim.run_id or 0) if claim.kind == "hook" else ctx
        return partial(routine.method, ctx.arguments), argument

    def call(self, ctx: JobContext, call: Call) -> str | WorkResult[Any]:
        """Return the result's JSON, or the `WorkResult` of a failure."""
        routine = ctx.routine
        if routine.job and routine.signature.yields:
            return self._call_yielding(ctx, call)
        value = self._attempt(ctx, call)
        if isinstance(value, WorkResult):
            return value
        if ctx.claim.kind == "hook":
            return "null"
        try:
            return routine.output_codec.encode(value, routine.result_label)
        except PayloadError as error:
            return _unstorable(raised(error))
        except Exception as error:
            return raised(error)

    def on_error(self, ctx: JobContext, result: WorkResult[Any]) -> None:
        if ctx.routine.wrapped:
            try:
                self._attempts.resolve(ctx.arguments.on_error(ctx, result))
            except Exception:
                logger.exception("The on_error of %s raised.", ctx.routine.label)

    def close(self) -> None:
        for worker in self._workers.values():
            self.variables.run(lambda each: self._attempts.resolve(each.close()), worker)
        self._attempts.close()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self._set_clock(False)
        try:
            yield
        finally:
            self._set_clock(True)

    def _construct(self, worker: type[Worker[Any, Any]]) -> Worker[Any, Any]:
        with self.off_the_clock():
            instance = self._workers[worker] = worker()
        self.variables = copy_context()
        return instance

    def _call_yielding(self, ctx: JobContext, call: Call) -> str | WorkResult[Any]:
        routine = ctx.routine
        encode = partial(routine.output_codec.encode, what=f"A value that {routine.label} yielded")
        with Spool(ctx.claim, encode) as spool:
            value = self._attempt(ctx, call, spool)
            if not isinstance(value, WorkResult):
                # A fallback may have returned a list instead, or nothing.
                value = self._attempts.run(lambda values: spool.store(values or ()), value)
        if isinstance(value, WorkResult):
            return _unstorable(value) if value.error is spool.refusal else value
        return "null"

    def _attempt(self, ctx: JobContext, call: Call, spool: Spool | None = None) -> Any:
        function, argument = call
        if ctx.routine.wrapped:
            function = partial(self._around, ctx, function, spool)
        value = self._attempts.run(function, argument, spool)
        if isinstance(value, WorkResult) and isinstance(argument, Work) and value.work is None:
            value.work = argument
        return value

    def _around(
        self, ctx: JobContext, function: Callable[[Any], Any], spool: Spool | None, argument: Any
    ) -> Any:
        around = ctx.arguments.around_job
        with (contextmanager(around) if inspect.isgeneratorfunction(around) else around)(ctx):
            value = self._attempts.run(function, argument, spool)
            if isinstance(value, WorkResult) and value.raised:
                assert isinstance(value.error, BaseException)
                raise value.error
            return value


def _unstorable(result: WorkResult[Any]) -> WorkResult[Any]:
    result.error_code = UNSTORABLE
    return result
