"""Asks which queues a claim will take from before the record that precedes it, to save a trip."""

from collections.abc import Collection

from fractor_django.store.backends.database import Database

from .claim import MAY_CLAIM, READY_QUEUES

_OPEN = f"SELECT queue FROM {{rows: queue text}} AS found WHERE {MAY_CLAIM}"


class Lookahead:
    """The ready queues at a transaction's start, and which of `expected` are open to a claim."""

    def __init__(self, db: Database, supervisor_id: int, expected: Collection[str]) -> None:
        self._db, self._expected = db, expected
        self._ready: list[tuple[str]] = []
        self._open: list[tuple[str]] = []
        db.later(READY_QUEUES, supervisor_id, then=self._ready.extend)
        if expected:
            db.later(_OPEN, list(zip(expected)), supervisor_id, then=self._open.extend)

    def ready_queues(self) -> list[str] | None:
        """With those that the transaction has since given work. `None` if one was not expected.

        Call it after a query, which has brought the answers.
        """
        ready = [queue for (queue,) in self._ready]
        readied = (+self._db.readied).keys() - ready
        if not readied.issubset(self._expected):
            return None
        return ready + [queue for (queue,) in self._open if queue in readied]
