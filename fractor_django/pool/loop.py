"""The event loop that drives a supervisor's pools. Other threads and signal handlers wake it."""

import atexit
import itertools
import multiprocessing
import os
import resource
import select
import threading
from collections.abc import Hashable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Protocol

from . import wire
from .process import Child, exit_if_importing_script

EXIT_SECONDS = 5.0
_STARTING_EXIT_SECONDS = 1.0
# A signal that another thread receives ends no wait, and only this thread runs its handler.
_LONGEST_WAIT = 1.0
_WAKE = wire.WAKEUP.pack(0)


class PolledPool(Protocol):
    """The part of `Pool` that a loop drives."""

    children: list[Child]

    def dispatch(self) -> None: ...
    def watched(self) -> Iterator[tuple[int, int]]: ...
    def poll_timeout(self) -> float | None: ...
    def collect(self, woken: set[int], descriptor_ready: bool, /) -> None: ...
    def load(self) -> int: ...
    def abort(self) -> None: ...


class Loop:
    """A `poll` loop over several pools. Only `wake` may be called from another thread."""

    def __init__(self) -> None:
        exit_if_importing_script()
        self.pools: list[PolledPool] = []
        self.slot_numbers = itertools.count(1)
        self._wakeup_reader, self.wakeup = multiprocessing.Pipe(duplex=False)
        os.set_blocking(self.wakeup.fileno(), False)
        # A late `wake` must not write to a descriptor that was closed and then reused.
        self._wakeup_lock = threading.RLock()
        # A slot takes two descriptors, and the usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 10_240:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(10_240, hard % 2**63), hard))
        # At exit, multiprocessing would wait for ever on the children of a loop left open.
        self._pid = os.getpid()
        atexit.register(self._close_at_exit)

    def wake(self) -> None:
        with self._wakeup_lock, suppress(OSError):
            os.write(self.wakeup.fileno(), _WAKE)

    def turn(self, timeout: float | None = None) -> None:
        """Send tasks to slots, wait up to `timeout` for an event, and read the results."""
        poll = select.poll()
        poll.register(self._wakeup_reader, select.POLLIN)
        waits = [_LONGEST_WAIT] if timeout is None else [_LONGEST_WAIT, timeout]
        for pool in self.pools:
            pool.dispatch()
            for descriptor, event in pool.watched():
                poll.register(descriptor, event)
            if (wait := pool.poll_timeout()) is not None:
                waits.append(wait)
        events = dict(poll.poll(max(min(waits), 0) * 1000))
        woken: set[int] = set()
        if events.pop(self._wakeup_reader.fileno(), None):
            woken.update(memoryview(os.read(self._wakeup_reader.fileno(), 1 << 16)).cast("I"))
        for pool in self.pools:
            pool.collect(woken, bool(events))
            pool.dispatch()

    def slots_on(self, group: Hashable) -> int:
        return sum(
            slot.group == group and slot.open_chunks > 0
            for pool in self.pools
            for child in pool.children
            for slot in child.slots
        )

    def close(self, grace: float = EXIT_SECONDS) -> None:
        """End every child. Idle ones get `grace` seconds to close their workers."""
        atexit.unregister(self._close_at_exit)
        try:
            leaving = [
                child
                for pool in self.pools
                for child in pool.children
                if not any(slot.tasks for slot in child.slots)
            ]
            for child in leaving:
                child.dismiss()
            now = monotonic()
            for child in leaving:
                # A child that is still starting may yet build a worker that needs closing.
                child.wait(now + min(grace, grace if child.ready else _STARTING_EXIT_SECONDS))
        finally:
            for pool in self.pools:
                pool.abort()
            self._wakeup_reader.close()
            with self._wakeup_lock:
                self.wakeup.close()

    def _close_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.close()
