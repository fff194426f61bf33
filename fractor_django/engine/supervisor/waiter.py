"""The part of the dispatcher that sleeps, and knows when to wake."""

from collections.abc import Collection
from math import inf
from time import monotonic

from fractor_django.store.backends.database import Database, Watcher
from fractor_django.store.items import timers

from .error_log import ErrorLog
from .mailbox import Mailbox

#: The error log's name for making due work ready.
PROMOTE = "start delayed work"
# After a claim from idle, the CPU is left to the start of the job for this long.
HAND_OVER_SECONDS = 0.002
LOCKED_DUE_SECONDS = 0.02


class Waiter:
    """The dispatcher's timers, on the monotonic clock, and its watch on the database."""

    def __init__(self, mailbox: Mailbox, errors: ErrorLog) -> None:
        #: When delayed work is next due, and when to poll for pauses and cancellations.
        self.due_at = self.poll_at = 0.0
        #: When to try again what has failed, or was locked by a peer.
        self.retry_at = inf
        #: Whether the database has signalled new work since `due_at` was read.
        self.notified = False
        #: Whether the work that was last due turned out to be locked by another transaction.
        self.due_is_locked = False
        #: The queues that the database named as it last woke the dispatcher.
        self.named: Collection[str] = ()
        self._mailbox, self._errors = mailbox, errors
        self._watcher: Watcher | None = None

    def read_due(self, db: Database) -> float:
        """Update `due_at`, and return the seconds until delayed work is due."""
        self.notified = False
        wait = timers.seconds_until_due(db)
        wait = inf if wait is None else wait
        # Work that is overdue but locked must not make the dispatcher spin.
        least = LOCKED_DUE_SECONDS if self.due_is_locked and wait <= 0 else 0.001
        self.due_at = monotonic() + max(wait, least, self._errors.wait(PROMOTE))
        return wait

    def read_due_soon(self) -> None:
        self.notified = False
        self.due_at = min(self.due_at, monotonic() + HAND_OVER_SECONDS)

    def wait(self, db: Database, until: float, for_work: bool) -> bool:
        """Sleep until a timer, `until` or the doorbell. Return whether new work was signalled."""
        seconds = min(until, self.due_at, self.retry_at) - monotonic()
        if not for_work:
            self._mailbox.await_ring(seconds)
            return False
        self._watcher = self._watcher or db.watcher()
        signalled = self._watcher.wait(seconds, self._mailbox.doorbell)
        self.named = self._watcher.named
        self.notified = self.notified or signalled
        return signalled

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None
