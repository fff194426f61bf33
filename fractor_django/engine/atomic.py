"""The transaction that atomic jobs commit their writes and their outcomes in."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from django.db import transaction

from fractor_django.core.attempt import raised
from fractor_django.core.result import WorkResult
from fractor_django.store import attempts
from fractor_django.store.connect import database
from fractor_django.store.outcomes import Claim


class SharedTransaction:
    """Fast atomic jobs share one, each in a savepoint of its own."""

    def __init__(self) -> None:
        self.results: list[tuple[Claim, str]] = []
        self._db = database()
        with ExitStack() as stack:
            stack.enter_context(self._db.turn_at_long_writes())
            stack.enter_context(self._db.atomic())
            self._stack = stack.pop_all()

    def attempt(
        self, claim: Claim, call: Callable[[], str | WorkResult[Any]]
    ) -> str | WorkResult[Any]:
        """Keep the writes of `call` if it gives a result's JSON, and undo them if it fails."""
        connection = self._db.connection
        earlier = len(connection.run_on_commit)
        try:
            with transaction.atomic(connection.alias):
                outcome = call()
                if isinstance(outcome, str):
                    # If the job caught a database error, Django rolls its writes back.
                    connection.validate_no_broken_transaction()
                else:
                    transaction.set_rollback(True, connection.alias)
        except Exception as error:
            return raised(error)
        if isinstance(outcome, str):
            self.results.append((claim, outcome))
            # They run after later jobs, and must still see this one's language and context.
            connection.run_on_commit[earlier:] = [
                (savepoints, wraps(callback)(partial(copy_context().run, callback)), robust)
                for savepoints, callback, robust in connection.run_on_commit[earlier:]
            ]
        return outcome

    def commit(self) -> None:
        """Raise, with nothing written, unless every claim still stands."""
        with self._stack:
            if self.results:
                attempts.commit_results(self._db, self.results)
