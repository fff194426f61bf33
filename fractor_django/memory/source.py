"""Reads an iterable of work a little ahead of the pools."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

from fractor_django.core.work import Priority, Work

from .item import Item
from .routing import Routes

# Priorities can only be honoured among the items that have been read.
_AHEAD_ITEMS = 1000
_AHEAD_BYTES = 32 * 2**20
# Reading stops the supervisor from doing anything else, so it is done in slices.
_SLICE_SECONDS = 0.005
# Where work is routed, one pool's items pile up while another's are looked for.
_PILE_LIMIT = 20_000


class Source:
    """Its items are numbered from `number` on."""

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
        for station in self.routes.stations:
            waiting = station.waiting
            # What was added after this source does not count against it.
            overtaken = waiting and waiting[0] > last
            held = (0 if overtaken else len(waiting)) + len(station.delayed)
            if held >= _PILE_LIMIT:
                return 0
            held -= len(station.delayed)
            if held <= (demand := station.pool.demand()) + self._ahead // 2:
                wanted = max(wanted, demand + self._ahead - held)
        return wanted

    def read(self, wanted: int) -> None:
        routes, start = self.routes, self._first + self.count
        number, last = start, start + wanted
        size = 0
        deadline = monotonic() + _SLICE_SECONDS
        try:
            for work in self.works:
                station = routes[type(work)]
                now = monotonic()
                item = Item(work, number, now)
                number += 1
                if station.pack(item):
                    station.add(item)
                    if type(item.payload) in (bytes, str):
                        size += len(item.payload)
                if number == last or now > deadline or size > _AHEAD_BYTES:
                    break
            else:
                self.exhausted = True
                return
        finally:
            self.count += number - start
        self._last_priority = work.priority
        count = number - start
        slow = count < 3 and now - deadline > -_SLICE_SECONDS / 2
        self._ahead = 0 if slow else min(_AHEAD_ITEMS, _AHEAD_BYTES * count // (size + 1))
