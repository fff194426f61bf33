"""Every way by which work reaches the stations: lists, iterators, polled sources and a queue."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from time import monotonic
from typing import Any

from fractor_django.core.work import Work

from .item import UNPACKED, Item
from .routing import Destination, Routes
from .source import Source
from .station import Station
from .work_queue import WorkQueue

logger = logging.getLogger("fractor_django")

WorkSource = Callable[[], Iterable[Work[Any]] | Work[Any] | None]

POLL_SECONDS = 0.1
_NUMBERS_PER_SOURCE = 2**40


class Intake:
    """Only `add` and `poll` may be called from another thread."""

    def __init__(self, stations: list[Station]) -> None:
        self.routes = Routes(stations)
        self.queue: WorkQueue | None = None
        #: Whether a caller's iterator or function is running.
        self.reading = False
        self._stations = stations
        self._arrivals: deque[tuple[Station, Item]] = deque()
        self._sources: deque[Source] = deque()
        self._polled: list[WorkSource] = []
        self._next_poll = 0.0
        self._number = 0
        self._numbering = threading.Lock()

    @property
    def exhausted(self) -> bool:
        return not self._sources and not self._arrivals

    @property
    def waiting(self) -> int:
        """How many items are known of that have not reached a station."""
        return len(self._arrivals) + (0 if self.queue is None else len(self.queue))

    def add(self, works: Iterable[Work[Any]], to: Destination | None) -> None:
        routes = self.routes.to(to)
        if isinstance(works, list | tuple):
            # Already in memory, so it is checked at once and all of it is ranked by priority.
            stations = [routes[type(work)] for work in works]
            first, now = self._reserve(len(works)), monotonic()
            items = [Item(UNPACKED, work, number, now) for number, work in enumerate(works, first)]
            self._arrivals.extend(zip(stations, items, strict=True))
        else:
            self._sources.append(Source(iter(works), routes, self._reserve(_NUMBERS_PER_SOURCE)))

    def poll(self, source: WorkSource) -> None:
        self._polled.append(source)

    def read(self) -> float | None:
        """Take in what there is room for, and return how soon to be called again."""
        for station in self._stations:
            self.give_back(station, station.surplus())
        self.reading = True
        try:
            patience = self._read_polled()
            self._admit_arrivals()
            if self._sources and self._read_sources():
                patience = 0
        finally:
            self.reading = False
        if self.queue is not None:
            self._read_queue(self.queue)
        return patience

    def give_back(self, station: Station, items: list[Item]) -> None:
        """Let items that have not started wait where they did before."""
        fresh = []
        for item in items:
            if item.queued and not (item.failures or item.crashes or item.alone):
                fresh.append(item)
            else:
                station.waiting.add(item)
        if fresh and self.queue is not None:
            self.queue._restore(fresh)

    def take_unfinished(self) -> Iterator[Work[Any]]:
        """Remove all that has no result. What came from the queue goes back there."""
        self._admit_arrivals()
        items = [item for station in self._stations for item in station.take_unfinished()]
        if self.queue is not None:
            self.queue._restore([item for item in items if item.queued])
        items = sorted((item for item in items if not item.queued), key=attrgetter("number"))
        unread = [self._sources.popleft().works for _ in range(len(self._sources))]
        return chain([item.work for item in items], *unread)

    def _reserve(self, count: int) -> int:
        with self._numbering:
            self._number += count
            return self._number - count

    def _admit_arrivals(self) -> None:
        for _ in range(len(self._arrivals)):
            station, item = self._arrivals.popleft()
            station.waiting.add(item)

    def _read_sources(self) -> bool:
        """Read the oldest source of each pool, and return whether any was read."""
        served: set[Station] = set()
        any_read = False
        for source in list(self._sources):
            if served.issuperset(source.routes.stations):
                continue
            if wanted := source.wanted():
                any_read = True
                source.read(wanted)
            if source.exhausted:
                self._sources.remove(source)
            else:
                served.update(source.routes.stations)
        return any_read

    def _read_polled(self) -> float | None:
        if not self._polled:
            return None
        now = monotonic()
        if now >= self._next_poll:
            if not self.exhausted or not any(station.room() for station in self._stations):
                return POLL_SECONDS
            self._next_poll = now + POLL_SECONDS
            for source in self._polled:
                try:
                    works = source()
                    self.add([works] if isinstance(works, Work) else list(works or ()), None)
                except Exception:
                    logger.exception("The work source %r failed. It will be polled again.", source)
        return self._next_poll - monotonic()

    def _read_queue(self, queue: WorkQueue) -> None:
        for station in self._stations:
            if len(queue) and (room := station.room()):
                classes = [cls for cls, routed in self.routes.copy().items() if routed is station]
                station.feed()
                station.hand_over(queue._take(room, classes))
