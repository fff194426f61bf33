import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta

import pytest
from django.db import connection, connections, transaction
from django.db.models import F

from fractor_django import Priority, ReplayRefused
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.testing import drain
from tests.processes import until
from tests.sample import trace
from tests.sample.middleware import tenant
from tests.sample.workflows.debounced import Reindex, ReindexFlow, reindex, reindex_in_order

pytestmark = pytest.mark.django_db
KINDS = {
    "class": lambda topic, n, **options: Reindex.enqueue((topic, n), **options),
    "function": lambda topic, n, **options: reindex.using(**options).enqueue(topic, n),
    "workflow": lambda topic, n, **options: ReindexFlow(topic=topic, n=n).enqueue(**options),
}


@pytest.fixture(params=KINDS)
def call(request, topic):
    def call(n, **options):
        return KINDS[request.param](topic, n, **{"unique_key": topic, "debounce": 600, **options})

    return call


def ran(topic):
    return [n for what, n, _ in trace.notes(topic) if what == "end"]


def age(work, seconds):
    type(work).objects.filter(pk=work.pk).update(created_at=F("created_at") - seconds)
    work.refresh_from_db()


def test_each_call_replaces_the_input_and_moves_the_start(call, topic):
    first = call(1)
    last = call(2, debounce=timedelta(hours=1), queue="other", priority=Priority.HIGH)
    assert (last, first.created, last.created) == (first, True, False)
    item = WorkItem.objects.get()
    assert (item.state, item.queue, item.priority) == ("scheduled", "other", Priority.HIGH)
    assert 3600 <= (item.due_at - first.created_at).total_seconds() + 0.01 < 3700
    assert drain() == 0
    drain(skip_waits=True)
    assert ran(topic) == [2]


def test_an_earlier_input_is_not_replayed_after_a_later_one(call, topic):
    call(-1)
    drain(skip_waits=True)
    trace.open_gate(topic)
    letter, later = DeadLetter.objects.get(), call(2)
    for _ in ("while the later call waits", "once it has run"):
        with pytest.raises(ReplayRefused, match=f"#{later.pk} has a later input"):
            letter.replay()
        drain(skip_waits=True)
    with pytest.raises(ReplayRefused, match="later input"):
        letter.run.rerun_from("begin") if letter.run else letter.replay(input=letter.input)
    assert ran(topic) == [2]


def test_only_a_later_call_with_its_key_that_stands_supersedes_a_letter(call, topic):
    call(-1)
    drain(skip_waits=True)
    trace.open_gate(topic)
    call(2).cancel()
    call(3, unique_key="another")
    DeadLetter.objects.get().replay()
    drain()
    assert ran(topic) == [-1]


def test_max_delay_counts_from_the_first_call(call, topic):
    first = call(1, max_delay=60)
    for n, older in ((2, 0), (3, 50)):
        age(first, older)
        wait = call(n, max_delay=60).due_at - first.created_at
        assert wait.total_seconds() == pytest.approx(60, abs=0.01)
    age(first, 50)
    call(4, max_delay=60)
    drain()
    assert ran(topic) == [4]


def test_a_twin_that_is_ready_is_put_off_again_and_loses_its_expiry(call):
    call(1, debounce=0, expires=60)
    assert WorkItem.objects.get().state == "ready"
    call(2)
    assert list(WorkItem.objects.values_list("state", "expires_at")) == [("scheduled", None)]


def test_a_call_that_is_rolled_back_changes_nothing(call, topic):
    call(1, debounce=0)
    with suppress(KeyError), transaction.atomic():
        call(2)
        raise KeyError
    drain()
    assert ran(topic) == [1]


def test_the_captured_context_is_the_last_calls(call, topic, settings):
    settings.FRACTOR = {"MIDDLEWARE": ["tests.sample.middleware.Tenant"]}
    for name in ("acme", "zeta"):
        copy_context().run(lambda name=name: (tenant.set(name), call(1)))
    drain(skip_waits=True)
    assert trace.notes(topic)[-1] == ["end", 1, "zeta"]


def test_the_keys_follow_the_input_and_the_old_ones_hold_nothing_back(topic):
    first = reindex_in_order.using(unique_key="k", debounce=600).enqueue(topic, 1)
    reindex_in_order.enqueue(topic, 11)
    assert drain() == 0
    last = reindex_in_order.using(unique_key="k", debounce=600).enqueue(topic, 2)
    assert (last, last.fair_key, last.order_key) == (first, "2", "digit 2")
    assert "n 2" in last.limits_json
    drain()
    assert ran(topic) == [11]
    drain(skip_waits=True)
    assert ran(topic) == [11, 2]


