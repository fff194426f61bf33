"""Calls the user's code for one slot: its workers, its jobs' methods and their hooks."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
from .spool import store_values

logger = logging.getLogger("fractor_django.job")

#: A function and its one argument.
Call = tuple[Callable[[Any], Any], Any]
#: The code of a result that cannot be stored: a bug in the job, and no fault of its input.
UNSTORABLE = "unstorable_result"
_STORED = object()
_PRIORITIES = tuple(Priority)


class Caller:
    """`set_clock` stops and restarts the timeout around what is not the attempt."""

    def __init__(self, set_clock: Callable[[bool], None]) -> None:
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
        function, argument = call
        if routine.job:
            if routine.wrapped:
                function = partial(self._around, ctx, function)
            value = self._attempts.run(function, argument, partial(_collect, ctx))
        else:
            value = self._attempts.run(function, argument)
        if isinstance(value, WorkResult):
            if isinstance(argument, Work) and value.work is None:
                value.work = argument
            return value
        try:
            if routine.job and routine.signature.yields and value is not _STORED:
                value = _collect(ctx, value or ())
                return "null" if value is _STORED else value
            if value is _STORED or ctx.claim.kind == "hook":
                return "null"
            return routine.output_codec.encode(value, routine.result_label)
        except PayloadError as error:
            return _unstorable(error)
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
            self._attempts.resolve(worker.close())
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
        return instance

    def _around(self, ctx: JobContext, function: Callable[[Any], Any], argument: Any) -> Any:
        around = ctx.arguments.around_job
        with (contextmanager(around) if inspect.isgeneratorfunction(around) else around)(ctx):
            value = self._attempts.run(function, argument, partial(_collect, ctx))
            if isinstance(value, WorkResult) and value.raised:
                assert isinstance(value.error, BaseException)
                raise value.error
            return value


def _collect(ctx: JobContext, values: Iterable[Any]) -> Any:
    routine = ctx.routine
    if not routine.signature.yields:
        return list(values)
    encode, what = routine.output_codec.encode, f"A value that {routine.label} yielded"

    def encoded(value: Any) -> str:
        try:
            return encode(value, what)
        except PayloadError as error:
            refused.append(error)
            raise

    refused: list[PayloadError] = []
    try:
        store_values(ctx.claim, map(encoded, values))
    except PayloadError:
        # One that the generator raised is its own error.
        if not refused:
            raise
        return _unstorable(refused[0])
    return _STORED


def _unstorable(error: PayloadError) -> WorkResult[Any]:
    result = raised(error)
    result.error_code = UNSTORABLE
    return result
