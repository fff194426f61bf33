"""Reads an iterable of work a little ahead of the pools."""

from collections.abc import Iterator
from itertools import chain, islice
from time import monotonic
from typing import Any

from fractor_django.core.work import Priority, Work
from fractor_django.memory.runtime.item import UNPACKED, Item
from fractor_django.memory.runtime.pool_runner import PILE_LIMIT
from fractor_django.memory.runtime.serialization import SCALARS, packed_size

from .routing import Routes

# Priorities can only be honoured among the items that have been read.
_AHEAD_ITEMS = 1000
_AHEAD_BYTES = 32 * 2**20
# Reading blocks the supervisor's loop, so it is done in slices of this length.
_SLICE_SECONDS = 0.005
_SMALL = SCALARS - {str}
_SHORT = 1000


class Source:
    """An iterator of work, and how far it has been read. Its items are numbered from `number`."""

    def __init__(self, works: Iterator[Work[Any]], routes: Routes, number: int) -> None:
        self.works = works
        self.routes = routes
        self.count = 0
        self.exhausted = False
        self._first = number
        self._ahead = _AHEAD_ITEMS
        self._last_priority = Priority.NORMAL

    def wanted(self) -> int:
        """How many items to read now."""
        wanted = 0
        last = (self._last_priority, self._first + self.count)
        for runner in self.routes.runners:
            waiting = runner.waiting
            # Waiting items that rank behind this source's next one do not count as read ahead.
            overtaken = (waiting.first() or last) > last
            buffered = (0 if overtaken else len(waiting)) + len(runner.delayed)
            if buffered >= PILE_LIMIT:
                return 0
            buffered -= len(runner.delayed)
            if buffered <= (demand := runner.demand()) + self._ahead // 2:
                # With none read, the items behind would take all the demand before the next look.
                wanted = max(wanted, demand + self._ahead - buffered, int(overtaken))
        return wanted

    def read(self, wanted: int) -> None:
        routes, first = self.routes, self._first + self.count
        only, *others = routes.runners
        # Work that needs no routing, ranking, timeout or pickling takes a fast path.
        plain_class = Work if not others and only.timeout is None else None
        normal = Priority.NORMAL
        plain: list[Item] = []
        number, size = first - 1, 0
        now = monotonic()
        deadline = now + _SLICE_SECONDS
        try:
            for number, work in enumerate(islice(self.works, wanted), first):
                now = monotonic()
                if type(work) is plain_class and work.priority is normal and work.timeout is None:
                    input = work.input
                    if type(input) in _SMALL or (type(input) is str and len(input) < _SHORT):
                        plain.append(Item(input, work, number, now))
                        if now > deadline:
                            break
                        continue
                try:
                    runner, item = routes[type(work)], Item(UNPACKED, work, number, now)
                except (TypeError, ValueError):
                    # The error ends the run, so put the refused work back to stay pending.
                    self.works = chain([work], self.works)
                    raise
                if runner.pack(item):
                    runner.waiting.add(item)
                    size += packed_size(item.payload)
                if now > deadline or size > _AHEAD_BYTES:
                    break
            else:
                self.exhausted = number + 1 - first < wanted
        finally:
            only.waiting.extend(plain)
            self.count = number + 1 - self._first
        if count := number + 1 - first:
            self._last_priority = work.priority
            slow = count < 3 and deadline - now < _SLICE_SECONDS / 2
            self._ahead = 0 if slow else min(_AHEAD_ITEMS, _AHEAD_BYTES * count // (size + 1))
