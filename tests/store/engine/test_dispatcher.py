"""The dispatcher and its parts, driven a step at a time in the test's own thread."""

from math import inf
from time import monotonic

import pytest

from fractor_django import Queue
from fractor_django.models import SupervisorState, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.states.outcomes import Completion, Succeeded
from tests.sample.workers.basic import Echo


def take(dispatcher, mailbox, count):
    """Order `count` more items for the first pool, and return the claims of one step."""
    mailbox.orders[0].wanted += count
    dispatcher.step(database())
    return mailbox.deliveries.popleft()[1].claims


def states():
    return list(WorkItem.objects.order_by("id").values_list("state", flat=True))


def test_each_pool_gets_no_more_than_it_wants_of_its_own_queues(dispatcher, mailbox):
    Echo.enqueue_many(range(3))
    Echo.enqueue(queue="mail")
    for order in mailbox.orders:
        order.wanted = 2
    claimer = dispatcher.claimer
    with database().transaction():
        deliveries = claimer.claim(database())
    claimer.deliver(deliveries)
    queues = {index: [c.queue for c in claimed.claims] for index, claimed in mailbox.deliveries}
    assert queues == {0: ["default", "default"], 1: ["mail"]}
    assert claimer.with_demand() == claimer.empty == {1}


def test_one_step_records_what_has_ended_and_claims_the_next(dispatcher, mailbox):
    Echo.enqueue_many(range(3))
    [first] = take(dispatcher, mailbox, 1)
    mailbox.completions.append([Completion(first, Succeeded("0"))])
    [second] = take(dispatcher, mailbox, 1)
    assert states() == ["succeeded", "running", "ready"]
    assert (dispatcher.recorder.succeeded, dispatcher.recorder.unrecorded) == (1, {second.id})


def test_a_failing_batch_is_halved_until_the_outcome_at_fault_is_alone(dispatcher, mailbox):
    Echo.enqueue_many(range(4))
    claims, recorder = take(dispatcher, mailbox, 4), dispatcher.recorder
    # No database takes a lone surrogate.
    results = ["0", "1", '"\ud800"', "3"]
    recorder.waiting += map(Completion, claims, map(Succeeded, results))
    while recorder.waiting:
        recorder.record_apart(database())
    assert states() == ["succeeded", "succeeded", "dead", "succeeded"]
    assert (recorder.succeeded, recorder.failed, recorder.unrecorded) == (3, 1, set())


def test_reconciling_releases_only_the_claims_that_no_pool_has(dispatcher, mailbox, stepper):
    Echo.enqueue_many(range(2))
    take(dispatcher, mailbox, 1)
    stepper.claim()
    assert states() == ["running", "running"]
    dispatcher.recorder.reconcile(database())
    dispatcher.step(database())
    assert states() == ["running", "ready"]


def test_a_pause_reaches_the_main_loop_at_the_next_poll(dispatcher, mailbox):
    Echo.enqueue()
    take(dispatcher, mailbox, 1)
    Queue("default").pause()
    dispatcher.waiter.poll_at = 0
    dispatcher.step(database())
    assert "default" in mailbox.instructions.paused


def test_closing_releases_the_claims_still_in_the_mailbox_and_signs_out(dispatcher, mailbox):
    Echo.enqueue()
    mailbox.orders[0].wanted = 1
    assert dispatcher.step(database())
    assert states() == ["running"]
    mailbox.claiming, mailbox.closing = False, True
    assert not dispatcher.step(database())
    assert states() == ["ready"]
    assert not SupervisorState.objects.exists()


def test_the_waiter_is_set_for_the_earliest_delayed_item(dispatcher):
    waiter = dispatcher.waiter
    assert waiter.read_due(database()) == waiter.due_at == inf
    for delay in (7200, 3600):
        Echo.enqueue(delay=delay)
    waiter.read_due(database())
    assert waiter.due_at - monotonic() == pytest.approx(3600, abs=300)


def test_the_doorbell_ends_a_wait_and_signals_no_work(dispatcher, mailbox):
    dispatcher.waiter.read_due(database())
    mailbox.ring()
    assert not dispatcher.waiter.wait(database(), monotonic() + 3600, for_work=False)
