from collections import Counter

import pytest

from fractor_django import Priority, Queue
from fractor_django.engine.supervisor.rescue import rescue
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.items import timers
from fractor_django.store.runs.fanout import WINDOW
from fractor_django.store.states.outcomes import Completion, Succeeded
from tests.graph_model import assert_counts_match_rows
from tests.sample import trace
from tests.sample.workers.basic import Echo, Hasty, Note, OneAtATime, Raise
from tests.sample.workflows.graphs import Million
from tests.sample.workflows.replayed import Rationed
from tests.stepping import Stepper


def test_priority_decides_among_queues_and_then_age(stepper, topic):
    levels = [Priority.LOW, Priority.CRITICAL, Priority.LOW, Priority.NORMAL, Priority.CRITICAL]
    for number, level in enumerate(levels):
        Note.enqueue([topic, number], priority=level, queue="ab"[number % 2])
    while claims := stepper.claim(1):
        stepper.execute(claims)
    assert trace.notes(topic) == [1, 4, 3, 0, 2]


def test_aging_raises_a_level_for_each_interval_and_stops_at_high(db):
    items = [Echo.enqueue(priority=Priority.BACKGROUND) for _ in range(3)]
    for item, waited in zip(items, (30, 130, 9000), strict=True):
        WorkItem.objects.filter(pk=item.pk).update(due_at=item.due_at.timestamp() - waited)
    timers.age("default", 60)
    levels = WorkItem.objects.order_by("id").values_list("priority", flat=True)
    assert list(levels) == [Priority.BACKGROUND, Priority.NORMAL, Priority.HIGH]


def test_with_no_retry_a_retriable_error_gets_five_attempts_two_seconds_apart_at_first(stepper):
    item, waits = Raise.enqueue("network"), []
    while not item.finished:
        WorkItem.objects.update(due_at=0)
        stepper.drain()
        item.refresh_from_db()
        waits.append((item.due_at - item.last_failure.created_at).total_seconds())
    assert (item.state, len(item.failures)) == ("dead", 5)
    assert all(0.74 < wait / (2 * 2**n) < 1.26 for n, wait in enumerate(waits[:4]))


def test_a_wide_map_keeps_only_a_window_ahead_of_other_work(stepper):
    run = Million(size=20_000).enqueue()
    stepper.execute(stepper.claim())
    single = Echo.enqueue()
    assert Queue().size() == 20_001
    assert single.pk in [claim.id for claim in stepper.claim(WINDOW + 1)]
    assert run.items.count() <= 2 * WINDOW


def test_cancelling_or_clearing_a_wide_map_counts_every_element(stepper, monkeypatch):
    monkeypatch.setattr("fractor_django.store.runs.stop.PAGE", 300)
    runs = [Million(size=5000).enqueue(queue=queue) for queue in "ab"]
    stepper.execute(stepper.claim())
    runs[0].cancel()
    assert Queue("b").clear() == 5000
    for run in runs:
        assert (run.wait(0).state, run.jobs["elements"].cancelled) == ("cancelled", 5000)
        assert_counts_match_rows(run)


@pytest.mark.parametrize("size", [3, 300])
def test_only_the_completions_of_standing_claims_count(stepper, size):
    run = Million(size=size).enqueue()
    stepper.execute(stepper.claim())
    repeated, cancelled, *rest = claims = stepper.claim()
    stepper.record([Completion(repeated, Succeeded("0"))])
    WorkItem.objects.get(pk=cancelled.id).cancel()
    stepper.record([Completion(claim, Succeeded("1")) for claim in claims])
    job = run.jobs["elements"]
    assert (job.succeeded, job.cancelled) == (len(rest) + 1, 1)
    assert WorkItem.objects.get(pk=repeated.id).result == 0
    assert_counts_match_rows(run)


def test_a_rescue_does_not_collide_with_a_waiting_twin(stepper):
    lost, item = Stepper(), Echo.enqueue(1, unique_key="key")
    lost.claim()
    twin = Echo.enqueue(2, unique_key="key")
    lost.registration.sign_out()
    lost.close()
    rescue(stepper.registration)
    stepper.drain()
    assert (item.wait(0).result, twin.wait(0).result) == (1, 2)


def test_held_work_on_a_paused_queue_does_not_keep_its_key_from_other_queues(stepper, topic):
    OneAtATime.enqueue_many([[topic, 0]] * 3, queue="paused")
    other = OneAtATime.enqueue([topic, 0])
    stepper.claim()
    Queue("paused").pause()
    stepper.drain()
    assert other.wait(0).success
    assert Queue("paused").size() == 2


def test_a_breaker_also_saves_work_that_was_claimed_before_it_tripped(stepper, topic, monkeypatch):
    monkeypatch.setattr("fractor_django.engine.executor.local_breaker.START_MARGIN", 600)
    Hasty.enqueue_many([[topic, fails] for fails in (True, True, False, *[True] * 17)])
    assert len(stepper.claim()) == 20
    stepper.drain()
    states = Counter(WorkItem.objects.values_list("state", flat=True))
    assert states == {"succeeded": 1, "dead": 5, "blocked": 14}


def test_a_run_whose_first_job_a_limit_holds_has_not_started_and_can_expire(stepper):
    admitted, held = (Rationed().enqueue(expires=600) for _ in range(2))
    stepper.execute(stepper.claim())
    assert len(stepper.claim()) == 1
    assert list(WorkflowRun.objects.order_by("id").values_list("state", flat=True)) == [
        "running",
        "pending",
    ]
    WorkItem.objects.update(expires_at=1)
    timers.expire()
    stepper.drain()
    assert (admitted.wait(0).state, held.wait(0).state) == ("succeeded", "cancelled")
