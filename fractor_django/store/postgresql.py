"""What is particular to PostgreSQL: row locks, notifications, many hosts."""

import select
from time import monotonic
from typing import Any

from fractor_django.conf import config

from .database import Database

CHANNEL = "fractor"
# NOTIFY serialises commits, so a process sends at most one in this time. Whoever hears one looks
# again after it, for the work that went unannounced.
QUIET_SECONDS = 0.01
# Notifications are only hints: PgBouncer's transaction mode drops them.
POLL_SECONDS = 0.5

_CASTS = {"int": "::bigint", "real": "::float8", "bool": "::boolean", "text": ""}


class PostgreSQL(Database):
    placeholder = "%s"
    shared = True
    marks = {
        "now": "date_part('epoch', statement_timestamp())",
        "minute": "(floor(date_part('epoch', statement_timestamp()) / 60) * 60)",
        "in_ids": "= ANY(ARRAY(SELECT jsonb_array_elements(?::jsonb)::bigint))",
        "in_texts": "= ANY(ARRAY(SELECT jsonb_array_elements_text(?::jsonb)))",
        "in_query": "= ANY(ARRAY",
        "end_query": ")",
        "lock": "FOR UPDATE",
        "try_lock": "FOR UPDATE SKIP LOCKED",
    }
    _announced_at = 0.0

    def announce(self, delayed: bool) -> None:
        if delayed or monotonic() - self._announced_at > QUIET_SECONDS:
            self.execute(f"NOTIFY {CHANNEL}")
            self._announced_at = monotonic()

    def watcher(self) -> "Listener":
        return Listener(self)

    def _guard_transaction(self) -> None:
        # Local, to work through PgBouncer. A frozen host must not keep its locks past its lease,
        # and a queue's statistics are always stale, so the planner is held to the indexes.
        lease = f"{config().lease * 1000:.0f}"
        self.execute(
            "SELECT set_config('idle_in_transaction_session_timeout', ?, true),"
            " set_config('lock_timeout', ?, true), set_config('enable_seqscan', 'off', true),"
            " set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)",
            lease,
            lease,
        )

    @classmethod
    def _table(cls, columns: list[list[str]]) -> str:
        fields = (f"(e->>{at}){_CASTS[kind]} AS {name}" for at, (name, kind) in enumerate(columns))
        return f"(SELECT {', '.join(fields)} FROM jsonb_array_elements(?::jsonb) AS e)"


class Listener:
    """Listens on a connection of its own, outside any pool."""

    def __init__(self, db: PostgreSQL) -> None:
        wrapper = db.connection
        self._errors = wrapper.wrap_database_errors
        with self._errors:
            self._raw: Any = wrapper.Database.connect(
                **wrapper.get_connection_params(), autocommit=True
            )
            self._raw.execute(f"LISTEN {CHANNEL}")
        self._looks = [0.0]

    def wait(self, timeout: float, doorbell: int) -> bool:
        with self._errors:
            poll = select.poll()
            poll.register(doorbell, select.POLLIN)
            poll.register(self._raw.fileno(), select.POLLIN)
            ready = dict(poll.poll(max(0, min(timeout, self._looks[0] - monotonic())) * 1000))
            now = monotonic()
            if self._raw.fileno() in ready:
                self._raw.pgconn.consume_input()
                while self._raw.pgconn.notifies():
                    pass
                self._looks = [now + QUIET_SECONDS * factor for factor in (0.5, 1.5, 5)]
                return True
        if now < self._looks[0]:
            return False
        self._looks = self._looks[1:] or [now + POLL_SECONDS]
        return True

    def close(self) -> None:
        self._raw.close()
