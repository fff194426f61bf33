"""Fires the schedules that are due.

A row moves on in the transaction that starts its work, so a slot fires once however many hosts run.
"""

from collections import defaultdict
from datetime import UTC, datetime
from math import inf

from django.db import InterfaceError, OperationalError

from fractor_django.core.loggers import logger
from fractor_django.core.result import text_of
from fractor_django.core.text import storable
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database, exclusively, is_lock_timeout, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.items.claim import Claimant
from fractor_django.store.schedules import firing, legacy, peers
from fractor_django.store.schedules.firing import ScheduleRow

from .declared import declarations, declarations_by_key
from .rules import Decision, decide
from .starting import start
from .syncing import Sync
from .target import is_target

POLL_SECONDS = 1.0
# The wait after a look that found the due rows locked.
CONTENDED_SECONDS = 0.2
SYNC_SECONDS = 60.0
# A row that could not fire stays due, and is tried again this often.
RETRY_SECONDS = 60.0
MOST_AT_ONCE = 250


def database_time() -> datetime:
    """The database's time, which schedules go by because hosts' clocks may differ."""
    return datetime.fromtimestamp(database().now(), UTC)


class Scheduler:
    """The firer of schedules, driven by repeated calls of `tick`."""

    def __init__(self, claimant: Claimant | None = None) -> None:
        #: The seconds until the next call of `tick` is of use.
        self.pause = POLL_SECONDS
        self._claimant = claimant
        self._declared = declarations_by_key()
        self._former_names = set(filter(is_target, registry.renamed))
        # The keys and targets that only other hosts' code has, as during a deployment.
        self._foreign: set[str] = set()
        self._synced_at: float | None = None

    def tick(self) -> bool:
        """Fire a page of the schedules that are due. Return true if there may be more."""
        db, now = database(), database_time().timestamp()
        try:
            self._sync_if_due(db, now)
        except OperationalError as error:
            if not is_lock_timeout(error):
                raise
            # Another supervisor is syncing, as when several start together.
            self.pause = CONTENDED_SECONDS
            return False
        earliest = firing.earliest(db, self._foreign)
        if earliest is None or earliest > now:
            self.pause = min((earliest or inf) - now, POLL_SECONDS)
            return False
        self.pause = CONTENDED_SECONDS
        return transact(lambda db: self._fire_page(db, now))

    def _sync_if_due(self, db: Database, now: float) -> None:
        first = self._synced_at is None
        if self._synced_at is None or abs(now - self._synced_at) >= SYNC_SECONDS:
            self._foreign.clear()
            # The newest supervisor's code decides. It puts right what one of old code has undone.
            if first or not (self._claimant and peers.has_newer(db, self._claimant.id)):
                self._sync(db, now, first)
            self._synced_at = now

    def _sync(self, db: Database, now: float, first: bool) -> None:
        with exclusively("schedules"):
            sync = Sync(db, now, legacy.has_table(db))
            found = [(each, each.fault()) for each in declarations()[0]]
            sync.follow_inputs([each for each, fault in found if not fault])
            for declared, fault in found:
                if not fault:
                    sync.keep(declared)
                    continue
                sync.spare(declared)
                for key in declared.keys:
                    self._declared.pop(key, None)
                if first:
                    logger.error(fault)
            sync.remove_the_rest()
            waiting = sync.follow_renames(self._former_names)
            if first:
                firing.retry_failed(db)
        self._former_names = waiting

    def _fire_page(self, db: Database, now: float) -> bool:
        due = firing.lock_due(db, now, self._foreign, MOST_AT_ONCE)
        self._note_foreign(db, due)
        rows = [row for row in due if row.source not in self._foreign]
        busy_since = firing.unfinished_since(db, [row for row in rows if row.overlap != "allow"])
        served_since = 0.0 if all([row.catch_up for row in rows]) else peers.served_since(db) or 0.0
        by_source: dict[str, list[tuple[ScheduleRow, Decision]]] = defaultdict(list)
        for row in rows:
            try:
                decision = decide(row, now, served_since, busy_since.get(row.id))
                by_source[row.source].append((row, decision))
            except ValueError as error:
                _fail(row, error, now)
        for decided in by_source.values():
            self._fire(db, decided, now)
        firing.save(db, rows)
        return bool(due)

    def _note_foreign(self, db: Database, rows: list[ScheduleRow]) -> None:
        self._foreign |= {row.declared_key for row in rows if row.declared_key} - {*self._declared}
        unknown = {row.target for row in rows if not (row.declared_key or is_target(row.target))}
        if unknown:
            self._foreign |= unknown & set().union(*peers.known_targets(db))

    def _fire(self, db: Database, decided: list[tuple[ScheduleRow, Decision]], now: float) -> None:
        firings = [(row, slot) for row, decision in decided for slot in decision.slots]
        before = [(row, row.last_item_id, row.last_run_id) for row, _ in decided]
        try:
            if firings:
                with db.transaction():
                    start(firings, self._declared)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:
            for row, item_id, run_id in before:
                row.last_item_id, row.last_run_id = item_id, run_id
                _fail(row, error, now)
            return
        for row, decision in decided:
            row.next_at, row.retry_at, row.error = decision.next_at, decision.retry_at, None
        for row, slot in firings:
            row.last_slot = slot
            logger.info("Schedule %r fires for %s.", row.name, datetime.fromtimestamp(slot, UTC))


def _fail(row: ScheduleRow, error: Exception, now: float) -> None:
    text = storable(text_of(error))
    if text != row.error:
        logger.error("Schedule %r cannot fire: %s", row.name, text)
    row.error, row.retry_at = text, now + RETRY_SECONDS
