"""Runs one attempt, for both supervisors."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing
from contextvars import copy_context
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol

from .result import WorkResult

_UNFINISHED = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})


class Sink(Protocol):
    """Takes what a generator yields."""

    def append(self, value: Any, /) -> None: ...


class Attempts:
    """Calls users' functions for one slot, which keeps one event loop for its async ones."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner()

    def run(self, function: Callable[[Any], Any], argument: Any, sink: Sink | None = None) -> Any:
        """Return the function's value, or a `WorkResult` if and only if the attempt failed.

        A generator's value is `sink`, or else a new list, with what it yielded.
        """
        try:
            value = function(argument)
            if type(value) in _UNFINISHED:
                value = self._finish(value, [] if sink is None else sink)
        except BaseException as error:
            return raised(error)
        if isinstance(value, WorkResult) and value.error is None:
            return value.result
        return value

    def resolve(self, value: Any) -> Any:
        """Await `value` if it needs that."""
        if not isawaitable(value):
            return value
        return self._runner.run(_awaited(value), context=copy_context())

    def close(self) -> None:
        self._runner.close()

    def _finish(self, value: Any, sink: Sink) -> Any:
        value = self.resolve(value)
        if isinstance(value, AsyncGeneratorType):
            self.resolve(_drain(value, sink))
        elif isinstance(value, GeneratorType):
            with closing(value):
                for each in value:
                    sink.append(each)
        else:
            return value
        return sink


def raised(error: BaseException) -> WorkResult[Any]:
    """The result of an attempt that ended in `error`."""
    if isinstance(error, SystemExit):
        result: WorkResult[Any] = WorkResult(error=error, error_category="system")
        result.error_message = f"The job called sys.exit({error.code!r})."
    else:
        result = WorkResult(error=error)
    result.raised = True
    return result


async def _drain(values: AsyncGenerator[Any, Any], sink: Sink) -> None:
    """In one task, so that context variables and `asyncio.timeout` last across a `yield`."""
    async with aclosing(values):
        async for value in values:
            sink.append(value)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
