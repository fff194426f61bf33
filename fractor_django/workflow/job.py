"""`job(...)`: one job of a workflow, as it is declared."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from fractor_django.core.context import Context, LazyOutput
from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.function import AnyWorker, WorkerFunction, worker_class
from fractor_django.core.options import Duration
from fractor_django.core.policies.batch import Batch
from fractor_django.core.policies.limit import FairBy, Limits
from fractor_django.core.policies.retry import Retry
from fractor_django.core.result import WorkResult
from fractor_django.core.work import Priority
from fractor_django.core.worker import Worker

from .tolerate import Tolerate

T = TypeVar("T", default=Any, covariant=True)
V = TypeVar("V")
UndoT = TypeVar("UndoT", bound=Callable[[Any, Any, Any], object])


class UndoOptions(TypedDict, total=False):
    """The options of an undo. Each is its job's, unless it is given."""

    retry: Retry | None
    timeout: Duration | None
    limit: Limits | None
    atomic: bool


class Undo:
    """A method that undoes a job. It can still be called as a method."""

    def __init__(self, job: "Job[Any]", method: Any, options: dict[str, Any]) -> None:
        self.job, self.method, self.options = job, method, options
        self.name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, workflow: object, cls: type) -> Any:
        return self.method.__get__(workflow, cls)


class Job(Generic[T]):
    """A job of a workflow, as `job()` returns it. `T` is the type of its output."""

    def __init__(self, target: Any, options: dict[str, Any]) -> None:
        self.target = target
        self.options = options
        self.name = ""
        #: Every undo declared for it, by its own class or by a subclass.
        self.undos: list[Undo] = []

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    @overload
    def undo(self, method: UndoT, /) -> UndoT: ...
    @overload
    def undo(self, /, **options: Unpack[UndoOptions]) -> Callable[[UndoT], UndoT]: ...
    def undo(self, method: Any = None, /, **options: Any) -> Any:
        """Declare the method `(self, ctx, result)` that takes back each success of this job."""
        if unknown := sorted(options.keys() - UndoOptions.__annotations__.keys()):
            known = ", ".join(sorted(UndoOptions.__annotations__))
            raise DefinitionError(f"undo() has no option {unknown[0]!r}. It takes: {known}.")
        if method is None:
            return lambda method: self._add_undo(method, options)
        return self._add_undo(method, options)

    def _add_undo(self, method: Any, options: dict[str, Any]) -> Undo:
        if not inspect.isfunction(method):
            raise DefinitionError(f"undo takes a method (self, ctx, result), not {method!r}.")
        self.undos.append(Undo(self, method, options))
        return self.undos[-1]

    def __repr__(self) -> str:
        return f"<job {self.name}>"


JobName = Job[Any] | str
EachSource = JobName | Callable[[Context], Iterable[Any]]


def name_of(job: JobName) -> str:
    return job.name if isinstance(job, Job) else job


class JobOptions(TypedDict, total=False):
    """The options of `job()`, apart from `each`."""

    needs: JobName | Sequence[JobName]
    input: Callable[[Context], Any]
    parallel: bool | Callable[[Context], object]
    concurrency: int | None
    limit: Limits | None
    fair_by: FairBy | None
    when: Callable[[Context], object]
    run_if_skipped: bool
    refresh: bool
    tolerate: bool | Tolerate
    fallback: AnyWorker
    atomic: bool
    batch: Batch | int
    queue: str
    priority: Priority
    retry: Retry | None
    timeout: Duration | None
    was: str | Sequence[str]
    upgrade: Callable[[Any], Any]
    upgrade_output: Callable[[Any], Any]


_Giving = type[Worker[Any, V]] | WorkerFunction[..., Any, V]
_Yielding = Callable[[Any, Any], Iterator[V] | AsyncIterator[V]]
_Awaiting = Callable[[Any, Any], Awaitable[V]]
_Returning = Callable[[Any, Any], V | WorkResult[V]]


class _Workflow(Protocol):
    """`Workflow`, whose module imports this one."""

    _is_workflow: ClassVar[bool]


class _Decorator(Protocol):
    @overload
    def __call__(self, method: _Yielding[V], /) -> Job[LazyOutput[V]]: ...
    @overload
    def __call__(self, method: _Awaiting[V], /) -> Job[V]: ...
    @overload
    def __call__(self, method: _Returning[V], /) -> Job[V]: ...


class _MapDecorator(Protocol):
    @overload
    def __call__(self, method: _Yielding[V], /) -> Job[LazyOutput[V]]: ...
    @overload
    def __call__(self, method: _Awaiting[V], /) -> Job[LazyOutput[V]]: ...
    @overload
    def __call__(self, method: _Returning[V], /) -> Job[LazyOutput[V]]: ...


@overload
def job(
    target: WorkerFunction[..., Iterator[V] | AsyncIterator[V], Any],
    /,
    *,
    each: EachSource = ...,
    **options: Unpack[JobOptions],
) -> Job[LazyOutput[V]]: ...
@overload
def job(
    target: _Giving[V], /, *, each: EachSource, **options: Unpack[JobOptions]
) -> Job[LazyOutput[V]]: ...
@overload
def job(target: _Giving[V], /, **options: Unpack[JobOptions]) -> Job[V]: ...
@overload
def job(
    target: type[_Workflow], /, *, each: EachSource = ..., **options: Unpack[JobOptions]
) -> Job[Any]: ...
@overload
def job(target: _Yielding[V], /) -> Job[LazyOutput[V]]: ...
@overload
def job(target: _Awaiting[V], /) -> Job[V]: ...
@overload
def job(target: _Returning[V], /) -> Job[V]: ...
@overload
def job(*, each: EachSource, **options: Unpack[JobOptions]) -> _MapDecorator: ...
@overload
def job(**options: Unpack[JobOptions]) -> _Decorator: ...
def job(target: Any = None, /, **options: Any) -> Any:
    """Declare a job from a worker, a `Workflow` class or the decorated method."""
    known = {"each", *JobOptions.__annotations__}
    if unknown := sorted(options.keys() - known):
        raise DefinitionError(
            f"job() has no option {unknown[0]!r}. It takes: {', '.join(sorted(known))}."
        )
    # `None` unsets a worker's own value of these four. Elsewhere it is the same as no option.
    options = {
        name: worker_class(value) if name == "fallback" else value
        for name, value in options.items()
        if value is not None or name in ("retry", "timeout", "limit", "fair_by")
    }
    if target is None:
        return lambda method: Job(method, options)
    return Job(worker_class(target), options)
