"""The transaction in which one atomic attempt commits its writes with its result."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Self

from fractor_django.store.backends.connect import database, sqlstate_of
from fractor_django.store.items import attempts
from fractor_django.store.states.outcomes import Claim

_SERIALIZATION_FAILURE = "40001"


def lost_a_conflict(error: Exception) -> bool:
    """Under SERIALIZABLE, the engine's own last statement makes unrelated jobs conflict."""
    return sqlstate_of(error) == _SERIALIZATION_FAILURE


class AtomicAttempt:
    """An open transaction. Leaving its `with` block rolls it back, unless `commit` was called."""

    def __init__(self) -> None:
        self._db = database()
        self._keep = False
        # Under `drain()`, the test's transaction may have `on_commit` callbacks of its own.
        self._earlier_callbacks = len(self._db.connection.run_on_commit)
        with ExitStack() as stack:
            stack.enter_context(self._db.turn_at_long_writes())
            stack.enter_context(self._db.atomic())
            stack.callback(self._end)
            self._db.cancelled_in_attempt = set()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def mark(self, results: list[tuple[Claim, str]], settings_changed: bool) -> None:
        """Write the results. Raise if a claim is stale or the job broke the transaction."""
        with self.as_engine(settings_changed):
            for claim, result_json in results:
                attempts.commit_result(self._db, claim, result_json)

    def as_engine(self, settings_changed: bool) -> AbstractContextManager[None]:
        """Wraps the store's statements, which a role that the job has set may not be allowed."""
        return self._db.as_connected() if settings_changed else nullcontext()

    def take_callbacks(self) -> list[Callable[[], object]]:
        """Take over the job's `on_commit` callbacks: Django would skip those after an error."""
        registered = self._db.connection.run_on_commit
        callbacks = [callback for _, callback, _ in registered[self._earlier_callbacks :]]
        del registered[self._earlier_callbacks :]
        return callbacks

    def commit(self) -> None:
        self._keep = True
        self._stack.close()

    def _end(self) -> None:
        self._db.cancelled_in_attempt = None
        if not self._keep:
            self._db.connection.needs_rollback = True
