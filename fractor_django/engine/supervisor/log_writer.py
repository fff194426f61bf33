"""The part of the dispatcher that stores what attempts have logged."""

from math import inf
from time import monotonic

from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.items.logs import ClaimLog, write_logs
from fractor_django.store.states.outcomes import Claim, Completion
from fractor_django.workflow.kinds import for_kind

#: The logs of the claims that are not yet recorded, by item id and fencing token.
ClaimLogs = dict[tuple[int, int], ClaimLog]

# How often the lines of running attempts are stored.
LIVE_SECONDS = 0.25


class LogWriter:
    """The writer of `logs`, to which the main loop adds a claim's lines before its completion."""

    def __init__(self, logs: ClaimLogs) -> None:
        self._logs = logs
        self._seen: set[ClaimLog] = set()
        self._look_at = -inf

    def of(self, batch: list[Completion]) -> list[ClaimLog]:
        if not self._logs:
            return []
        find = self._logs.get
        return [log for each in batch if (log := find((each.claim.id, each.claim.fencing_token)))]

    def write_with(self, db: Database, batch: list[Completion]) -> None:
        """Store the lines of `batch` in its transaction, before its items can be claimed again."""
        if logs := self.of(batch):
            write_logs(db, logs)

    def forget(self, batch: list[Completion]) -> None:
        if self._logs:
            for each in batch:
                self._logs.pop((each.claim.id, each.claim.fencing_token), None)

    def overdue(self, db: Database) -> list[ClaimLog]:
        """The logs with progress, or with new lines of an attempt that the last look saw too."""
        if not (self._logs or self._seen) or monotonic() < self._look_at:
            return []
        self._look_at = monotonic() + LIVE_SECONDS
        seen, self._seen = self._seen, set(self._logs.copy().values())
        # An atomic job holds SQLite's one write lock, so a write would only wait for its end.
        lasting = {log for log in seen & self._seen if db.shared or not _is_atomic(log.claim)}
        grown = {log for log in lasting if log.count > log.written}
        return [log for log in self._seen if log.progress or log in grown]


def _is_atomic(claim: Claim) -> bool:
    return for_kind(registry.specs[claim.name], claim.kind).atomic
