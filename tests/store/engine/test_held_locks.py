"""On PostgreSQL, no row that an application's transaction holds delays other work."""

import threading
from contextlib import closing, contextmanager

import pytest
from django.db import connection, transaction

from fractor_django import Limit, Worker, Workflow, job
from fractor_django.engine.supervisor.rescue import rescue
from fractor_django.models import Event, SupervisorState, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.items import timers
from fractor_django.store.states.outcomes import Completion, Succeeded
from fractor_django.store.steps.events import deliver_overdue
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.basic import Echo
from tests.sample.workers.locking import ReportsInTransaction
from tests.sample.workflows.graphs import Branches


class OneAtATime(Worker):
    limit = Limit("api", concurrency=1)

    def process(self, work):
        pass


class Keyed(Worker[str, None]):
    limit = (Limit(lambda key: f"rate {key}", concurrency=2), Limit(lambda key: key, ordered=True))
    fair_by = staticmethod(lambda key: key)

    def process(self, work):
        pass


class OneRun(Workflow):
    key: str

    class Meta:
        limit = Limit(lambda run: run.key, concurrency=1)

    only = job(Echo, input=lambda ctx: 0)


@pytest.fixture(autouse=True)
def as_supervisor(postgresql_only, transactional_db, own_registry, monkeypatch):
    for cls in (OneAtATime, Keyed, OneRun):
        own_registry.register(cls, "test")
    monkeypatch.setattr(database(), "of_supervisor", True)


@contextmanager
def held(change):
    """Make `change` in another connection's transaction, which commits at the block's end."""
    made, ended = threading.Event(), threading.Event()

    def hold():
        with closing(connection), transaction.atomic():
            change()
            made.set()
            ended.wait(60)

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        assert made.wait(30)
        yield
    finally:
        ended.set()
        thread.join()


def locking(table, where="true"):
    return lambda: database().rows(f"SELECT 1 FROM {table} WHERE {where} FOR UPDATE")


@pytest.fixture
def work(dispatcher, mailbox):
    """Takes a step of the dispatcher, whose claims succeed at once, and gives an item's state."""
    mailbox.orders[0].wanted = 1000

    def work(item):
        while mailbox.deliveries:
            claims = mailbox.deliveries.popleft()[1].claims
            mailbox.completions.append([Completion(each, Succeeded("0")) for each in claims])
        dispatcher.claimer.empty.clear()
        dispatcher.step(database())
        return WorkItem.objects.get(pk=item.pk).state

    return work


def assert_other_work_goes_on(work):
    for _ in range(2):
        other = Echo.enqueue()
        until(lambda: work(other) == "succeeded", timeout=20)  # noqa: B023


@pytest.mark.parametrize("what", ["item", "run", "replayed run", "limit", "job"])
def test_a_completion_whose_row_is_held_is_recorded_later_and_delays_no_other(
    work, dispatcher, what, topic, caplog
):
    run = Branches(topic=topic).enqueue()
    item = {"item": Echo.enqueue, "limit": OneAtATime.enqueue}.get(what, run.items.get)()
    assert work(item) == "running"
    change, end = {
        "item": (item.cancel, "cancelled"),
        "run": (run.cancel, "cancelled"),
        "replayed run": (locking("fractor_run"), "succeeded"),
        "limit": (locking("fractor_limit"), "succeeded"),
        # No look finds this one. It stands for any lock that a later feature may bring.
        "job": (locking("fractor_job"), "succeeded"),
    }[what]
    with held(change):
        assert_other_work_goes_on(work)
        assert work(item) == "running"
        assert bool(dispatcher.recorder.locked) == (what != "job")
    until(lambda: work(item) == end)
    assert not [each for each in caplog.records if each.levelname != "INFO"]


def test_a_held_twin_delays_neither_other_work_nor_its_limit(work):
    first, twin, last = (OneAtATime.enqueue(unique_key=key) for key in "abc")
    assert work(twin) == "blocked"
    with held(lambda: OneAtATime.enqueue(unique_key="b")):
        assert_other_work_goes_on(work)
        until(lambda: work(first) == work(last) == "succeeded", timeout=20)
    until(lambda: work(twin) == "succeeded")


CALLS = {
    "keys": Keyed.enqueue,
    "unique keys": lambda key: Keyed.enqueue(key, unique_key=key),
    "debounce": lambda key: Echo.enqueue(unique_key=key, debounce=0.001),
    "a run's limit": lambda key: OneRun(key=key).enqueue(),
    "a run's debounce": lambda key: OneRun(key=key).enqueue(unique_key=key, debounce=0.001),
    "an event": lambda key: (item := Echo.enqueue(unique_key=key), item.send("go", key=key))[0],
}


@pytest.mark.parametrize("call", CALLS)
def test_an_enqueue_in_an_open_transaction_has_a_supervisor_wait_for_no_lock(
    work, dispatcher, monkeypatch, call
):
    def ends(started):
        work(WorkItem.objects.first())
        return type(started).objects.get(pk=started.pk).state == "succeeded"

    failures, enqueue = [], CALLS[call]
    monkeypatch.setattr(dispatcher, "_after_failure", lambda db, error: failures.append(error))
    dispatcher.waiter.read_due = lambda db: 0
    first = enqueue("a")
    with held(lambda: [enqueue(key) for key in "ac"]):
        other = enqueue("b")
        until(lambda: ends(other), timeout=20)
    until(lambda: ends(first), timeout=20)
    assert failures == []


def test_a_held_item_or_run_keeps_no_other_from_its_overdue_event(topic):
    run, item, other = Branches(topic=topic).enqueue(), Echo.enqueue(), Echo.enqueue()
    for each in (run, item, other):
        each.send("go")
    database().execute("UPDATE fractor_event SET check_at = id")
    with held(locking("fractor_run")), held(locking("fractor_item", f"id = {item.pk}")):
        deliver_overdue()
    assert Event.objects.get(check_at=None).item_id == other.pk


def test_a_held_item_or_run_keeps_no_other_from_expiring(topic):
    items = [Echo.enqueue(unique_key=key, expires=3600) for key in "ab"]
    runs = [Branches(topic=topic).enqueue(expires=3600) for _ in range(2)]
    database().execute("UPDATE fractor_item SET expires_at = 1")
    with (
        held(locking("fractor_item", f"id = {items[0].pk}")),
        held(locking("fractor_run", f"id = {runs[0].pk}")),
    ):
        timers.expire()
        states = WorkItem.objects.order_by("id").values_list("state", flat=True)
        assert list(states) == ["ready", "cancelled"] * 2
    timers.expire()
    assert set(states.all()) == {"cancelled"}


def test_a_held_item_keeps_no_other_from_being_rescued(stepper):
    first, second = Echo.enqueue(), Echo.enqueue()
    stepper.claim()
    SupervisorState.objects.all().delete()
    with held(first.cancel):
        rescue(stepper.registration)
        assert WorkItem.objects.get(pk=second.pk).state == "ready"
    rescue(stepper.registration)
    assert WorkItem.objects.get(pk=first.pk).state == "cancelled"


def test_progress_in_a_jobs_transaction_is_seen_and_keeps_no_cancel_waiting(start_worker, topic):
    start_worker("--processes", "2")
    items = [ReportsInTransaction.enqueue(topic) for _ in range(2)]
    until(lambda: all(each.progress for each in WorkItem.objects.all()))
    database().of_supervisor = False
    assert items[0].cancel(kill=True)
    assert items[0].wait(30).error_code == "cancelled"
    trace.open_gate(topic)
    items[1].wait(30)
    assert [each.progress.message for each in items] == ["half", "all"]
