"""The dispatcher, which talks to the database for the pools, in group commits.

One transaction records all that has ended, advances the workflows, and claims the next batch.
If that fails while the database is there, each part gets a transaction of its own for a while, so
that the one at fault delays no other. What another transaction has locked is set aside.
"""

from collections.abc import Callable, Collection
from functools import partial
from math import inf
from time import monotonic, sleep
from typing import TypeVar

from django.db import connections

from fractor_django.conf import config
from fractor_django.core.loggers import logger
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import database, giving_way, is_lock_timeout
from fractor_django.store.backends.database import Database
from fractor_django.store.items import timers
from fractor_django.store.items.claim import ready_queues
from fractor_django.store.items.logs import ClaimLog, write_logs
from fractor_django.store.items.lookahead import Lookahead
from fractor_django.store.items.record import record
from fractor_django.store.states.outcomes import Completion, Succeeded

from .claimer import Claimer
from .error_log import RETRY_SECONDS, ErrorLog, is_outage, stops_everything
from .handover import MOST_HANDED_OVER, hand_over
from .log_writer import LogWriter
from .mailbox import Delivery, Mailbox
from .recorder import MOST_RECORDED, Recorder
from .registration import Registration
from .waiter import PROMOTE, Waiter

T = TypeVar("T")

# How often a supervisor that has claims polls for pauses and cancellations.
POLL_SECONDS = 0.08
# How long after a failure the parts of the group commit stay apart.
APART_SECONDS = 3 * RETRY_SECONDS
# After this many lock timeouts in a row whose cause was not found, the parts are tried apart.
MOST_LOCK_TIMEOUTS = 3
# On SQLite all other writers wait for a group commit, so it is sized to take about this long.
TURN_SECONDS = 0.025
FEWEST_IN_TURN = 50


