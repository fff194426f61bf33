"""Runs one attempt, for both supervisors."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .result import WorkResult

_UNFINISHED = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})


class Attempts:
    """Calls users' functions for one slot, which keeps one event loop for its async ones."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner()

    def run(
        self,
        function: Callable[[Any], Any],
        argument: Any,
        collect: Callable[[Iterator[Any]], Any] = list,
    ) -> Any:
        """Return the function's value, or a `WorkResult` if and only if the attempt failed.

        What a generator yields goes to `collect`, whose answer is the value.
        """
        try:
            value = function(argument)
            if type(value) in _UNFINISHED:
                value = self._finish(value, collect)
        except BaseException as error:
            return raised(error)
        if isinstance(value, WorkResult) and value.error is None:
            return value.result
        return value

    def resolve(self, value: Any) -> Any:
        """Await `value` if it needs that."""
        if not isawaitable(value):
            return value
        return self._runner.run(_awaited(value), context=contextvars.copy_context())

    def close(self) -> None:
        self._runner.close()

    def _finish(self, value: Any, collect: Callable[[Iterator[Any]], Any]) -> Any:
        value = self.resolve(value)
        if isinstance(value, AsyncGeneratorType):
            value = self._iterate(value)
        return collect(value) if isinstance(value, GeneratorType) else value

    def _iterate(self, values: AsyncIterator[Any]) -> Iterator[Any]:
        end = object()
        while (value := self.resolve(anext(values, end))) is not end:
            yield value


def raised(error: BaseException) -> WorkResult[Any]:
    """The result of an attempt that ended in `error`."""
    if isinstance(error, SystemExit):
        result: WorkResult[Any] = WorkResult(error=error, error_category="system")
        result.error_message = f"The job called sys.exit({error.code!r})."
    else:
        result = WorkResult(error=error)
    result.raised = True
    return result


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
