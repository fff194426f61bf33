"""The class that users write."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Unpack, overload

from typing_extensions import TypeVar

from .backend import BatchOptions, EnqueueOptions, backend
from .options import Duration
from .policies.batch import Batch
from .policies.cron import Cron
from .policies.limit import Limits
from .policies.retry import Retry
from .result import WorkResult
from .twins import call_blocking
from .work import Priority, Work

if TYPE_CHECKING:
    from fractor_django.models import WorkItem

InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)
YieldT = TypeVar("YieldT", covariant=True)
_Results = Sequence[YieldT | WorkResult[YieldT]] | None


class _Yielding(Protocol[YieldT]):
    """A worker whose result is the list of what it yields."""

    def process(self, work: Any, /) -> Iterator[YieldT] | AsyncIterator[YieldT]: ...


class Worker(Generic[InputT, OutputT]):
    """Does one kind of work: in memory, as a durable job, or as a job of a workflow.

    An instance lives as long as its slot, so `__init__` can hold a model or a client.
    """

    #: The stored name. Default: `app_label.ClassName`.
    name: ClassVar[str | None] = None
    #: Its former stored names, under which waiting work goes on running.
    was: ClassVar[str | Sequence[str]] = ()
    #: Default: its run's queue, else `"default"`.
    queue: ClassVar[str | None] = None
    #: Default: its run's priority, else `NORMAL`.
    priority: ClassVar[Priority | None] = None
    #: Default: one attempt in memory, and five for a durable job's retriable errors.
    retry: ClassVar[Retry | None] = None
    #: For each attempt. The process is killed when it passes.
    timeout: ClassVar[Duration | None] = None
    #: Shared by everything with the same key, over all hosts.
    limit: ClassVar[Limits | None] = None
    #: A function of the input. Within a queue and a priority, the keys that it gives take turns.
    fair_by: ClassVar[Any] = None
    #: Whether its writes to the queue's database commit with its outcome, exactly once.
    atomic: ClassVar[bool] = False
    #: How many works share one attempt: one call of `process_batch`, or a loop over `process`.
    batch: ClassVar[Batch | int | None] = None
    #: When supervisors enqueue it by themselves.
    schedules: ClassVar[Sequence[Cron]] = ()

    def process(
        self, work: Work[InputT]
    ) -> (
        OutputT
        | WorkResult[OutputT]
        | Awaitable[OutputT | WorkResult[OutputT]]
        | Iterator[OutputT]
        | AsyncIterator[OutputT]
    ):
        """Return a value or a `WorkResult`, yield values, or raise. May be `async def`."""
        raise NotImplementedError(f"{type(self).__name__} must define process(self, work).")

    def process_batch(
        self, works: list[Work[InputT]]
    ) -> _Results[OutputT] | Awaitable[_Results[OutputT]]:
        """With `batch`, define this to take several works at once. Return a result for each."""
        raise NotImplementedError

    def close(self) -> Awaitable[None] | None:
        """Called when the slot ends. Release what `__init__` took."""
        return None

    @classmethod
    def upgrade(cls, stored: Any) -> Any:
        """Return today's input for a stored JSON value that does not fit the input's type."""
        return stored

    @overload
    @classmethod
    def enqueue(
        cls: type[_Yielding[OutputT]], input: InputT = ..., **options: Unpack[EnqueueOptions]
    ) -> "WorkItem[list[OutputT]]": ...
    @overload
    @classmethod
    def enqueue(
        cls, input: InputT = ..., **options: Unpack[EnqueueOptions]
    ) -> "WorkItem[OutputT]": ...
    @classmethod
    def enqueue(cls: Any, input: Any = None, **options: Unpack[EnqueueOptions]) -> "WorkItem[Any]":
        """Store one work item, as part of the caller's transaction."""
        return backend().enqueue(cls, input, options)

    @overload
    @classmethod
    async def aenqueue(
        cls: type[_Yielding[OutputT]], input: InputT = ..., **options: Unpack[EnqueueOptions]
    ) -> "WorkItem[list[OutputT]]": ...
    @overload
    @classmethod
    async def aenqueue(
        cls, input: InputT = ..., **options: Unpack[EnqueueOptions]
    ) -> "WorkItem[OutputT]": ...
    @classmethod
    async def aenqueue(cls: Any, input: Any = None, **options: Unpack[EnqueueOptions]) -> Any:
        """`enqueue`, for async code."""
        return await call_blocking(cls.enqueue, input, **options)

    @classmethod
    def enqueue_many(cls, inputs: Iterable[InputT], **options: Unpack[BatchOptions]) -> int:
        """Store a work item per input, all or nothing, and return their count."""
        return backend().enqueue_many(cls, inputs, options)

    @classmethod
    async def aenqueue_many(cls, inputs: Iterable[InputT], **options: Unpack[BatchOptions]) -> int:
        """`enqueue_many`, for async code."""
        return await call_blocking(cls.enqueue_many, inputs, **options)


def takes_batches(worker: type[Worker[Any, Any]]) -> bool:
    """Whether it is called through `process_batch`. Without `batch`, that name is its own."""
    has_own = worker.process_batch is not Worker.process_batch
    return has_own and (worker.batch is not None or worker.process is Worker.process)
