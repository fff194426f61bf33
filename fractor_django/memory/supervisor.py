"""The in-memory supervisor, which runs workers in parallel with no database."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from math import inf
from time import monotonic
from typing import Any, Self, TypeVar

from fractor_django.core.exceptions import Interrupted
from fractor_django.core.result import WorkResult
from fractor_django.core.work import Work
from fractor_django.pool.garbage import collecting_seldom
from fractor_django.pool.signals import handling_signals

from .aggregator import ResultAggregator
from .intake.inputs import Intake, Pending
from .intake.routing import Destination
from .pool_group import PoolGroup, Status
from .runtime.batch_runner import runner_for
from .runtime.callbacks import Callbacks
from .runtime.item import Item
from .worker_pool import WorkerPool

CallbackT = TypeVar("CallbackT", bound=Callable[[WorkResult[Any]], object])
SourceT = TypeVar("SourceT", bound=Callable[[], Iterable[Work[Any]] | Work[Any] | None])

# When the caller abandons a run, running items and closing workers get this long to finish.
_LEAVING_SECONDS = 0.1
_INTERRUPTED = "A signal stopped the batch. See the supervisor's `results` and `pending`."


class Supervisor:
    """The runner of work on `pools`, which gives exactly one `WorkResult` for each piece.

    A `continuous` one waits for more work until it is stopped, and keeps counts, not results.
    Processes last for one `run()` or `stream()`, or for the whole of a `with supervisor:` block.
    """

    def __init__(self, pools: Iterable[WorkerPool], continuous: bool = False) -> None:
        specs = list(pools) if isinstance(pools, Iterable) else []
        if not specs or not all(isinstance(spec, WorkerPool) for spec in specs):
            raise TypeError(f"pools must be a list such as [WorkerPool(MyWorker)], not {pools!r}.")
        self.continuous = continuous
        self.results = ResultAggregator()
        #: The work that a run which was cut short left without a result. Add it to resume.
        self.pending = Pending()
        runners = [runner_for(spec) for spec in specs]
        self._intake = Intake(runners)
        self._group = PoolGroup(runners, self._intake, continuous)
        self._on_result, self._on_error = Callbacks(), Callbacks()
        self._observers: tuple[Callable[[list[Item]], None], ...] = ()
        self._undelivered: deque[Item] = deque()
        self._running = threading.Lock()
        self._warm = self._stopping = self._urgent = self._signalled = self._in_caller = False

    def add_work_item(self, work: Work[Any], to: Destination | None = None) -> None:
        """Add one piece of work. Any thread may call this, also during a run."""
        self.add_work_items([work], to)

    def add_work_items(self, items: Iterable[Work[Any]], to: Destination | None = None) -> None:
        """Add work, read as it is needed. `to` names its pool, by worker class or `WorkerPool`."""
        self._intake.add(items, to)
        self._group.wake()

    def register_work_source(self, source: SourceT) -> SourceT:
        """Call `source` every 0.1 s while there is room. It returns work items or `None`."""
        if not self.continuous:
            raise RuntimeError("A work source never ends: use Supervisor(pools, continuous=True).")
        self._intake.polled.add(source)
        self._group.wake()
        return source

    def on_result(self, callback: CallbackT) -> CallbackT:
        """Call `callback` with each success, in the supervisor's thread."""
        return self._on_result.add(callback)

    def on_error(self, callback: CallbackT) -> CallbackT:
        """Call `callback` with each failure that will not be retried."""
        return self._on_error.add(callback)

    def run(self, progress: bool = False) -> ResultAggregator:
        """Work until all is done or, if continuous, until stopped. Returns `results`."""
        with closing(self._turns(progress)) as turns:
            for _ in turns:
                self._keep_undelivered()
        return self.results

    def stream(self, progress: bool = False) -> Generator[WorkResult[Any], None, None]:
        """Like `run`, but yield results as they finish and keep none. Leaving stops the pool."""
        undelivered = self._undelivered
        with closing(self._turns(progress)) as turns:
            for _ in turns:
                self._in_caller = True
                try:
                    while undelivered:
                        yield undelivered.popleft().result
                finally:
                    self._in_caller = False

    def stop(self, now: bool = False) -> None:
        """End the run once running items finish, or kill them with `now`. Thread-safe."""
        if self.continuous or self._running.locked():
            self._stopping, self._urgent = True, self._urgent or now
            self._group.wake()

    def status(self) -> Status:
        """A snapshot of the supervisor's counts and processes. Thread-safe."""
        return self._group.status(self.results)

    def __enter__(self) -> Self:
        self._start_processes()
        self._warm = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._warm = False
        self._group.close()

    def _start_processes(self) -> None:
        self._group.open()
        try:
            self._group.await_ready()
        except BaseException:
            self._group.close(_LEAVING_SECONDS)
            raise

    def _turns(self, progress: bool) -> Generator[None, None, None]:
        """Carry out one run, yielding whenever there may be results in `_undelivered`."""
        if not self._running.acquire(blocking=False):
            raise RuntimeError("This supervisor is already running.")
        with ExitStack() as stack:
            stack.callback(self._running.release)
            stack.enter_context(handling_signals(self._on_signal, self.status))
            if not self.continuous:
                stack.enter_context(collecting_seldom())
            show = stack.enter_context(self._progress_bar()) if progress else None
            self._signalled = False
            self._group.open()
            stack.callback(self._end_run)
            for _ in self._steps():
                self._gather()
                if show:
                    show()
                yield
        if self._signalled and not self.continuous:
            raise Interrupted(_INTERRUPTED)

    def _steps(self) -> Iterator[None]:
        group = self._group
        try:
            while not self._stopping and (self.continuous or not group.done):
                group.work()
                if not self._stopping:
                    group.top_up()
                yield
                group.check_starts()
        except Interrupted:
            if not self._signalled:
                raise
        except Exception:
            yield from self._wind_down(inf)
            raise
        yield from self._wind_down(inf)

    def _wind_down(self, seconds: float) -> Iterator[None]:
        """Start no more items, and wait up to `seconds` for the running ones."""
        deadline = monotonic() + seconds
        self._group.withdraw_unstarted()
        while self._group.busy and not self._urgent and monotonic() < deadline:
            self._group.wait(_LEAVING_SECONDS)
            self._group.withdraw_unstarted()
            yield

    def _end_run(self) -> None:
        finished = self._group.done
        try:
            for _ in self._wind_down(_LEAVING_SECONDS):
                pass
        finally:
            if self._urgent:
                self._group.close(_LEAVING_SECONDS)
            elif not (self._warm and finished):
                self._group.close()
            try:
                self._gather()
            finally:
                self._keep_undelivered()
                if not finished:
                    self.pending = Pending([*self.pending.parts, *self._intake.take_unfinished()])
                self._stopping = self._urgent = False

    def _gather(self) -> None:
        items = self._group.collect()
        if not items:
            return
        self._undelivered.extend(items)
        self.results._count(items)
        for observe in self._observers:
            observe(items)
        if self._on_result or self._on_error:
            self._in_caller = True
            try:
                for item in items:
                    result = item.result
                    (self._on_result if result.error is None else self._on_error).call(result)
            finally:
                self._in_caller = False
        if self._intake.queue is not None:
            self._intake.queue._finish(sum(item.queued for item in items))

    def _keep_undelivered(self) -> None:
        if not self.continuous:
            self.results._keep(self._undelivered)
        self._undelivered.clear()

    def _on_signal(self) -> None:
        again, self._signalled = self._signalled, True
        self.stop(now=again)
        # The supervisor's loop notices a stop, but the user's code may be blocked, so interrupt it.
        if again and (self._in_caller or self._intake.reading):
            raise Interrupted(_INTERRUPTED)

    def _progress_bar(self) -> AbstractContextManager[Callable[[], None]]:
        from .progress import progress_bar  # rich is slow to import

        return progress_bar(self.status, lambda: self._intake.exhausted and not self.continuous)
