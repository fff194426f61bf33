"""For your own tests: work the queues in this process, and see what was enqueued."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context
from time import monotonic
from types import SimpleNamespace
from typing import Any
from unittest import mock

from django.db import DatabaseError, connections, transaction
from django.db.transaction import TransactionManagementError
from django.test import TestCase

from .conf import PoolSettings
from .core.attempts.runner import raised
from .core.function import worker_class
from .core.result import WorkResult
from .core.work import Priority
from .django_process.isolation import DjangoIsolation
from .engine.executor.attempt_log import AttemptLog
from .engine.executor.calls import Call
from .engine.executor.context import JobContext
from .engine.executor.executor import Executor
from .engine.executor.invoker import Invoker
from .engine.executor.log_capture import capturing
from .engine.supervisor.maintenance import bound_dead_letters
from .engine.supervisor.registration import Registration
from .middleware.tenancy import tenancy
from .models import WorkflowRun, WorkItem
from .pool.isolation.process import watch_process
from .registry import registry
from .store.backends.connect import database
from .store.items import timers
from .store.items.claim import Claimant, claim, ready_queues
from .store.items.gather import start_gathered
from .store.items.logs import ClaimLog, write_logs
from .store.items.record import record
from .store.items.run_now import skip_next_wait
from .store.limits import admission
from .store.runs.debounce import release_successors
from .store.states.outcomes import Claim, Failed, Outcome, Released, Succeeded, completions_of
from .store.steps.events import deliver_overdue
from .workflow.states import ItemState, RunState
from .workflow.workflow import Workflow

__all__ = ["assert_enqueued", "drain", "enqueued"]


def drain(
    *,
    queues: Collection[str] | None = None,
    skip_waits: bool = False,
    raise_errors: bool = False,
    most: int = 10_000,
) -> int:
    """Run all that is due, and all that follows from it, here. Return how many steps that took.

    `skip_waits` also runs what waits for a delay, a retry, a rate or a breaker, ends
    sleeps, and lets waits for events time out, earliest first. `raise_errors`
    re-raises the first exception that its job does not tolerate, once it is recorded. Work that
    is still not done after `most` steps raises `RuntimeError`.
    """
    queues = [queues] if isinstance(queues, str) else queues
    registration, steps = Registration([PoolSettings(processes=1)]), 0
    with ExitStack() as stack:
        registration.arrive()
        stack.callback(registration.leave)
        stack.callback(registration.sign_out)
        stack.enter_context(_one_connection_for_all_threads())
        stack.enter_context(_in_public_schema())
        stack.callback(watch_process())
        executor = _TestExecutor(patient=not skip_waits)
        stack.callback(executor.close)
        while taken := _next_claim(registration.claimant, queues, skip_waits):
            executor.failures.last, began = None, monotonic()
            with _as_if_committed():
                outcome = _execute(executor, taken)
            completions = completions_of(taken, outcome, monotonic() - began, monotonic())
            with _as_if_committed(), database().transaction():
                record(database(), completions, registration.claimant.id)
                write_logs(database(), [executor.logged] if executor.logged.count else [])
            _reraise(executor, outcome, raise_errors)
            steps += not isinstance(outcome, Released)
            if steps > most:
                raise RuntimeError(
                    f"drain() has taken over {most:,} steps, the last for {taken[0].name}. "
                    "If that work does end, pass a larger most=."
                )
        bound_dead_letters()
    return steps


def enqueued(cls: Any, *, queue: str | None = None, priority: Priority | None = None) -> list[Any]:
    """What has not started, oldest first: a worker's inputs, or a workflow's instances."""
    if not isinstance(cls := worker_class(cls), type):
        raise TypeError(f"enqueued() takes a worker or a Workflow class, not {cls!r}.")
    filters: dict[str, Any] = {"name": registry.name_of(cls), "queue": queue, "priority": priority}
    filters = {name: value for name, value in filters.items() if value is not None}
    if issubclass(cls, Workflow):
        runs = tenancy().visible(WorkflowRun.objects.filter(state=RunState.PENDING, **filters))
        return [run.arguments for run in runs.order_by("id")]
    waiting = (ItemState.SCHEDULED, ItemState.BLOCKED, ItemState.READY)
    items = tenancy().visible(WorkItem.objects.filter(state__in=waiting, claim=0, **filters))
    return [item.input for item in items.order_by("id")]


def assert_enqueued(
    cls: Any, *expected: Any, queue: str | None = None, priority: Priority | None = None
) -> None:
    """Fail unless `enqueued(cls)` holds exactly the `expected` values, in any order."""
    __tracebackhide__ = True
    found = enqueued(cls, queue=queue, priority=priority)
    if spec := registry.specs.get(registry.name_of(worker_class(cls))):
        expected = tuple(map(spec.as_stored, expected))
    TestCase().assertCountEqual(found, expected, f"{cls.__name__} has {found!r} enqueued.")


def _next_claim(
    claimant: Claimant, queues: Collection[str] | None, skip_waits: bool
) -> list[Claim] | None:
    """The claims of the next attempt, which are several for a batch."""
    db = database()
    while True:
        with _as_if_committed():
            release_successors()
            timers.expire()
            deliver_overdue(all_at_once=True)
            with db.transaction():
                timers.promote_due(db)
                ready = [q for q in ready_queues(db, claimant.id) if queues is None or q in queues]
                foreign = len(claimant.foreign)
                if ready:
                    claimed = claim(db, claimant, ready, 1, 1, lambda name: 1)
                    if claimed.unsettled:
                        record(db, [], claimant.id, claimed.unsettled)
                    if claimed.claims:
                        return claimed.every_claim
                    if claimed.set_aside or len(claimant.foreign) > foreign:
                        continue
                if admission.is_due(db):
                    continue
                if not start_gathered(db) and not (skip_waits and skip_next_wait(db, queues)):
                    return None


class _TestExecutor(Executor):
    #: What the last attempt logged.
    logged: ClaimLog

    def __init__(self, patient: bool) -> None:
        self._log = AttemptLog(lambda line, dropped: self.logged.add(line, dropped))
        super().__init__(DjangoIsolation(capturing(Context(), self._log)), patient=patient)

    def execute(self, claim: Claim, followers: Sequence[Claim] = ()) -> Outcome:
        self.logged, self._log.claim = ClaimLog(claim), claim
        self._blocks = {each.alias: len(each.atomic_blocks) for each in _in_transactions()}
        try:
            return super().execute(claim, followers)
        finally:
            self._log.claim = None
            self._log.end()

    def _call(self, invoker: Invoker, ctx: JobContext, call: Call) -> Outcome | WorkResult[Any]:
        # Outside a test's transaction they would run within the job, and their errors be its own.
        outcome, ctx.test_blocks = None, self._blocks
        try:
            with _as_if_committed(but=self._connections.spared):
                outcome = super()._call(invoker, ctx, call)
        except Exception as error:
            if outcome is None:
                raise
            return raised(error) if isinstance(outcome, Succeeded) else outcome
        return outcome


def _execute(executor: Executor, taken: list[Claim]) -> Outcome:
    """A savepoint keeps a job's failed query from breaking the test's transaction."""
    outcome, undone = None, False
    try:
        with ExitStack() as savepoints:
            for connection in _in_transactions():
                savepoints.enter_context(transaction.atomic(connection.alias))
            outcome = executor.execute(taken[0], taken[1:])
            executor.end_batch()
            undone = any(connection.needs_rollback for connection in _in_transactions())
    except DatabaseError:
        if outcome is None:
            raise
    assert outcome is not None
    if undone and isinstance(outcome, Succeeded):
        raise TransactionManagementError(
            f"{taken[0].name} caught a database error. In a test's transaction that undoes all its "
            "writes. Put `with transaction.atomic():` around that query, or use a "
            "TransactionTestCase."
        )
    return outcome


def _reraise(executor: Executor, outcome: Outcome, raise_errors: bool) -> None:
    __tracebackhide__ = True
    failure = executor.failures.last
    if failure is None or not failure.raised or not isinstance(failure.error, BaseException):
        return
    # Ctrl-C and pytest.fail() are meant for the test runner.
    if not isinstance(failure.error, Exception | SystemExit):
        raise failure.error
    if raise_errors and not (isinstance(outcome, Failed) and outcome.tolerated):
        raise failure.error


def _in_transactions() -> list[Any]:
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


@contextmanager
def _as_if_committed(but: Collection[Any] = ()) -> Iterator[None]:
    """Run the `on_commit` callbacks that the test's transaction would otherwise swallow."""
    earlier = {each: len(each.run_on_commit) for each in _in_transactions() if each not in but}
    with ExitStack() as stack:
        for connection, count in earlier.items():
            stack.callback(_forget_callbacks, connection, count)
            stack.enter_context(
                TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True)
            )
        yield


def _forget_callbacks(connection: Any, earlier: int) -> None:
    del connection.run_on_commit[earlier:]


@contextmanager
def _in_public_schema() -> Iterator[None]:
    """With django-tenants, a worker does not begin in the test's schema."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if hasattr(connection, "set_tenant"):
                tenanted: Any = connection
                stack.callback(tenanted.set_tenant, tenanted.tenant, tenanted.include_public_schema)
                tenanted.set_schema_to_public()
        yield


@contextmanager
def _one_connection_for_all_threads() -> Iterator[None]:
    """Async jobs query from other threads, whose own connections would not see the test's rows."""
    with ExitStack() as stack:
        if _in_transactions():
            shared = {connection.alias: connection for connection in connections.all()}
            for connection in shared.values():
                connection.inc_thread_sharing()
                stack.callback(connection.dec_thread_sharing)
            stack.enter_context(
                mock.patch.multiple(
                    connections, _connections=SimpleNamespace(**shared), close_all=lambda: None
                )
            )
        yield
