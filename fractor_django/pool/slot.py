"""The pool's side of one slot: what was sent to it, and what has come back."""

import fcntl
import os
import select
import sys
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from multiprocessing.context import SpawnContext
from time import monotonic
from typing import Any

from fractor_django.core.exceptions import WorkerStartError

from . import wire
from .handler import SlotEnds
from .task import Task

# The most that Linux allows by default.
_LARGE_PIPE = 2**20


class Slot:
    """The parent's ends of the pipes to one thread of a child. It never blocks on them.

    A semaphore holds a ticket for each task sent. The child takes one before it starts a task, so
    the tickets that the pool takes instead are exactly the tasks that will never start there.
    """

    def __init__(self, number: int, context: SpawnContext) -> None:
        try:
            self._tickets = context.Semaphore(0)
        except OSError as error:
            raise WorkerStartError(
                f"Child processes need POSIX semaphores, and none can be made here: {error}. "
                "On Linux they are files in /dev/shm, so mount that writable."
            ) from error
        inbox, self.inbox = context.Pipe(duplex=False)
        self.results, results = context.Pipe(duplex=False)
        self.ends = SlotEnds(number, inbox, results, self._tickets, boundary=os.urandom(16))
        self.number = number
        os.set_blocking(self.inbox.fileno(), False)
        os.set_blocking(self.results.fileno(), False)
        self.ready = False
        #: Whether the slot has asked for its process to be replaced.
        self.retired = False
        self.start_error: str | None = None
        #: The tasks that were sent and have no result yet, oldest first.
        self.tasks: deque[Any] = deque()
        self.open_chunks = 0
        #: Whether the child's chunks include tasks taken back, which new tickets would revive.
        self.revoked = False
        #: Whether the last chunk was of measured, fast work.
        self.fast = False
        self.group: Hashable = None
        #: When the first of `tasks` started, or when its clock was stopped.
        self.since = 0.0
        self.clock_stopped = False
        self.unsent: list[memoryview] = []
        #: The notes that have arrived, each with the task that sent it.
        self.notes: list[tuple[Any, bytes]] = []
        self._note = b""
        self._unread = bytearray()
        # A pipe can be full below its capacity, but not below half: past that, the child may wait.
        linux = sys.platform == "linux"
        capacity = fcntl.fcntl(self.results, fcntl.F_GETPIPE_SZ) if linux else select.PIPE_BUF
        self._half_pipe = capacity // 2

    def send(self, chunk: list[Task], data: wire.Encoded) -> None:
        """Send a chunk of tasks, whose payloads are encoded in `data`."""
        release = self._tickets.release
        for _ in chunk:
            release()
        if not self.tasks:
            self.since = monotonic()
        self.tasks.extend(chunk)
        self.open_chunks += 1
        self.group = chunk[0].group
        if data.size > _LARGE_PIPE and sys.platform == "linux":
            # Each pipeful costs a turn of the loop. A user's pipes have a quota, so few grow.
            with suppress(OSError):
                fcntl.fcntl(self.inbox, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
        self.unsent += data.framed()
        self.flush()

    def flush(self) -> None:
        try:
            unsent, written = self.unsent, os.writev(self.inbox.fileno(), self.unsent)
            while unsent and written >= len(unsent[0]):
                written -= len(unsent.pop(0))
            if written:
                unsent[0] = unsent[0][written:]
            if self.open_chunks == 1:
                # A task cannot start before all of its chunk has arrived.
                self.since = monotonic()
        except BlockingIOError:
            pass
        except BrokenPipeError:
            # The child is dead, as the pool's next inspection will find.
            self.unsent.clear()

    def take_back(self, keep: int = 0) -> list[Task]:
        """Remove and return the tasks that have not started, leaving `keep` tasks in all."""
        unstarted = []
        while len(self.tasks) > keep and self._tickets.acquire(False):
            unstarted.append(self.tasks.pop())
        self.revoked = self.revoked or bool(unstarted)
        return unstarted[::-1]

    def read(self) -> list[Task]:
        """Read the child's messages, and return the tasks that have finished."""
        known = len(self._unread)
        try:
            while data := os.read(self.results.fileno(), 1 << 16):
                self._unread += data
                if len(data) < 1 << 16:
                    break
        except BlockingIOError:
            pass
        maybe_blocked = len(self._unread) > max(known, self._half_pipe)
        finished: list[Task] = []
        answered, noted = self.tasks.popleft, False
        messages = wire.take_messages(self._unread, self.ends.boundary, known)
        for kind, time, duration, body in messages:
            if kind == wire.RESULT:
                task = answered()
                task.outcome = body
                task.duration = duration
                task.ended = self.since = time
                finished.append(task)
            elif kind == wire.NOTE:
                noted = True
                self._add_piece(*body)
            elif kind == wire.CHUNK_END:
                self.open_chunks -= 1
                self.revoked = self.revoked and self.open_chunks > 0
            elif kind == wire.CLOCK:
                self.since, self.clock_stopped = time, not body
            elif kind == wire.READY:
                self.ready = True
            elif kind == wire.RETIRE:
                self.retired = True
            else:
                self.start_error = body
        # A task that fills the pipe with notes must not put off its own timeout.
        if maybe_blocked and (finished or not noted):
            # Time spent waiting for the pool to empty the pipe is no part of a task's timeout.
            self.since = monotonic()
        return finished

    def _add_piece(self, piece: bytes, start: int, length: int) -> None:
        # A note whose sending was interrupted never reaches its length, and is dropped.
        self._note = self._note + piece if start else piece
        if len(self._note) == start + len(piece) == length:
            self.notes.append((self.tasks[0], self._note))
            self._note = b""

    def close(self) -> None:
        self.inbox.close()
        self.results.close()

    def post(self, message: Any) -> None:
        """Send a message that is no chunk. `None` ends the slot."""
        self.unsent += wire.Encoded(message).framed()
        self.flush()
