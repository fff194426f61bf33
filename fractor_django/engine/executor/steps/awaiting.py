"""Finds the two misuses of async calls that would pass in silence: no `await`, and a race."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from functools import cached_property, partial, wraps
from inspect import getclosurevars, isfunction
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec

from asgiref.sync import markcoroutinefunction

from .journal import Journal

if TYPE_CHECKING:
    from .context import RecordingContext

P = ParamSpec("P")
Pending = Coroutine[Any, Any, Any]


class WatchedCall(Coroutine[Any, Any, Any]):
    """The coroutine of one async call of the context. Its journal knows it until it is used."""

    def __init__(self, journal: Journal, words: str, make: Callable[[], Pending]) -> None:
        self._journal, self._words, self._make = journal, words, make
        journal.unawaited[id(self)] = words

    def __await__(self) -> Generator[Any, None, Any]:
        return self._call.__await__()

    def send(self, value: Any) -> Any:
        return self._call.send(value)

    def throw(self, *error: Any) -> Any:
        return self._call.throw(*error)

    def close(self) -> None:
        self._call.close()

    def __bool__(self) -> NoReturn:
        # Otherwise a wait for an approval would count as a yes.
        self._journal.fail_for_await(self._words)

    def __repr__(self) -> str:
        return f"<{self._words}, which needs `await`>"

    def __del__(self) -> None:
        if self._journal.unawaited.pop(id(self), None):
            self._journal.forgotten = self._journal.forgotten or self._words

    @cached_property
    def _call(self) -> Pending:
        del self._journal.unawaited[id(self)]
        return self._make()


def must_be_awaited(method: Callable[P, Pending]) -> Callable[P, Pending]:
    """Decorates an async method of the context, so that a job fails if it drops a call."""

    @wraps(method)
    def watched(*args: Any, **kwargs: Any) -> WatchedCall:
        ctx: RecordingContext = args[0]
        name = args[1] if len(args) > 1 and isinstance(args[1], str) else kwargs.get("name")
        words = f"ctx.{method.__name__}({'...' if name is None else repr(name)})"
        return WatchedCall(ctx._open(), words, partial(method, *args, **kwargs))

    return markcoroutinefunction(watched)


def refuse_race(journal: Journal, call: str) -> None:
    """Fail the job if it races this wait. An item wakes for one wait, which may be the loser."""
    # A task shows who awaits it only by its callbacks.
    callbacks = getattr(asyncio.current_task(), "_callbacks", None) or ()
    if any(_takes_the_first(callback) for callback, _ in callbacks):
        journal.fail(
            f"called ctx.{call} in a race (asyncio.wait with FIRST_COMPLETED, or as_completed), "
            "but a job is in one wait at a time. For a deadline, give await_for a timeout=. For "
            "one of several answers, send one event whose value says which. To wait for all, use "
            "asyncio.gather."
        )


def _takes_the_first(callback: Any) -> bool:
    if getattr(callback, "__module__", None) != "asyncio.tasks":
        return False
    if callback.__qualname__.startswith(("as_completed.", "_AsCompletedIterator.")):
        return True
    around = getclosurevars(callback).nonlocals if isfunction(callback) else {}
    return around.get("return_when") == asyncio.FIRST_COMPLETED
