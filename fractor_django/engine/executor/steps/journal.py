"""One attempt's view of its item's records, and the means by which it stops that attempt."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from django.db import Error as DatabaseError
from django.db import connections

from fractor_django.core.attempts.runner import raised
from fractor_django.core.exceptions import ContextError, JobTimeout
from fractor_django.core.options import checked_name
from fractor_django.core.result import WorkResult
from fractor_django.core.steps import StepKind, StepState, Suspension
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from fractor_django.store.items.attempts import Superseded, is_cancelled
from fractor_django.store.states.outcomes import Outcome, Released, Suspended
from fractor_django.store.steps import records
from fractor_django.store.steps.records import Record
from fractor_django.workflow.job_spec import Calls
from fractor_django.workflow.states import Kind

if TYPE_CHECKING:
    from fractor_django.engine.executor.context import JobContext

MOST_RECORDS = 100_000
# A write shows that the claim stands. After so long without one, the database is asked.
TRUSTED_SECONDS = 0.1

#: A record's kind, its name, and how many of that name came before it.
Key = tuple[str, str, int]


class RunningStep(NamedTuple):
    """The step whose function is being called."""

    journal: "Journal"
    key: Key
    failed_attempts: int = 0
    revision: int = 0


running_step: ContextVar[RunningStep | None] = ContextVar("fractor_step", default=None)


class Ending(NamedTuple):
    """How an attempt ends: an outcome, an error to decide on, or an error that is decided."""

    outcome: Outcome | None = None
    failure: WorkResult[Any] | None = None
    own_work: bool = True
    began: bool = True


def refusal(ctx: "JobContext") -> str | None:
    """Why no attempt of this job can record anything, with the fix. `None` if it can."""
    if ctx.spec.batch:
        return "a batch, whose elements share one attempt. Take batch off this job"
    if ctx.spec.atomic:
        return (
            "an atomic job, whose one transaction would undo the record. Take atomic=True off the "
            "job, and give it to its steps"
        )
    if ctx.spec.calls in (Calls.LAMBDAS, Calls.CHILD_RUN):
        return "its each=, when=, parallel= or input=. Call it in a job that this one needs"
    return None


class Journal:
    """The records of one item, as one attempt reads and adds to them.

    Once it has an `ending`, that is how the attempt ends, whatever the job catches or returns.
    """

    def __init__(self, ctx: "JobContext") -> None:
        self.ctx, self.claim = ctx, ctx.claim
        self.ending: Ending | None = None
        #: The record behind each `StepFailed` that has been raised.
        self.failures: dict[BaseException, Record] = {}
        #: The records of delivered events that the job has read, and that do not say so yet.
        self.accepted: list[Record] = []
        #: The async calls that are under way.
        self.busy: set[asyncio.Future[None]] = set()
        #: In words: the async calls that nothing has awaited yet, and one that was dropped so.
        self.unawaited: dict[int, str] = {}
        self.forgotten: str | None = None
        #: Whether the records have been read. An item's first claim has none to read.
        self.loaded = ctx.claim.fencing_token == 1
        self._of_fallback = ctx.claim.kind == Kind.FALLBACK
        self._refusal = refusal(ctx)
        self._records: dict[Key, Record] = {}
        self._waiting: list[Record] = []
        self._numbers: dict[tuple[str, str], count[int]] = defaultdict(count)
        # Threads of one job may record at once, and only a `count` is safe for that.
        self._positions, self._next_position = count(), 0
        self._databases: dict[int, Database] = {}
        self._has_other_databases = len(connections.settings) > 1
        self._trusted_until = monotonic() + TRUSTED_SECONDS

    @property
    def db(self) -> Database:
        """The calling thread's database. Asking Django takes longer than a recorded step does."""
        if (db := self._databases.get(get_ident())) is None or db.connection._thread_ident != (
            get_ident()
        ):
            db = self._databases[get_ident()] = database()
        return db

    def enter(self, call: str, kind: StepKind, name: str) -> Key:
        """Count one call of the context, and return the key of its record."""
        if self.ending:
            # A `finally` block that a suspension runs through must not record anything.
            raise Suspension
        if self.forgotten:
            self.fail_for_await(self.forgotten)
        if self._refusal:
            self.refuse(call, self._refusal)
        if (step := running_step.get()) and step.journal is self:
            self.refuse(call, f"the step {step.key[1]!r}. Call it in the job itself, between steps")
        if type(name) is not str or (kind, name) not in self._numbers:
            checked_name(name, f"The name in ctx.{call}")
        return kind, name, next(self._numbers[kind, name])

    def find(self, call: str, key: Key) -> Record | None:
        """The record of a key, if there is one. Call it where the database may be used."""
        if asyncio._get_running_loop():
            self.refuse(call, f"async code. Use `await ctx.a{call}(...)`")
        db = self.db
        for connection in connections.all(True) if self._has_other_databases else (db.connection,):
            if connection.connection and not connection.autocommit and self._is_jobs(connection):
                self.refuse(
                    call,
                    "an open transaction, which could be rolled back. Call it outside the "
                    "transaction, and give atomic=True to a step whose writes belong together",
                )
        if not self.loaded:
            with self.guarded():
                self._load(db)
        return self._records.get(key)

    def peek(self, key: Key) -> Record | None:
        """The record of a key, if it has been read already."""
        return self._records.get(key)

    def begin(self, is_new: bool) -> None:
        """Stop the attempt before new work, if it has been cancelled or its claim is stale."""
        if is_new and self._next_position >= MOST_RECORDS:
            self._fail_at_bound()
        if monotonic() > self._trusted_until:
            with self.guarded():
                if is_cancelled(self.db, self.claim):
                    raise Superseded

    def new_record(self, key: Key, state: str, value_json: str | None = None) -> Record:
        position = next(self._positions)
        if position >= MOST_RECORDS:
            self._fail_at_bound()
        self._next_position = position + 1
        return Record(position, self._of_fallback, *key, state, 0, None, value_json)

    def add_success(self, key: Key, value_json: str, took: float) -> None:
        record = self.new_record(key, StepState.SUCCEEDED, value_json)
        try:
            self.confirm()
            if records.add_success(self.db, self.claim, record, took):
                self._trusted_until = monotonic() + TRUSTED_SECONDS
                return
            # The step of a cancelled item has happened too. The job stops before its next one.
            self._trusted_until = 0.0
            self.save(record, None, took)
        except Exception as error:
            self.stop_for(error)

    def save(
        self, record: Record, before: Record | None, took: float = 0, type_json: str | None = None
    ) -> Record:
        """Store a new record, or one that replaces `before`. Raise if the claim is stale."""
        self.confirm()
        if not records.save(self.db, self.claim, record, before and before.state, took, type_json):
            raise Superseded
        return record

    def confirm(self) -> None:
        """Store that the accepted events fit. Once a record depends on one, none may refuse it."""
        for record in self.accepted[:]:
            if not records.accept(self.db, self.claim, record.position):
                raise Superseded
        self.accepted.clear()

    def close(self, has_returned: bool) -> None:
        if has_returned and (call := self.forgotten or next(iter(self.unawaited.values()), None)):
            with suppress(Suspension):
                self.fail_for_await(call)
        # If this is lost, a later pass accepts the events again.
        with suppress(Superseded, DatabaseError):
            self.confirm()

    def text_of(self, record: Record, column: str) -> str:
        text: str = getattr(record, column)
        if not text:
            with self.guarded():
                text = records.read_large(self.db, self.claim.id, record.position, column)
        return text

    def suspend(self, record: Record) -> NoReturn:
        """End the attempt, to wait for what a stored record names."""
        # A deploy may have put this wait ahead of the one that the item was in.
        for other in self._waiting:
            if other.position != record.position:
                records.set_aside(self.db, self.claim, other.position)
        self.stop(Ending(Suspended(StepKind(record.kind), record.name, record.due_at)))

    def stop(self, ending: Ending) -> NoReturn:
        self.ending = self.ending or ending
        raise Suspension

    def stop_for(self, error: BaseException) -> NoReturn:
        """End the attempt for an error that is no step's, which the job must not take for one."""
        if isinstance(error, Superseded):
            self.stop(Ending(Released(started=True)))
        # As after a crash, a lost connection costs no attempt, unless the job must never repeat.
        retry, own_work = self.ctx.spec.retry, isinstance(error, JobTimeout)
        self.stop(Ending(None, raised(error), own_work, began=bool(retry and not retry.crashes)))

    def fail(self, problem: str) -> NoReturn:
        """End the attempt at a bound, where catching an error would only loop."""
        self.stop_for(ContextError(f"{self.ctx.spec.label} {problem}"))

    def fail_for_await(self, call: str) -> NoReturn:
        self.fail(
            f"did not await {call}, so that has not run. Write `await` before it, or in a plain "
            "`def` call the method without its leading a."
        )

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Wraps the engine's own part of a call."""
        try:
            yield
        except Exception as error:
            self.stop_for(error)

    def decode(self, decode: Callable[[str, str], Any], text: str, key: Key) -> Any:
        try:
            return decode(text, f"The recorded value of {key[1]!r}")
        except Exception as error:
            self.stop_for(error)

    def refuse(self, call: str, place: str) -> NoReturn:
        raise ContextError(f"{self.ctx.spec.label} called ctx.{call} in {place}.")

    def _fail_at_bound(self) -> NoReturn:
        self.fail(
            f"has recorded {MOST_RECORDS:,} steps and waits, which is the most for one item. "
            "Move the work of each round, or of many, into child runs with ctx.run_child."
        )

    def _is_jobs(self, connection: Any) -> bool:
        """Whether a connection's open transaction is more than that of the test around the job."""
        blocks = connection.atomic_blocks[self.ctx.test_blocks.get(connection.alias, 0) :]
        return not (connection.atomic_blocks and all(block._from_testcase for block in blocks))

    def _load(self, db: Database) -> None:
        found = list(records.read_records(db, self.claim.id))
        self._records = {each[2:5]: each for each in found if each[1] == self._of_fallback}
        self._waiting = [each for each in found if each[5] == "waiting"]
        self._next_position = found[-1].position + 1 if found else 0
        self._positions = count(self._next_position)
        self.loaded = True