def test_a_twin_that_a_limit_holds_is_freed_by_its_new_key(topic, stepper):
    reindex_in_order.enqueue(topic, 1)
    stepper.claim()
    for n, state in ((11, "blocked"), (2, "succeeded")):
        item = reindex_in_order.using(unique_key="k", debounce=0).enqueue(topic, n)
        drain()
        item.refresh_from_db()
        assert item.state == state


def test_a_runs_fair_key_is_the_last_calls(topic):
    for key in ("a", "b"):
        ReindexFlow(topic=topic, n=1).enqueue(unique_key="k", debounce=600, fair_key=key)
    assert WorkItem.objects.get().fair_key == "b"


def test_a_twin_that_has_started_gets_one_successor(call, topic, stepper):
    first = call(1, debounce=0)
    claims = stepper.claim()
    second, third = call(2), call(3, debounce=0)
    assert (second != first, second.created, third, third.created) == (True, True, second, False)
    assert drain() == 0
    stepper.execute(claims)
    drain()
    assert ran(topic) == [1, 3]


def test_a_runs_successor_can_be_cancelled_and_can_expire(topic, stepper):
    def call(n, **options):
        return ReindexFlow(topic=topic, n=n).enqueue(unique_key=topic, debounce=0, **options)

    call(1)
    claims = stepper.claim()
    assert call(2).cancel()
    late = call(3, expires=0)
    assert late.created and ReindexFlow(topic=topic, n=4).enqueue(unique_key=topic) == late
    stepper.execute(claims)
    drain()
    late.refresh_from_db()
    assert (ran(topic), late.state) == ([1], "cancelled")


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"unique_key": None}, TypeError, "needs a unique_key"),
        ({"debounce": None, "max_delay": 5}, TypeError, "Give debounce= too"),
        ({"delay": 5}, TypeError, "Drop delay="),
        ({"debounce": -1}, ValueError, "debounce must be"),
        ({"max_delay": "soon"}, TypeError, "max_delay must be"),
    ],
)
def test_wrong_options_are_refused(options, error, complaint):
    with pytest.raises(error, match=complaint):
        Reindex.enqueue(("", 1), **{"unique_key": "a", "debounce": 1, **options})
    assert not WorkItem.objects.exists()


def in_own_connection(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    finally:
        connections.close_all()


@pytest.mark.django_db(transaction=True)
def test_a_call_that_meets_a_claim_under_way_adds_new_work(postgresql_only, call, topic, stepper):
    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT 1 FROM pg_locks WHERE NOT granted "
                "AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            )
            return cursor.fetchone()

    first = call(1, debounce=0)
    with ThreadPoolExecutor(1) as thread:
        with database().transaction():
            claims = stepper.claim()
            racing = thread.submit(in_own_connection, call, 2, debounce=0)
            until(is_waiting)
        assert racing.result(30) != first
    stepper.execute(claims)
    drain()
    assert ran(topic) == [1, 2]


@pytest.mark.django_db(transaction=True)
def test_the_last_input_runs_last_while_supervisors_race_the_callers(start_worker, topic):
    def keep_calling(kind):
        chance, key, last = random.Random(kind), f"{topic}-{kind}", None
        for n in range(60):
            with suppress(KeyError), transaction.atomic():
                KINDS[kind](key, n, unique_key=key, debounce=chance.choice([0, 0, 0.005]))
                if chance.random() < 0.2:
                    raise KeyError
                last = n
            if n % 6 == 5:
                until(lambda: trace.notes(key)[-1:] and trace.notes(key)[-1][1] >= last - 5)  # noqa: B023
        return last

    for _ in range(2):
        start_worker("--processes", 1, "--threads", 2, fractor={"LEASE": 30})
    with ThreadPoolExecutor(len(KINDS)) as threads:
        calls = {kind: threads.submit(in_own_connection, keep_calling, kind) for kind in KINDS}
    until(lambda: not WorkflowRun.objects.filter(finished_at=None).exists())
    until(lambda: not WorkItem.objects.filter(finished_at=None).exists())
    for kind, last in calls.items():
        inputs = ran(f"{topic}-{kind}")
        assert inputs == sorted(set(inputs)) and inputs[-1] == last.result()
        noted = [what for what, *_ in trace.notes(f"{topic}-{kind}")]
        assert noted == ["begin", "end"] * len(inputs)
