"""Keeps child processes busy, and accounts for every task whatever happens to them."""

import pickle
import select
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby
from operator import attrgetter
from time import monotonic
from typing import Any, Generic, TypeVar

from fractor_django.core.attempts.deadline import GRACE_SECONDS, timed_out
from fractor_django.core.exceptions import ProcessCrashed
from fractor_django.core.loggers import logger

from .assigner import Assigner
from .handler import HandlerFactory
from .loop import EXIT_SECONDS, Loop
from .pace import CHUNK_SECONDS, STALL_SECONDS, Pace
from .process import Child, resident_bytes
from .slot import Slot
from .task import Lost, Task

TaskT = TypeVar("TaskT", bound=Task)
_PACE_KEY = attrgetter("pace_key")


class Pool(Generic[TaskT]):
    """A set of child processes. Put tasks on `backlog`, turn the loop, and call `take_finished`.

    `prepare` runs once in each child, before `factory` is unpickled. A child that fails to start is
    replaced with back-off, and the reason goes to `on_start_failure`. `uniform` promises that the
    caller gives no task a `pace_key` or a `group`, nor makes one `alone` or `unchunked`.
    """

    def __init__(
        self,
        loop: Loop,
        factory: HandlerFactory,
        *,
        processes: int,
        threads: int = 1,
        prepare: Callable[[], None] | None = None,
        max_items: int | None = None,
        max_memory_mb: float | None = None,
        start_timeout: float | None = None,
        on_start_failure: Callable[[str], None] = logger.error,
        chunk_seconds: float = CHUNK_SECONDS,
        uniform: bool = False,
    ) -> None:
        self.processes, self.threads = processes, threads
        self.backlog: deque[TaskT] = deque()
        self.children: list[Child] = []
        self.pace = Pace(chunk_seconds)
        self._assigner = Assigner(loop, self.backlog, self.children, self.pace, max_items, uniform)
        self._loop = loop
        self._bootstrap = [pickle.dumps(prepare), pickle.dumps(factory)]
        self._max_memory_mb = max_memory_mb
        self._start_timeout, self._on_start_failure = start_timeout, on_start_failure
        self._finished: list[Any] = []
        #: What tasks have sent by `Channel.note`, oldest first. The caller empties it.
        self.notes: list[tuple[TaskT, bytes]] = []
        #: The total duration of the pool's finished tasks.
        self.busy_seconds = 0.0
        self._start_failures = 0
        self._next_start = self._next_inspection = 0.0
        loop.pools.append(self)

    def take_finished(self) -> list[TaskT]:
        finished, self._finished = self._finished, []
        return finished

    def read_notes(self) -> None:
        """Fetch the notes of tasks that are still running, as those do not wake the loop."""
        self._read([slot for slot in self.slots() if slot.tasks])

    def slots(self) -> Iterator[Slot]:
        return (slot for child in self.children for slot in child.slots)

    def load(self) -> int:
        """How many tasks are in the backlog or sent to a slot, and have not finished."""
        return len(self.backlog) + sum(len(slot.tasks) for slot in self.slots())

    def open_slots(self) -> list[Slot]:
        """The slots whose process still takes tasks."""
        return [slot for child in self.children if child.takes_work for slot in child.slots]

    def chunk_size(self, pace_key: Hashable = None) -> int:
        """How many tasks a slot would get at a time; 0 if they are slow or not yet measured."""
        return self._assigner.chunk_size(pace_key)

    def demand(self, per_slot: int, recent: float = 0.0) -> int:
        """How many more tasks would give `per_slot` to each slot that is making progress.

        A slot on slow work counts as making progress for `recent` seconds after a task ends.
        """
        now = monotonic()
        room = sum(
            max(0, per_slot - len(slot.tasks))
            for slot in self.open_slots()
            if slot.fast or not slot.tasks or slot.clock_stopped or now - slot.since < recent
        )
        return max(0, room - len(self.backlog))

    def time_stalled(self) -> None:
        """Let the tasks that are running long count in their pace already."""
        now = monotonic()
        for slot in self.slots():
            if self._is_stalled(slot, now) and not slot.clock_stopped:
                self.pace.observe(slot.tasks[0].pace_key, 1, now - slot.since)

    def _is_stalled(self, slot: Slot, now: float) -> bool:
        if not slot.tasks:
            return False
        # A task's clock mostly stops to wait for a lock, which another slot would wait for too.
        limit = STALL_SECONDS * (5 if slot.clock_stopped else 1)
        return now - slot.since >= limit

    def withdraw(self, wanted: Callable[[TaskT], bool] = lambda task: True) -> list[TaskT]:
        """Remove and return the `wanted` tasks that have not started."""
        for slot in self.slots():
            if any(map(wanted, slot.tasks)):
                self._requeue(slot.take_back())
        tasks = list(self.backlog)
        self.backlog.clear()
        withdrawn: list[TaskT] = []
        for task in tasks:
            (withdrawn if wanted(task) else self.backlog).append(task)
        for task in withdrawn:
            if task.followers:
                self._requeue(list(task.followers))
        return withdrawn

    def kill(self, wanted: Callable[[TaskT], bool]) -> None:
        """Stop the `wanted` tasks that are running. They finish as `Lost()`."""
        for child in list(self.children):
            for slot in child.slots:
                # Without this, the kill could land on the slot's next task, which would run twice.
                if any(map(wanted, slot.tasks)):
                    self._requeue(slot.take_back())
            self._read(child.slots)
            heads = [slot.tasks[0] for slot in child.slots if slot.tasks]
            if losses := {task: Lost() for task in heads if wanted(task)}:
                self._end_child(child, losses)

    def abort(self) -> None:
        """Kill every child, and put the unfinished tasks back on `backlog`."""
        self.processes = 0
        for child in list(self.children):
            self._end_child(child, {})

    # The methods below are called by the loop.

    def dispatch(self) -> None:
        while self._lacks_a_child() and monotonic() >= self._next_start:
            self.children.append(
                Child(self._bootstrap, self.threads, self._loop.slot_numbers, self._loop.wakeup)
            )
        if self.backlog:
            self._assigner.assign()

    def watched(self) -> Iterator[tuple[int, int]]:
        for child in self.children:
            yield child.sentinel, select.POLLIN
            for slot in child.slots:
                if slot.unsent:
                    yield slot.inbox.fileno(), select.POLLOUT

    def poll_timeout(self) -> float | None:
        """How long the loop may sleep before it must call `collect` again."""
        if self._finished:
            return 0
        chunks = [slot.since for slot in self.slots() if len(slot.tasks) > 1]
        if chunks:
            now = monotonic()
            # While every slot is busy, none could take over the tasks behind a slow one.
            busy = all(slot.tasks for slot in self.slots())
            every = max(STALL_SECONDS, 2 * self.pace.chunk_seconds * busy)
            stalls = [since + every - now for since in chunks]
            soonest = min((wait for wait in stalls if wait > 0), default=every)
            self._next_inspection = min(self._next_inspection, now + soonest)
            return soonest
        settled = len(self.children) >= self.processes and all(
            child.ready and child.idle and not child.retiring for child in self.children
        )
        return None if settled else 0.05

    def collect(self, woken: set[int], descriptor_ready: bool) -> None:
        now = monotonic()
        if woken:
            self._read([slot for slot in self.slots() if slot.number in woken])
        for child in self.children:
            if not child.ready and all(slot.ready for slot in child.slots):
                child.ready, self._start_failures = True, 0
        if descriptor_ready or now >= self._next_inspection:
            self._next_inspection = now + STALL_SECONDS / 2
            for child in list(self.children):
                self._inspect(child, now)

    def _lacks_a_child(self) -> bool:
        # One long task can keep a retiring child alive, so one with threads is replaced at once.
        leaving = sum(child.retiring for child in self.children) if self.threads > 1 else 0
        return len(self.children) - min(leaving, self.processes) < self.processes

    def _read(self, slots: list[Slot]) -> None:
        for slot in slots:
            finished = slot.read()
            if slot.notes:
                self.notes += slot.notes
                slot.notes.clear()
            if slot.retired:
                self._requeue(slot.take_back())
                for child in self.children:
                    child.retiring |= slot in child.slots
            alike = finished and self._assigner.uniform
            for key, tasks in [(None, finished)] if alike else groupby(finished, _PACE_KEY):
                durations = [task.duration for task in tasks]
                seconds = sum(durations)
                self.pace.observe(key, len(durations), seconds)
                self.busy_seconds += seconds
            self._finished += finished

    def _requeue(self, tasks: list[Any]) -> None:
        for task in tasks:
            if task.sent_once:
                task.outcome = Lost(started=task.interrupted)
                self._finished.append(task)
        self.backlog.extendleft(reversed([task for task in tasks if not task.sent_once]))
        if self._assigner.uniform and any(task.alone for task in tasks):
            self._assigner.uniform = False

    def _inspect(self, child: Child, now: float) -> None:
        for slot in child.slots:
            if slot.unsent:
                slot.flush()
        if not child.alive or any(slot.start_error for slot in child.slots):
            self._end_child(child)
        elif not child.ready:
            if self._start_timeout and now - child.born > self._start_timeout:
                child.slots[0].start_error = f"It was not ready after {self._start_timeout:g} s."
                self._end_child(child)
        elif child.dismissed_at is not None:
            # Programs started by a job that timed out must not outlive that job for long.
            retired = any(slot.retired for slot in child.slots)
            if now - child.dismissed_at > (GRACE_SECONDS if retired else EXIT_SECONDS):
                self._end_child(child)
        elif overdue := self._check_slow_slots(child, now):
            self._end_child(child, overdue)
        else:
            if self._max_memory_mb and child.tasks_sent and not child.retiring:
                child.retiring = resident_bytes(child.pid) > self._max_memory_mb * 2**20
            if child.retiring and child.idle:
                child.dismiss()

    def _check_slow_slots(self, child: Child, now: float) -> dict[Task, Lost]:
        """Take back the tasks behind a slow one. Return those to kill for their timeout."""
        overdue, child.overdue = {}, False
        for slot in child.slots:
            if not self._is_stalled(slot, now):
                continue
            if len(slot.tasks) > 1 or slot.tasks[0].timeout is not None:
                self._read([slot])
            if not self._is_stalled(slot, now):
                continue
            slot.fast = False
            if len(slot.tasks) > 1:
                # The first task stays, or a chunk that is slow to arrive would be resent for ever.
                self._requeue(slot.take_back(keep=1))
                # The slow task may have ended just now, and the next one begun.
                self._read([slot])
            if slot.tasks and not slot.clock_stopped:
                task = slot.tasks[0]
                if task.timeout is not None and (late := now - slot.since - task.timeout) > 0:
                    child.overdue = True
                    if late > GRACE_SECONDS:
                        overdue[task] = Lost(timed_out(task.timeout))
        if child.overdue:
            # The other slots start nothing more, so short tasks end before the child is killed.
            for slot in child.slots:
                self._requeue(slot.take_back(keep=1))
        return overdue

    def _end_child(self, child: Child, losses: dict[Task, Lost] | None = None) -> None:
        """Kill the child, and finish or requeue each task that it had started.

        With `losses`, the pool chose to kill it, and only those tasks are lost. Otherwise it died:
        a lone task is blamed, and each of several is run again alone to find the cause.
        """
        ending = child.kill()
        self.children.remove(child)
        self._read(child.slots)
        started: dict[Task, float] = {}
        for slot in child.slots:
            self._requeue(slot.take_back())
            started.update(dict.fromkeys(slot.tasks, slot.since))
        child.close()
        if losses is None:
            if child.dismissed_at is None and not all(slot.ready for slot in child.slots):
                self._note_start_failure(child, ending)
            losses = {}
            for task in started:
                if len(started) == 1:
                    losses[task] = Lost(ProcessCrashed(f"The process {ending}."))
                task.alone = len(started) > 1 or task.alone
        now = monotonic()
        for task, since in started.items():
            task.duration, task.ended = now - since, now
            if task in losses:
                task.outcome = losses[task]
                self.busy_seconds += task.duration
                self._finished.append(task)
            else:
                task.interrupted = True
                self._requeue([task])

    def _note_start_failure(self, child: Child, ending: str) -> None:
        reasons = [slot.start_error for slot in child.slots if slot.start_error]
        self._next_start = monotonic() + min(0.05 * 2**self._start_failures, 30)
        self._start_failures = min(self._start_failures + 1, 10)
        message = f"A child process could not start. {reasons[0] if reasons else f'It {ending}.'}"
        # A kill from outside, unless it is repeated, does not show that a child cannot start.
        if child.killed and not reasons and self._start_failures < 5:
            logger.warning(message)
        else:
            self._on_start_failure(message)