class Dispatcher:
    """The loop over a claimer, a recorder and a waiter. A thread calls `run`, and a test `step`.

    `is_done` is asked whenever the supervisor has no claims and finds no work.
    """

    def __init__(
        self, mailbox: Mailbox, registration: Registration, is_done: Callable[[], bool] | None
    ) -> None:
        self._mailbox, self._registration, self._is_done = mailbox, registration, is_done
        self._claimant, self._errors = registration.claimant, ErrorLog()
        self._logs = LogWriter(mailbox.logs)
        self.recorder = Recorder(self._claimant, self._errors, self._logs)
        self.claimer = Claimer(mailbox, self._claimant, self.recorder)
        self.waiter = Waiter(mailbox, self._errors)
        # The runs that failed to settle, and wait for the next retry.
        self._deferred_runs: set[int] = set()
        self._reconcile_at = self._reconcile_until = inf
        self._apart_until = 0.0
        self._lock_timeouts, self._most = 0, MOST_RECORDED

    @giving_way()
    def run(self) -> None:
        failures, outage, running, worked_at = 0, None, True, monotonic()
        while running:
            try:
                (db := database()).dedicate()
                running = self.step(db)
                if running and not self._has_work():
                    self._wait(db)
                if running and outage is not None:
                    logger.warning("The database is back.")
                failures, outage, worked_at = 0, None, monotonic()
            except BaseException as error:
                # A whole table is locked, as by a migration.
                if is_lock_timeout(error) and monotonic() - worked_at < config().lease:
                    continue
                if is_outage(error):
                    # The error may change during one outage, and the new one is logged too.
                    if str(error) != outage:
                        outage = str(error)
                        logger.error("Waiting for the database: %s", error)
                    self._registration.lost_contact()
                else:
                    self._errors.failed("look after the queues", error)
                failures += 1
                self._disconnect()
                self._start_reconciling()
                sleep(min(0.02 * 2 ** min(failures, 10), 1))
        self._disconnect()

    def step(self, db: Database) -> bool:
        """Do what is due, and never sleep. Return false once the supervisor has signed out."""
        mailbox, recorder, waiter = self._mailbox, self.recorder, self.waiter
        closing = mailbox.closing
        mailbox.clear_wake_ups()
        while mailbox.completions:
            recorder.waiting += mailbox.completions.popleft()
        while closing and mailbox.deliveries:
            recorder.release(mailbox.deliveries.pop()[1].every_claim)
        now = monotonic()
        if now >= self._reconcile_at:
            self._reconcile(db, now)
        if now >= waiter.retry_at:
            self._retry(db)
        if now >= recorder.look_at or (recorder.look_at < inf and recorder.waiting):
            recorder.set_aside_locked(db)
        if self._has_work() or now >= waiter.due_at:
            (self._commit_apart if now < self._apart_until else self._commit_together)(db)
        if closing and not (recorder.waiting or recorder.locked):
            if count := len(recorder.deferred):
                logger.error("%d work item(s) could not be recorded, and will run again.", count)
            self._registration.sign_out()
            return False
        self._store_logs(db, self._logs.overdue(db))
        if now >= waiter.poll_at and recorder.unrecorded:
            self._poll_instructions(db)
        return True

    def _has_work(self) -> bool:
        recorder, claimer = self.recorder, self.claimer
        return bool(recorder.waiting or recorder.unsettled or claimer.with_demand() - claimer.empty)

    def _commit_together(self, db: Database) -> None:
        recorder, waiter = self.recorder, self.waiter
        batch, due = recorder.next_batch(self._most), monotonic() >= waiter.due_at
        writes, queues = batch or recorder.unsettled, None
        named, waiter.named = waiter.named, ()
        if named and not (writes or due) and self._claim_named(db, named):
            return
        # With nothing to write, a read comes first, so that an idle supervisor takes no lock.
        if not writes:
            due = due and waiter.read_due(db) <= 0
            queues = None if due else ready_queues(db, self._claimant.id)
            if not (due or queues):
                self.claimer.empty.update(range(len(self._mailbox.orders)))
                waiter.read_due(db)
                return
        try:
            with db.transaction():
                began = monotonic()
                ahead = self._look_ahead(db, batch)
                counted = record(db, batch, self._claimant.id, recorder.unsettled) if writes else []
                self._logs.write_with(db, batch)
                if due:
                    timers.promote_due(db)
                    waiter.due_is_locked = not db.readied
                deliveries = self.claimer.claim(db, ahead.ready_queues() if ahead else queues)
                took = monotonic() - began
        except Exception as error:
            self._after_failure(db, error)
            return
        self._lock_timeouts = 0
        if not db.shared:
            self._fit_turn(max([len(batch), *[len(c.claims) for _, c in deliveries]]), took)
        if not recorder.unrecorded:
            # The claim has just seen the pauses, and nothing new has been cancelled.
            waiter.poll_at = monotonic() + POLL_SECONDS
        recorder.confirm(batch, counted)
        recorder.unsettled = set()
        hand_over(counted, deliveries)
        self._deliver(deliveries)
        # A retry, a snooze or a limit may have delayed an item.
        if (
            due
            or any(claimed.set_aside for _, claimed in deliveries)
            or any([type(c.outcome) is not Succeeded or c.claim.limits_json for c in batch])
        ):
            waiter.read_due(db)
        elif waiter.notified or not batch:
            # The wake-up may have been for delayed work too.
            if any(claimed.claims for _, claimed in deliveries):
                waiter.read_due_soon()
            else:
                waiter.read_due(db)

    def _claim_named(self, db: Database, queues: Collection[str]) -> bool:
        """Claim from these without asking first, and undo that unless just they were ready."""
        try:
            with db.transaction():
                ahead = Lookahead(db, self._claimant.id, ())
                deliveries = self.claimer.claim(db, list(queues))
                db.flush()
                if set(ahead.ready_queues() or ()) != set(queues):
                    db.connection.set_rollback(True)
                    db.readied.clear()
                    self.claimer.empty.clear()
                    self._claimant.known_since = 0
                    return False
        except Exception as error:
            self._after_failure(db, error)
            return True
        if not self.recorder.unrecorded:
            self.waiter.poll_at = monotonic() + POLL_SECONDS
        self._deliver(deliveries)
        self.waiter.read_due_soon()
        return True

    def _look_ahead(self, db: Database, batch: list[Completion]) -> Lookahead | None:
        """The record's first statement takes the question along, and has brought the answer."""
        if not (db.shared and 0 < len(batch) <= MOST_HANDED_OVER and self.claimer.with_demand()):
            return None
        # A run's next job is most often on the queue of the last.
        expected = {each.claim.queue for each in batch if each.claim.run_id}
        return Lookahead(db, self._claimant.id, expected)

    def _fit_turn(self, size: int, took: float) -> None:
        if took > TURN_SECONDS or size >= self._most:
            fitting = int(size * TURN_SECONDS / max(took, TURN_SECONDS / 2))
            # One slow commit may be the host's fault.
            self._most = self.claimer.most = max(fitting, self._most // 4, FEWEST_IN_TURN)

    def _after_failure(self, db: Database, error: Exception) -> None:
        if stops_everything(error):
            raise error
        if is_lock_timeout(error):
            self.claimer.empty.clear()
            before = len(self.recorder.waiting), len(self.recorder.unsettled)
            self.recorder.set_aside_locked(db)
            found = before != (len(self.recorder.waiting), len(self.recorder.unsettled))
            self._lock_timeouts = 0 if found else self._lock_timeouts + 1
            if self._lock_timeouts < MOST_LOCK_TIMEOUTS:
                return
        elif not self._errors:
            logger.warning("A group commit failed, so its parts are tried apart: %r", error)
        self._start_reconciling()
        self._keep_apart()

    def _commit_apart(self, db: Database) -> None:
        recorder, claimer = self.recorder, self.claimer
        self._store_logs(db, self._logs.of(recorder.next_batch()))
        if recorder.waiting and not recorder.record_apart(db):
            self._keep_apart()
        for run_id in sorted(recorder.unsettled):
            settle = partial(record, db, [], self._claimant.id, [run_id])
            if self._try_part(db, f"settle run {run_id}", settle) is None:
                self._deferred_runs.add(run_id)
            recorder.unsettled.remove(run_id)
        if self.waiter.read_due(db) <= 0:
            self._try_part(db, PROMOTE, partial(timers.promote_due, db))
        empty = claimer.with_demand()
        for queue in ready_queues(db, self._claimant.id) if empty else []:
            take = partial(claimer.claim, db, [queue])
            if deliveries := self._try_part(db, f"claim work from the queue {queue!r}", take):
                self._deliver(deliveries)
                empty &= claimer.empty
        claimer.empty = empty
        self.waiter.read_due(db)

    def _store_logs(self, db: Database, logs: list[ClaimLog]) -> None:
        """Store these in a transaction of their own. If that fails, their work is not held up."""
        if logs:
            write = partial(write_logs, db, logs)
            for log, count in self._try_part(db, "store what jobs have logged", write) or ():
                log.written = count

    def _try_part(self, db: Database, task: str, part: Callable[[], T]) -> T | None:
        """Give `part` a transaction of its own. `None` if it fails, or did a moment ago."""
        if not self._errors.wait(task):
            try:
                with db.transaction():
                    result = part()
            except Exception as error:
                if stops_everything(error):
                    raise
                self._errors.failed(task, error)
                self._start_reconciling()
            else:
                self._errors.succeeded(task)
                return result
        self._keep_apart()
        return None

    def _keep_apart(self) -> None:
        self._apart_until = monotonic() + APART_SECONDS
        self.waiter.retry_at = min(self.waiter.retry_at, monotonic() + RETRY_SECONDS)

    def _retry(self, db: Database) -> None:
        self.recorder.retry_deferred(db)
        self.waiter.retry_at = monotonic() + RETRY_SECONDS if self.recorder.deferred else inf
        self.claimer.empty.clear()
        if self._deferred_runs:
            self.recorder.unsettled |= self._deferred_runs
            self._deferred_runs.clear()
            self._keep_apart()

    def _start_reconciling(self) -> None:
        """A transaction has raised. What it read may be false, and it may yet have committed."""
        if self._reconcile_at == inf:
            self._reconcile_at = 0.0
        self._reconcile_until = inf
        self.claimer.empty.clear()

    def _reconcile(self, db: Database, now: float) -> None:
        """This goes on for a lease from when the database is back, however long that has taken."""
        recorder = self.recorder
        recorder.reconcile(db)
        self._reconcile_until = min(self._reconcile_until, now + config().lease)
        # An item's unrecorded completion hides a later claim of it.
        goes_on = now < self._reconcile_until or recorder.locked or recorder.deferred
        self._reconcile_at = monotonic() + 1 if goes_on else inf

    def _deliver(self, deliveries: list[Delivery]) -> None:
        self.claimer.deliver(deliveries)
        if any(claimed.contended for _, claimed in deliveries):
            self.waiter.retry_at = monotonic() + 0.005

    def _poll_instructions(self, db: Database) -> None:
        self.waiter.poll_at = monotonic() + POLL_SECONDS
        instructions = supervisors.instructions(db, self._claimant.id)
        self.waiter.read_due(db)
        if instructions.paused or instructions.cancelled:
            self._mailbox.instructions = instructions
            self._mailbox.wake_loop()

    def _wait(self, db: Database) -> None:
        has_demand, has_claims = bool(self.claimer.with_demand()), self.recorder.unrecorded
        if self._is_done and has_demand and not has_claims and self._is_done():
            self._mailbox.out_of_work = True
            self._mailbox.wake_loop()
        until = self.waiter.poll_at if has_claims else monotonic() + (0.1 if self._is_done else 1)
        until = min(until, self.recorder.look_at)
        if self.waiter.wait(db, until, for_work=has_demand):
            self.claimer.empty.clear()

    def _disconnect(self) -> None:
        self.waiter.close()
        connections.close_all()
