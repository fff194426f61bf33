"""Events, kills and cancels at the worst moment, under two real supervisors."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections, transaction

from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.steps import events
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows import programs

pytestmark = pytest.mark.usefixtures("raced_db")


def waiting(item):
    until(lambda: item.waiting_for)
    return item


def in_threads(function, values):
    def call(value):
        try:
            return function(value)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(values)) as threads:
        return list(threads.map(call, values))


def booked(topic):
    return list(Entry.objects.filter(account=topic).order_by("id").values_list("number", flat=True))


@pytest.mark.parametrize("to_run", [False, True])
def test_an_event_sent_as_its_wait_begins_is_taken(topic, to_run):
    workflow = programs.SlowToSuspend(topic=topic)
    work = workflow.enqueue() if to_run else programs.slow_to_suspend.enqueue(topic)
    until(lambda: trace.notes(topic))
    work.send("number", 7)
    # Without this, a supervisor's later check would hide a wake-up that was missed.
    work.events.update(check_at=None)
    trace.open_gate(topic)
    assert (work.wait(30).output["listen"] if to_run else work.wait(30).result) == 7


def test_a_senders_open_transaction_holds_no_job_up(postgresql_only, topic):
    item = programs.slow_to_suspend.enqueue(topic)
    until(lambda: trace.notes(topic))
    with transaction.atomic():
        item.send("number", 7)
        trace.open_gate(topic)
        waiting(item)
    assert item.wait(30).result == 7


def test_events_sent_as_waits_time_out_all_arrive_once_and_in_order():
    def send_all(seed):
        item, pauses = programs.impatient.enqueue(0.03), random.Random(seed)
        for number in range(15, -1, -1):
            time.sleep(pauses.uniform(0.01, 0.07))
            if number % 3:
                item.send("number", number)
            else:
                with transaction.atomic():
                    item.send("number", number)
        return item.wait(60).result

    assert in_threads(send_all, range(3)) == [list(range(15, -1, -1))] * 3


@pytest.mark.parametrize("early", [False, True])
def test_of_two_waiters_one_takes_an_event(early):
    with transaction.atomic():
        run = programs.Ballot(voters=2).enqueue()
        if early:
            run.send("vote", 1)
    waiters = WorkItem.objects.filter(run=run).waiting_for_event()
    if not early:
        until(lambda: waiters.count() == 2)
        run.send("vote", 1)
    until(lambda: run.items.filter(kind="work", state="succeeded") and waiters.count() == 1)
    run.send("vote", 2)
    assert sorted(run.wait(30).output["vote"]) == [1, 2]


def test_many_senders_and_waiters_pair_off_and_each_key_counts_once():
    run = programs.Ballot(voters=12).enqueue()
    until(lambda: run.items.waiting_for_event().count() >= 6)
    sent = in_threads(lambda _: [run.send("vote", n, key=str(n)) for n in range(12)], range(3))
    assert [sum(each) for each in zip(*sent, strict=True)] == [1] * 12
    assert sorted(run.wait(30).output["vote"]) == list(range(12))


def test_a_send_that_is_rolled_back_has_not_happened(topic):
    item = waiting(programs.listener.enqueue(topic))
    with transaction.atomic():
        item.send("number", 1, key="a")
        transaction.set_rollback(True)
    assert item.waiting_for == "event 'number'"
    assert item.send("number", 2, key="a")
    assert item.wait(30).result == [2]


def test_a_supervisor_delivers_the_event_of_a_sender_that_died_after_its_commit(topic):
    item = waiting(programs.listener.enqueue(topic))
    events.add_event(database(), events.Address("item", item.pk, "number"), "3", None)
    assert item.wait(30).result == [3]


def test_a_waiting_job_refuses_what_does_not_fit_and_waits_on(topic):
    item = waiting(programs.listener.enqueue(topic))
    item.send("number", "seven")
    until(item.events.filter(state="refused").exists)
    assert waiting(item).waiting_step.value is None
    item.send("number", 7)
    assert item.wait(30).result == [7]
    assert [event.state for event in item.events] == ["refused", "taken"]
    assert [step.state for step in item.steps] == ["succeeded"]


@pytest.mark.parametrize(("atomic", "effects"), [(True, [1, 2]), (False, [1, 2, 2])])
def test_a_kill_between_an_effect_and_its_record_repeats_only_that_step(topic, atomic, effects):
    item = programs.killed_in_a_step.enqueue(topic, atomic)
    assert [item.wait(60).result] * 2 == trace.notes(topic)
    assert (booked(topic), item.crashes) == (effects, 1)


def test_a_cancel_during_a_step_records_it_and_starts_no_other(topic):
    item = programs.held_in_a_step.enqueue(topic)
    [pid] = until(lambda: trace.notes(topic))
    item.cancel()
    trace.open_gate(f"{topic}.{pid}")
    assert item.wait(30).error_code == "cancelled"
    assert ([step.value for step in item.steps], booked(topic)) == ([pid], [])


def test_a_cancel_during_a_sleep_ends_the_run_and_runs_no_more_code(topic):
    run = programs.Sleeper(topic=topic).enqueue()
    item = until(run.items.filter(snoozed_for="sleep", state="scheduled").first)
    assert run.cancel()
    assert run.wait(30).state == "cancelled"
    assert (item.wait(0).error_code, item.waiting_for) == ("cancelled", None)
    assert not item.run_now()
    assert trace.notes(topic) == ["first", "prepare hello", "hello"]


def test_children_that_end_at_once_on_two_supervisors_wake_their_parent(topic):
    words = [str(number) for number in range(6)]
    items = [programs.parent_of.enqueue(topic, words) for _ in range(8)]
    assert [item.wait(60).result for item in items] == [words] * 8
    assert len(trace.notes(topic)) == 8 * 6 * 2


def test_a_timeout_covers_one_stretch_and_is_no_failure_of_a_step(topic):
    item = programs.hangs_once.enqueue(topic)
    assert item.wait(60).result == "done"
    assert [failure.error_code for failure in item.failures] == ["timeout"]
