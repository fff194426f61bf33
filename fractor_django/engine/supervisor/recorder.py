"""The part of the dispatcher that records completions, and finds the one that cannot be."""

from collections import deque
from collections.abc import Iterable
from math import inf
from time import monotonic

from fractor_django.core.attempts.runner import raised
from fractor_django.engine.retry_decision import describe
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import is_lock_timeout
from fractor_django.store.backends.database import Database
from fractor_django.store.items.claim import Claimant
from fractor_django.store.items.record import record
from fractor_django.store.locks import locked_claims, locked_runs
from fractor_django.store.states.outcomes import (
    Claim,
    Completion,
    Failed,
    Released,
    Spawned,
    Succeeded,
)

from .error_log import ErrorLog, is_about_data, stops_everything
from .log_writer import LogWriter

MOST_RECORDED = 8000
# Bounds the memory of one statement, here and in the database.
MOST_RECORDED_CHARACTERS = 32 * 2**20
# What is locked is looked at again after a tenth of the time that it has been, within these bounds.
SOONEST_LOOK, LATEST_LOOK = 0.005, 0.1


class Recorder:
    """The completions of one supervisor's claims, from the pool until their commit is confirmed."""

    def __init__(self, claimant: Claimant, errors: ErrorLog, logs: LogWriter) -> None:
        self.succeeded = self.failed = 0
        #: The ids of the items that are claimed and not yet recorded.
        self.unrecorded: set[int] = set()
        self.waiting: list[Completion] = []
        #: The ids of the runs to settle with the next batch.
        self.unsettled: set[int] = set()
        #: The completions that failed even on their own. They are retried, and delay no other.
        self.deferred: deque[Completion] = deque()
        #: The completions whose rows another transaction holds, and when to look at them again.
        self.locked: list[Completion] = []
        self.look_at = inf
        self._locked_runs: set[int] = set()
        self._locked_since = inf
        self._claimant, self._errors, self._logs = claimant, errors, logs
        self._batch_size = MOST_RECORDED

    def release(self, claims: Iterable[Claim]) -> None:
        self.waiting += [Completion(claim, Released()) for claim in claims]

    def reconcile(self, db: Database) -> None:
        """Release the claims of a commit whose answer was lost, as no pool has them."""
        claims = supervisors.claims_of(db, self._claimant.id)
        self.release(claim for claim in claims if claim.id not in self.unrecorded)
        self.unrecorded.update(claim.id for claim in claims)

    def set_aside_locked(self, db: Database) -> None:
        """Leave in `waiting` and `unsettled` all that is free, and only that."""
        completions, run_ids = self.locked + self.waiting, self._locked_runs | self.unsettled
        with db.transaction():
            items = locked_claims(db, [each.claim for each in completions])
            runs = locked_runs(db, run_ids)
            # A commit would wait for the disk.
            db.connection.set_rollback(True)
        self.locked = [each for each in completions if each.claim.id in items]
        self.waiting = [each for each in completions if each.claim.id not in items]
        self._locked_runs, self.unsettled = runs, run_ids - runs
        now = monotonic()
        self._locked_since = min(self._locked_since, now) if items or runs else inf
        pause = min(max((now - self._locked_since) / 10, SOONEST_LOOK), LATEST_LOOK)
        self.look_at = now + pause if items or runs else inf

    def next_batch(self, most: int = MOST_RECORDED) -> list[Completion]:
        batch = self.waiting[: min(self._batch_size, most)]
        while len(batch) > 1 and _characters(batch) > MOST_RECORDED_CHARACTERS:
            batch = batch[: len(batch) // 2]
        return batch

    def confirm(self, batch: list[Completion], counted: list[Completion]) -> None:
        """Forget a committed `next_batch`. `counted` is what the store accepted of it."""
        del self.waiting[: len(batch)]
        self._batch_size = min(self._batch_size * 2, MOST_RECORDED)
        self._count(batch, counted)

    def record_apart(self, db: Database) -> bool:
        """Return whether the next batch commits by itself. If not, the next is half of it."""
        batch = self.next_batch()
        if (error := self._commit(db, batch)) is None:
            self.confirm(batch, [])
            return True
        self._batch_size = max(len(batch) // 2, 1)
        if len(batch) == 1:
            # The outcome is the cause only if a plain failure can be recorded in its place.
            failure = Failed(describe(raised(error)), "Its outcome could not be recorded.")
            if not is_about_data(error) or self._commit(db, [batch[0]._replace(outcome=failure)]):
                self._errors.failed(_task(batch[0]), error)
                self.deferred += batch
            del self.waiting[0]
            if is_lock_timeout(error):
                # Its like would each wait for the same lock.
                task = _task(batch[0])
                self.deferred += [each for each in self.waiting if _task(each) == task]
                self.waiting = [each for each in self.waiting if _task(each) != task]
        return False

    def retry_deferred(self, db: Database) -> None:
        """Record deferred completions until one fails, which then goes to the back."""
        while self.deferred and not self._errors.wait(task := _task(self.deferred[0])):
            if error := self._commit(db, [self.deferred[0]]):
                self._errors.failed(task, error)
                self.deferred.rotate(-1)
                return
            self.deferred.popleft()
            if task not in map(_task, self.deferred):
                self._errors.succeeded(task)

    def _commit(self, db: Database, batch: list[Completion]) -> Exception | None:
        """Record and count `batch` in a transaction of its own, or return why that failed."""
        try:
            with db.transaction():
                counted = record(db, batch, self._claimant.id)
        except Exception as error:
            if stops_everything(error):
                raise
            return error
        self._count(batch, counted)
        return None

    def _count(self, batch: list[Completion], counted: list[Completion]) -> None:
        self.unrecorded.difference_update([completion.claim.id for completion in batch])
        self._logs.forget(batch)
        kinds = [type(completion.outcome) for completion in counted]
        self.succeeded += (succeeded := kinds.count(Succeeded))
        self.failed += kinds.count(Failed) if succeeded < len(kinds) else 0


def _task(completion: Completion) -> str:
    claim = completion.claim
    return f"record {claim.name}" + (f" of run {claim.run_id}" if claim.run_id else "")


def _characters(batch: list[Completion]) -> int:
    total = 0
    for completion in batch:
        outcome = completion.outcome
        if type(outcome) is Succeeded:
            total += len(outcome.result_json)
        elif type(outcome) is Failed:
            report = outcome.report
            total += len(report.message) + len(report.context_json) + len(report.traceback or "")
        elif type(outcome) is Spawned:
            total += len(outcome.arguments_json)
    return total
