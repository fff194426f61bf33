"""The invoker, which calls the user's code inside `around_job` and encodes its result."""

import inspect
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import Any

from fractor_django.core.attempts.runner import Attempts, raised
from fractor_django.core.exceptions import PayloadError
from fractor_django.core.loggers import job_logger
from fractor_django.core.result import WorkResult
from fractor_django.core.work import Work
from fractor_django.pool.isolation.slot import Isolation, WorkerState
from fractor_django.store.states.outcomes import UNSTORABLE, Succeeded
from fractor_django.workflow.job_spec import JobSpec

from .calls import PREPARE, Call
from .context import JobContext
from .output_buffer import OutputBuffer

_NO_RESULT = Succeeded("null")


class Invoker:
    """The caller of one worker, or of one job's method, in one slot."""

    def __init__(self, isolation: Isolation, spec: JobSpec) -> None:
        self.state: WorkerState = isolation.new_state()
        self.prepare = PREPARE[spec.calls]
        self._hooks: Attempts = isolation.new_state().attempts

    def call(self, ctx: JobContext, call: Call) -> Succeeded | WorkResult[Any]:
        """Return the success, or the `WorkResult` of a failure."""
        spec = ctx.spec
        if spec.job and spec.signature.yields:
            return self._call_yielding(ctx, call)
        return self.encoded(spec, self.attempt(ctx, call), call.argument)

    def encoded(self, spec: JobSpec, value: Any, argument: Any) -> Succeeded | WorkResult[Any]:
        """The outcome of a call that was given `argument`, and has given `value`."""
        if isinstance(value, WorkResult):
            return _of_work(value, argument)
        if not spec.stores_result:
            return _NO_RESULT
        try:
            return Succeeded(spec.output_codec.encode(value, spec.result_label))
        except PayloadError as error:
            return _unstorable(raised(error))
        except Exception as error:
            return raised(error)

    def on_error(self, ctx: JobContext, result: WorkResult[Any]) -> None:
        if ctx.spec.wrapped:
            try:
                self._hooks.call(partial(ctx.arguments.on_error, ctx), result)
            except Exception:
                job_logger.exception("The on_error of %s raised.", ctx.spec.label)

    def _call_yielding(self, ctx: JobContext, call: Call) -> Succeeded | WorkResult[Any]:
        spec = ctx.spec
        encode = partial(spec.output_codec.encode, what=f"A value that {spec.label} yielded")
        with OutputBuffer(ctx.claim, encode) as buffer:
            value = self.attempt(ctx, call, buffer)
            if isinstance(value, WorkResult):
                _of_work(value, call.argument)
            else:
                # A fallback may have returned a list instead, or nothing.
                value = self._hooks.run(lambda values: buffer.store(values or ()), value)
        if isinstance(value, WorkResult):
            return _unstorable(value) if value.error is buffer.refusal else value
        return _NO_RESULT

    def attempt(self, ctx: JobContext, call: Call, buffer: OutputBuffer | None = None) -> Any:
        if ctx.spec.wrapped:
            return self._hooks.run(partial(self._around, ctx, call.function, buffer), call.argument)
        return self.state.attempts.run(call.function, call.argument, buffer)

    def _around(
        self,
        ctx: JobContext,
        function: Callable[[Any], Any],
        buffer: OutputBuffer | None,
        argument: Any,
    ) -> Any:
        around = ctx.arguments.around_job
        with (contextmanager(around) if inspect.isgeneratorfunction(around) else around)(ctx):
            value = self.state.attempts.run(function, argument, buffer)
            if isinstance(value, WorkResult) and value.raised:
                assert isinstance(value.error, BaseException)
                raise value.error
            return value


def _of_work(failure: WorkResult[Any], argument: Any) -> WorkResult[Any]:
    if isinstance(argument, Work) and failure.work is None:
        failure.work = argument
    return failure


def _unstorable(result: WorkResult[Any]) -> WorkResult[Any]:
    result.error_code = UNSTORABLE
    return result
