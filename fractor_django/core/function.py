"""`@worker`: a function as a worker."""

from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from functools import cached_property, partial, update_wrapper
from inspect import getattr_static, isfunction, unwrap
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from .backend import EnqueueOptions, backend
from .exceptions import DefinitionError
from .misspelt_options import EXAMPLES, meant_option
from .options import Duration
from .parameters import Parameters
from .policies.batch import Batch
from .policies.cron import Cron
from .policies.limit import FairBy, Limits
from .policies.retry import Retry
from .result import WorkResult
from .signature import worker_signature
from .twins import call_blocking, twin
from .work import Priority, Work
from .worker import Worker

if TYPE_CHECKING:
    from fractor_django.models import WorkItem

P = ParamSpec("P")
V = TypeVar("V")
ReturnT = TypeVar("ReturnT", covariant=True)
ResultT = TypeVar("ResultT", covariant=True)


class WorkerOptions(TypedDict, total=False):
    """The options of `@worker`: the attributes of a `Worker`, and its `upgrade`."""

    name: str | None
    was: str | Sequence[str]
    queue: str | None
    priority: Priority | None
    retry: Retry | None
    timeout: Duration | None
    limit: Limits | None
    fair_by: FairBy | None
    atomic: bool
    batch: Batch | int | None
    schedules: Sequence[Cron]
    upgrade: Callable[[Any], Any]


class Enqueuer(Generic[P, ResultT]):
    """A `@worker` function together with options for enqueueing it."""

    def __init__(self, worker: type[Worker[Any, Any]], options: EnqueueOptions) -> None:
        self.worker, self._options = worker, options

    def using(self, **options: Unpack[EnqueueOptions]) -> "Enqueuer[P, ResultT]":
        """The same function with options such as `delay`, which its own parameters cannot hide."""
        return Enqueuer(self.worker, {**self._options, **options})

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "WorkItem[ResultT]":
        """Store one call, as part of the caller's transaction."""
        build = self._parameters.record
        try:
            record = build(*args, **kwargs)
        except TypeError as error:
            options = [name for name in kwargs if name in EnqueueOptions.__annotations__]
            unknown = [name for name in options if name not in self._parameters.types]
            advice = f" An option goes in .using({unknown[0]}=...)." if unknown else ""
            raise self._parameters.wrong_call(error, advice) from None
        return backend().enqueue(self.worker, record, self._options)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "WorkItem[ResultT]":
        """`enqueue`, for async code."""
        return await call_blocking(self.enqueue, *args, **kwargs)

    def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> int:
        """Store a call for each mapping of arguments, all or nothing, and return their count."""
        records = self._parameters.each_by_name(calls)
        return backend().enqueue_many(self.worker, records, self._options)

    aenqueue_many = twin(enqueue_many)

    @cached_property
    def _parameters(self) -> Parameters:
        # Read at first use, as an annotation may name a class that is defined further down.
        parameters = worker_signature(self.worker).parameters
        assert parameters
        return parameters


class WorkerFunction(Enqueuer[P, ResultT], Generic[P, ReturnT, ResultT]):
    """A function that `@worker` has decorated. A call gives `ReturnT`, and an item `ResultT`."""

    __name__: str

    def __init__(self, function: Callable[P, ReturnT], options: Mapping[str, Any]) -> None:
        update_wrapper(self, function)
        self._function = function

        def process(_: Worker[Any, Any], work: Work[Any]) -> Any:
            return self._parameters.call(work.input)

        attributes = {
            **options,
            "process": process,
            "_worker_function": staticmethod(function),
            "__doc__": function.__doc__,
            "__module__": function.__module__,
            # The path by which pickle finds the class in a child process.
            "__qualname__": f"{function.__qualname__}.worker",
        }
        if upgrade := attributes.pop("upgrade", None):
            attributes["upgrade"] = staticmethod(upgrade)
        super().__init__(type(function.__name__, (Worker,), attributes), {})

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> ReturnT:
        return self._function(*args, **kwargs)

    # A type checker would take `__getattr__` to mean that every attribute exists.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            advice = "Call .enqueue(...), or .using(...).enqueue(...) to give options."
            raise AttributeError(f"A @worker function has no {name!r}. {advice}")

    def __repr__(self) -> str:
        return f"<worker {self.__module__}.{self.__name__}>"


#: A worker in either of the ways to write one.
AnyWorker = type[Worker[Any, Any]] | WorkerFunction[..., Any, Any]


def worker_class(value: Any) -> Any:
    """The `Worker` under a `@worker` function. Any other value is returned as it is."""
    # Not `isinstance`, which would evaluate each lazy object of a module that is being searched.
    return value.worker if type(value) is WorkerFunction else value


def wrapped_worker(value: Any) -> type[Worker[Any, Any]] | None:
    """The `Worker` of a `@worker` function that other decorators have wrapped to make `value`."""
    while (value := getattr_static(value, "__wrapped__", None)) is not None:
        if type(value) is WorkerFunction:
            return value.worker
    return None


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Iterator[V]], /
    ) -> WorkerFunction[P, Iterator[V], list[V]]: ...
    @overload
    def __call__(
        self, function: Callable[P, AsyncIterator[V]], /
    ) -> WorkerFunction[P, AsyncIterator[V], list[V]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, WorkResult[V]]], /
    ) -> WorkerFunction[P, Coroutine[Any, Any, WorkResult[V]], V]: ...
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, V]], /
    ) -> WorkerFunction[P, Coroutine[Any, Any, V], V]: ...
    @overload
    def __call__(
        self, function: Callable[P, WorkResult[V]], /
    ) -> WorkerFunction[P, WorkResult[V], V]: ...
    @overload
    def __call__(self, function: Callable[P, V], /) -> WorkerFunction[P, V, V]: ...
    @overload
    def __call__(self, **options: Unpack[WorkerOptions]) -> "_Decorator": ...


def _worker(function: Any = None, /, **options: Any) -> Any:
    """Make a function a worker. It takes the options that a `Worker` has as attributes."""
    for name in options.keys() - WorkerOptions.__annotations__.keys():
        meant = meant_option(name)
        known = ", ".join(WorkerOptions.__annotations__)
        advice = f"Write `{EXAMPLES[meant]}`" if meant else f"It takes: {known}"
        raise DefinitionError(f"@worker has no option {name!r}. {advice}.")
    if not callable(options.get("upgrade") or callable):
        raise DefinitionError("upgrade= takes a function of the stored JSON value.")
    if function is None:
        return partial(_worker, **options)
    if not isfunction(unwrap(function)):
        raise DefinitionError(
            f"@worker takes a function, and its options by name, not {function!r}."
        )
    return WorkerFunction(function, options)


worker: _Decorator = _worker
