"""What one step of a chain costs, and that its short cuts keep the rules."""

from contextlib import closing

import pytest
from django.db import connection

from fractor_django import Queue, Workflow, job
from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.postgresql_pipeline import Pipeline
from fractor_django.store.reads import views
from fractor_django.store.states.outcomes import Completion, Succeeded
from tests.sample.workers.basic import Double, Echo


class Chain(Workflow):
    first = job(Double, input=lambda ctx: 1)
    second = job(Double, needs=first)
    third = job(Double, needs=second, queue="mail")


@pytest.fixture(autouse=True)
def _dedicated(transactional_db, own_registry):
    own_registry.register(Chain, "test")
    with closing(connection):
        database().dedicate()
        yield


@pytest.fixture
def step(dispatcher, mailbox):
    """Records a claim's result, if one is given, and returns what that step has claimed."""

    def step(claimed=None, result="0"):
        if claimed:
            mailbox.completions.append([Completion(claimed.claims[0], Succeeded(result))])
        for order in mailbox.orders:
            order.wanted = order.delivered + 1
        dispatcher.waiter.due_at = dispatcher.waiter.poll_at = float("inf")
        dispatcher.step(database())
        return mailbox.deliveries.popleft()[1] if mailbox.deliveries else None

    return step


def test_a_step_takes_few_round_trips(postgresql_only, step, dispatcher, monkeypatch):
    Chain().enqueue()
    first, trips, flush = step(), [], Pipeline.flush
    monkeypatch.setattr(
        Pipeline, "flush", lambda self: trips.append(self._queue[-1][0]) or flush(self)
    )
    assert step(first).claims[0].name.endswith("second")
    assert len(trips) <= 4, trips


def test_the_next_job_is_claimed_at_once_on_another_queue_too(step):
    Chain().enqueue()
    assert step(step(step())).claims[0].queue == "mail"


def test_the_next_job_is_not_claimed_from_a_queue_paused_meanwhile(step):
    Chain().enqueue()
    first = step()
    Queue("default").pause()
    assert step(first) is None


def test_more_urgent_work_goes_before_the_next_job(step):
    Chain().enqueue()
    first, urgent = step(), Echo.enqueue(priority="high")
    assert step(first).claims[0].id == urgent.pk


def test_only_a_small_output_travels_with_the_next_claim(step):
    run = Chain().enqueue()
    second = step(step(), "21")
    assert second.outputs == {run.pk: {"first": "21"}}
    assert step(second, "1" * 20_000).outputs == {}
    reads = views.Reads([(*second.claims[0], {"first": "5"})])
    assert views.RunView(views.StoredRun.load(run.pk), "second", reads).output["first"] == 5


@pytest.mark.parametrize("other", [None, "paused", "urgent"])
def test_a_named_queue_is_claimed_from_only_if_asking_would_have_led_there(
    dispatcher, mailbox, other
):
    mailbox.orders[0].queues, mailbox.orders[0].wanted = None, 1
    expected = Echo.enqueue()
    if other:
        expected = Echo.enqueue(queue="mail", priority="high" if other == "urgent" else "low")
    if other == "paused":
        Queue("default").pause()
    dispatcher.waiter.due_at, dispatcher.waiter.named = float("inf"), {"default"}
    dispatcher.step(database())
    assert [each.id for each in mailbox.deliveries.popleft()[1].claims] == [expected.pk]
    assert WorkItem.objects.get(state="running") == expected
