"""Gives each of SQLite's writers its turn.

A writer that finds the database locked sleeps for up to 100 ms between tries, so it would hardly
ever get in between a supervisor's transactions. File locks make a queue instead:

- `turn.lock` is held by a *serial* writer, which begins one transaction after another.
- `waiting.lock` is shared by the other writers, from their wish to write until they have begun.
  A serial writer lets those go first.
- `brief.lock` is held by one of those for its statement. SQLite's shortest sleep is 1 ms, in which
  ten such statements would fit.

The files decide only the order. SQLite's own lock still keeps the writers apart.
"""

import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock
from time import monotonic, sleep
from typing import Any, TypeVar

T = TypeVar("T")

SHORTEST_PAUSE, LONGEST_PAUSE = 0.0002, 0.005
# A serial writer gives way for as long as its last turn took, within these bounds. A writer that
# is stuck, or an endless stream of them, therefore slows it down and does not stop it.
LEAST_COURTESY, MOST_COURTESY = 0.002, 0.025
# How often, and for how long, a writer looks whether another's statement has ended.
BRIEF_PAUSE, BRIEF_PATIENCE = 0.00002, 0.002

is_write = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|BEGIN\s+(IMM|EXC))", re.IGNORECASE).match


class Turns:
    """The place of one sqlite3 connection, `raw`, in the queue of its database's writers."""

    def __init__(self, raw: Any, directory: str) -> None:
        self.held = False
        self._raw, self._directory = raw, directory
        self._turn = self._waiting = self._brief = -1
        self._began = self._took = 0.0
        self._files: list[int] = []
        weakref.finalize(self, _close, self._files)

    def write(self, statement: Callable[..., T], *arguments: Any) -> T:
        """Run a statement that takes SQLite's write lock, ahead of the next serial transaction."""
        if self.held or self._raw.in_transaction or not self._open(0):
            return statement(*arguments)
        flock(self._waiting, LOCK_SH)
        try:
            if not _is_free(self._turn, LOCK_SH):
                self._await_turn()
            patience = monotonic() + BRIEF_PATIENCE
            while not _take(self._brief, LOCK_EX) and monotonic() < patience:
                sleep(BRIEF_PAUSE)
            return statement(*arguments)
        finally:
            flock(self._brief, LOCK_UN)
            flock(self._waiting, LOCK_UN)

    @contextmanager
    def serial(self) -> Iterator[None]:
        """Wraps a transaction that is one of a long series."""
        if self.held or not self._open(os.O_CREAT):
            yield
            return
        try:
            flock(self._turn, LOCK_EX)
            patience = monotonic() + min(max(self._took, LEAST_COURTESY), MOST_COURTESY)
            while not _is_free(self._waiting, LOCK_EX) and monotonic() < patience:
                flock(self._turn, LOCK_UN)
                sleep(SHORTEST_PAUSE)
                flock(self._turn, LOCK_EX)
            self.held, self._began = True, monotonic()
            yield
        finally:
            self.end_turn()

    def end_turn(self) -> None:
        if self._files:
            flock(self._turn, LOCK_UN)
        if self.held:
            self.held, self._took = False, monotonic() - self._began

    def _await_turn(self) -> None:
        # `flock` has no timeout. After half of the connection's, SQLite's own wait takes over.
        [(milliseconds,)] = self._raw.execute("PRAGMA busy_timeout").fetchall()
        began = monotonic()
        while (waited := monotonic() - began) < milliseconds / 2000:
            sleep(min(max(waited / 50, SHORTEST_PAUSE), LONGEST_PAUSE))
            if _is_free(self._turn, LOCK_SH):
                return

    def _open(self, create: int) -> bool:
        """False where no supervisor has made the files, or this user may not read them."""
        if not self._files:
            try:
                if create:
                    os.makedirs(self._directory, exist_ok=True)
                for name in ("turn.lock", "waiting.lock", "brief.lock"):
                    path = f"{self._directory}/{name}"
                    self._files.append(os.open(path, os.O_RDONLY | create, 0o666))
            except OSError:
                _close(self._files)
                return False
            self._turn, self._waiting, self._brief = self._files
        return True


def _take(file: int, mode: int) -> bool:
    try:
        flock(file, mode | LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_free(file: int, mode: int) -> bool:
    if free := _take(file, mode):
        flock(file, LOCK_UN)
    return free


def _close(files: list[int]) -> None:
    while files:
        os.close(files.pop())
