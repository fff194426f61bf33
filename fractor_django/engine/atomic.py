"""The transaction that atomic jobs commit their writes and their outcomes in."""

from contextlib import AbstractContextManager, ExitStack

from django.db import transaction

from fractor_django.store import attempts
from fractor_django.store.connect import database
from fractor_django.store.outcomes import Claim


class SharedTransaction:
    """Fast atomic jobs share one, each in a savepoint of its own."""

    def __init__(self) -> None:
        self.results: list[tuple[Claim, str]] = []
        self._db = database()
        self._stack = ExitStack()
        self._stack.enter_context(self._db.atomic())

    def savepoint(self) -> AbstractContextManager[None]:
        return transaction.atomic(self._db.connection.alias)

    def undo_savepoint(self) -> None:
        """Have the open savepoint rolled back when it ends."""
        transaction.set_rollback(True, self._db.connection.alias)

    def check_sound(self) -> None:
        """Raise if the job caught a database error, as Django then rolls its writes back."""
        self._db.connection.validate_no_broken_transaction()

    def commit(self) -> None:
        """Raise, with nothing written, unless every claim still stands."""
        with self._stack:
            if self.results:
                attempts.commit_results(self._db, self.results)
