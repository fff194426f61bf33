"""What a job knows about its attempt and its run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Protocol, overload

from asgiref.sync import sync_to_async
from typing_extensions import TypeVar

from .exceptions import ContextError
from .options import Duration
from .policies.retry import Retry
from .result import WorkResult
from .twins import call_blocking

if TYPE_CHECKING:
    from fractor_django.workflow.job import Job
    from fractor_django.workflow.workflow import Workflow

T = TypeVar("T", default=Any)
R = TypeVar("R")

#: The default of a step's `returns`: its function's annotation.
INFERRED: Any = object()

#: How many values `async for` decodes for each trip to the sync thread.
ASYNC_CHUNK = 100


class LazyOutput(Sequence[T]):
    """A map's successes in input order, or the values that a job yielded. It is read in pages."""

    def items(self) -> Iterator[tuple[Any, T]]:
        """Each value, after the element that it came from."""
        raise NotImplementedError

    def aitems(self) -> AsyncIterator[tuple[Any, T]]:
        """`items`, for `async for`."""
        return _in_chunks(self.items)

    def __aiter__(self) -> AsyncIterator[T]:
        return _in_chunks(self.__iter__)


async def _in_chunks(start: Callable[[], Iterator[T]]) -> AsyncIterator[T]:
    values = await call_blocking(start)
    while chunk := await call_blocking(lambda: list(islice(values, ASYNC_CHUNK))):
        for value in chunk:
            yield value


class Outputs(Protocol):
    @overload
    def __getitem__(self, job: "Job[T]") -> T: ...
    @overload
    def __getitem__(self, job: str) -> Any: ...


class Failures(Protocol):
    def __getitem__(self, job: "Job[Any] | str") -> Sequence[WorkResult[Any]]: ...
    def all(self) -> Sequence[WorkResult[Any]]: ...


class Context(Generic[T]):
    """The `ctx` of a job. `Context[T]` gives `each_value` the type `T`."""

    #: The stored name of the worker or the job. In memory, the worker's own name.
    name: str = ""
    #: The queue and the id of the work item, or `None` in memory.
    queue: str | None = None
    item_id: int | None = None
    #: Which attempt this is, from 1.
    attempt: int = 1
    #: The id of the workflow run, or `None` for a worker on its own.
    run_id: int | None = None

    @property
    def arguments(self) -> Any:
        """The workflow with its arguments: the same object as a job method's `self`."""
        raise self._outside_workflow("arguments")

    @property
    def output(self) -> Outputs:
        """`ctx.output[job]` is the output of a finished job that this one needs."""
        raise self._outside_workflow("output")

    @property
    def failures(self) -> Failures:
        """`ctx.failures[job]` and `ctx.failures.all()`: a `WorkResult` per dead element."""
        raise self._outside_workflow("failures")

    @property
    def each_value(self) -> T:
        """This element of a map."""
        raise self._outside_workflow("each_value")

    @property
    def each_index(self) -> int:
        """This element's number in its map, from 0."""
        raise self._outside_workflow("each_index")

    @property
    def corrected(self) -> bool:
        """Whether a replay has replaced this item's input, which no earlier stage has then seen."""
        return False

    @property
    def cancelled(self) -> bool:
        """Whether the item or its run was cancelled. A long job should look now and then."""
        return False

    @property
    def idempotency_key(self) -> str:
        """Unique to the item, and the same over its attempts and plain replays."""
        raise ContextError("Work in memory is not stored, so it has no idempotency_key.")

    @property
    def idempotency_keys(self) -> list[str]:
        """In `process_batch`: the `idempotency_key` of each work."""
        return [self.idempotency_key]

    @property
    def last_checkpoint(self) -> Any:
        """What an earlier attempt last gave to `checkpoint`, or `None`."""
        return None

    def checkpoint(self, value: Any) -> None:
        """Store a JSON value for the next attempt."""

    def progress(self, done: float, total: float, message: str = "") -> None:
        """Show how far this attempt has come."""

    def step(
        self,
        name: str,
        function: Callable[..., R],
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> R:
        """Call `function` once and record its result, which later passes get. See `StepFailed`."""
        return function(*args, **kwargs)

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[..., Awaitable[R]],
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> R: ...
    @overload
    async def astep(
        self,
        name: str,
        function: Callable[..., R],
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> R: ...
    async def astep(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> Any:
        """`step`, for async code. A plain function is called in the job's sync thread."""
        return await call_from_async(partial(function, *args, **kwargs))

    def sleep(self, duration: Duration | datetime, name: str = "sleep") -> None:
        """Go on after so long, or at that time, and hold no slot meanwhile."""
        raise _not_durable("sleep")

    @overload
    def wait_for(
        self, name: str, type: type[R], timeout: Duration | datetime | None = None
    ) -> R: ...
    @overload
    def wait_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any: ...
    def wait_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any:
        """Take the next event of this name, as `type`. May raise `EventTimeout`."""
        raise _not_durable("wait_for")

    @overload
    def run_child(self, name: str, workflow: "Workflow") -> Outputs: ...
    @overload
    def run_child(self, name: str, workflow: "Sequence[Workflow]") -> list[Outputs]: ...
    def run_child(self, name: str, workflow: Any) -> Any:
        """The outputs of a child run, or of each of a list of them. May raise `StepFailed`."""
        raise _not_durable("run_child")

    async def asleep(self, duration: Duration | datetime, name: str = "sleep") -> None:
        """`sleep`, for async code."""
        raise _not_durable("asleep")

    @overload
    async def await_for(
        self, name: str, type: type[R], timeout: Duration | datetime | None = None
    ) -> R: ...
    @overload
    async def await_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any: ...
    async def await_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any:
        """`wait_for`, for async code."""
        raise _not_durable("await_for")

    @overload
    async def arun_child(self, name: str, workflow: "Workflow") -> Outputs: ...
    @overload
    async def arun_child(self, name: str, workflow: "Sequence[Workflow]") -> list[Outputs]: ...
    async def arun_child(self, name: str, workflow: Any) -> Any:
        """`run_child`, for async code."""
        raise _not_durable("arun_child")

    def _outside_workflow(self, name: str) -> ContextError:
        return ContextError(
            f"ctx.{name} exists only in a job of a workflow. A worker on its own has work.input."
        )


def _not_durable(call: str) -> ContextError:
    return ContextError(
        f"Work in memory is not stored, so it cannot use ctx.{call}. Enqueue it as a durable job."
    )


async def call_from_async(function: Callable[[], Any]) -> Any:
    """Await an async function, or call a plain one where it can use Django."""
    value = function() if iscoroutinefunction(function) else await sync_to_async(function)()
    return await value if isawaitable(value) else value


active_context: ContextVar[Context | None] = ContextVar("fractor_context", default=None)


def current_context() -> Context:
    """The context of the job or worker that is running."""
    context = active_context.get()
    if context is None:
        raise ContextError("current_context() was called outside a running job.")
    return context
