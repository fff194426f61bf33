"""Decides which slot gets which tasks, and how many at a time (a chunk)."""

from collections import deque
from collections.abc import Hashable
from itertools import islice
from time import monotonic
from typing import Any

from . import wire
from .loop import Loop
from .pace import STALL_SECONDS, Pace
from .process import Child
from .slot import Slot
from .task import Task

# A chunk's size is bounded, because tasks that the pool takes back must be sent again.
_CHUNK_BYTES = 2**20


class Assigner:
    """Moves tasks from the front of `backlog` to the slots of `children`."""

    def __init__(
        self,
        loop: Loop,
        backlog: deque[Any],
        children: list[Child],
        pace: Pace,
        max_items: int | None,
        uniform: bool,
    ) -> None:
        self._loop, self._backlog, self._children = loop, backlog, children
        self._pace, self._max_items = pace, max_items
        #: Whether any two tasks may share a chunk, so that tasks need not be compared.
        self.uniform = uniform
        self._task_bytes = 1

    def chunk_size(self, pace_key: Hashable) -> int:
        """How many tasks fill a chunk, by their pace and by the size of those sent last."""
        return min(self._pace.chunk_size(pace_key), max(1, _CHUNK_BYTES // self._task_bytes))

    def assign(self) -> None:
        children = [child for child in self._children if child.ready]
        # Idle slots get a chunk first, spread over the processes. Then each may get one in advance.
        for depth in (0, 1):
            for slots in zip(*(child.slots for child in children), strict=True):
                for child, slot in zip(children, slots, strict=True):
                    if not self._backlog:
                        return
                    if slot.open_chunks == depth and not slot.revoked and self._is_open(child):
                        self._fill_slot(child, slot)

    def _is_open(self, child: Child) -> bool:
        if not child.takes_work:
            return False
        if child.idle or not self._backlog[0].alone:
            return True
        # One child is emptied for a task that must be alone, unless one is soon free anyway.
        return child is not self._children[0] or any(
            other.isolating or other.idle for other in self._children
        )

    def _fill_slot(self, child: Child, slot: Slot) -> None:
        backlog = self._backlog
        passed: list[Task] = []
        while backlog:
            if self._may_start(backlog[0], child, slot):
                self._send_chunk(child, slot)
                break
            if slot.open_chunks:
                break
            passed.append(backlog.popleft())
        backlog.extendleft(reversed(passed))

    def _may_start(self, task: Task, child: Child, slot: Slot) -> bool:
        if task.alone and not child.idle:
            return False
        if slot.open_chunks and (
            not slot.fast
            or task.unchunked
            or task.group != slot.group
            or not self._pace.chunk_size(task.pace_key)
            or monotonic() - slot.since > STALL_SECONDS
        ):
            return False
        if task.group is None:
            return True
        return self._loop.slots_on(task.group) - bool(slot.open_chunks) < task.max_slots

    def _send_chunk(self, child: Child, slot: Slot) -> None:
        backlog = self._backlog
        first = backlog.popleft()
        chunk = [first]
        size = 0 if first.alone or first.unchunked else self.chunk_size(first.pace_key)
        slot.fast = size > 0
        # The last tasks are shared out evenly, so that the slots finish together.
        size = min(size, len(backlog) // (len(self._children) * len(child.slots)) + 1)
        if self._max_items:
            size = min(size, self._max_items - child.tasks_sent)
        take = backlog.popleft
        chunk += [take() for _ in range(size - 1 if self.uniform else self._alike(first, size - 1))]
        if first.followers:
            chunk = [first, *first.followers]
            first.followers, first.sent_once = (), True
        data = wire.Encoded([task.payload for task in chunk])
        self._task_bytes = data.size // len(chunk)
        while len(chunk) > 1 and not chunk[-1].sent_once and data.size > 2 * _CHUNK_BYTES:
            fitting = max(1, len(chunk) * _CHUNK_BYTES // data.size)
            backlog.extendleft(reversed(chunk[fitting:]))
            del chunk[fitting:]
            data = wire.Encoded([task.payload for task in chunk])
        (child.slots[0] if first.alone else slot).send(chunk, data)
        child.tasks_sent += len(chunk)
        if self._max_items and child.tasks_sent >= self._max_items:
            child.retiring = True

    def _alike(self, first: Task, most: int) -> int:
        """How many tasks at the front of the backlog may share a chunk with `first`."""
        pace_key, group, max_slots = first.pace_key, first.group, first.max_slots
        count = 0
        for task in islice(self._backlog, max(most, 0)):
            if task.pace_key != pace_key or task.alone or task.unchunked:
                break
            if task.group != group or task.max_slots != max_slots:
                break
            count += 1
        return count
