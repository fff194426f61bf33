"""Makes the rows of declared schedules match this process's code."""

from collections import defaultdict

from django.conf import settings

from fractor_django.core.loggers import logger
from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.schedules import editing, legacy, peers

from .declared import Declaration, identity
from .rules import next_slot
from .target import is_target


class Sync:
    """One pass over the declared schedules, in a transaction that excludes other passes."""

    def __init__(self, db: Database, now: float, with_legacy: bool) -> None:
        self._db, self._now = db, now
        self._rows = editing.declared_rows(db)
        self._legacy = legacy.lock_rows(db) if with_legacy else {}
        self._peers = peers.known_targets(db)

    def follow_inputs(self, declarations: list[Declaration]) -> None:
        """Renumber the rows of schedules with the same times, so that each keeps its own state."""
        keys_of: dict[object, list[str]] = defaultdict(list)
        for key, (_, terms) in self._rows.items():
            keys_of[identity(terms)].append(key)
        displaced = []
        for each in declarations:
            keys = keys_of[identity(each.terms)]
            if own := next((key for key in each.keys if key in keys), None):
                keys.remove(own)
            else:
                displaced.append((each, keys))
        moves = [(each, self._rows.pop(keys.pop())[0]) for each, keys in displaced if keys]
        if moves:
            taken = [key for each, _ in moves for key in each.keys if key in self._rows]
            removed = [self._rows.pop(key)[0] for key in taken]
            editing.rearrange(self._db, {row_id: each.terms for each, row_id in moves}, removed)
            self._rows |= {each.keys[0]: (row_id, each.terms) for each, row_id in moves}

    def keep(self, declared: Declaration) -> None:
        """Give a declaration its row, which takes over from those of former names and of 0.1.0."""
        db, terms = self._db, declared.terms
        keys = [key for key in declared.keys if key in self._legacy]
        inherited = [self._legacy.pop(key) for key in keys]
        for key in keys:
            legacy.remove(db, key)
        key = next((key for key in declared.keys if key in self._rows), "")
        if not key:
            self._add(terms, inherited)
            return
        schedule_id, stored = self._rows.pop(key)
        if self._is_in_use(stored.target):
            terms = terms._replace(name=stored.name, target=stored.target, declared_key=key)
        if terms != stored:
            editing.change(db, schedule_id, terms)

    def spare(self, declared: Declaration) -> None:
        """Leave the rows of a faulty declaration as they are."""
        for key in declared.keys:
            self._rows.pop(key, None)
            self._legacy.pop(key, None)

    def remove_the_rest(self) -> None:
        for schedule_id, terms in self._rows.values():
            if self._is_ours_to_remove(terms.target):
                editing.remove(self._db, schedule_id)
        for key, row in self._legacy.items():
            if self._is_ours_to_remove(row.target):
                legacy.remove(self._db, key)

    def follow_renames(self, former_names: set[str]) -> set[str]:
        """Give run-time schedules their targets' new names. Return the names that must wait."""
        waiting = set(filter(self._is_in_use, former_names))
        for former in former_names - waiting:
            editing.retarget(self._db, former, registry.current_name(former))
        return waiting

    def _add(self, terms: editing.Terms, inherited: list[legacy.LegacyRow]) -> None:
        next_at = max((row.next_at for row in inherited if row.next_at), default=None)
        next_at = next_at or next_slot(terms.expression, terms.tz or settings.TIME_ZONE, self._now)
        if not editing.put(self._db, terms, next_at, any(row.paused for row in inherited)):
            logger.error("The declared schedule %r cannot fire: another has its name.", terms.name)

    def _is_in_use(self, former: str) -> bool:
        """Whether a supervisor knows a class only by that name, and would miss a renamed row."""
        current = registry.current_name(former)
        return any(former in names and current not in names for names in self._peers)

    def _is_ours_to_remove(self, target: str) -> bool:
        return is_target(target) or not any(target in names for names in self._peers)
