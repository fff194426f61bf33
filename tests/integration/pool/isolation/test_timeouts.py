"""An attempt is asked to end at its timeout, before its process is killed."""

import pytest
from django.db import transaction

from fractor_django import Queue, Supervisor, Work, WorkerPool
from fractor_django.models import WorkItem
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows.overrunning import (
    AwaitForEver,
    Neighbour,
    Overrun,
    ShortNeighbour,
    SwallowTimeout,
)

pytestmark = pytest.mark.any_database


def test_a_process_with_one_slot_is_interrupted_so_that_finally_and_on_error_run(burst, topic):
    run = Overrun(topic=topic).enqueue()
    swallowed = SwallowTimeout.enqueue(f"{topic}.swallowed")
    burst("--processes", "1")
    assert trace.notes(topic) == ["finally", ["JobTimeout", "timeout"]]
    assert "time.sleep(600)" in run.failures["sleep"][0].traceback
    assert not Entry.objects.exists()
    assert trace.notes(f"{topic}.swallowed") == ["JobTimeout"]
    assert swallowed.wait(0).error_code == "timeout"


def test_a_coroutine_is_cancelled_and_its_neighbours_go_on(start_worker, topic):
    start_worker("--processes", "1", "--threads", "2")
    neighbour = Neighbour.enqueue(f"{topic}.neighbour")
    until(lambda: trace.notes(f"{topic}.neighbour"))
    result = AwaitForEver.enqueue(topic).wait(30)
    assert (result.error_class, result.error_code) == ("JobTimeout", "timeout")
    assert trace.notes(topic) == ["cancelled"]
    trace.open_gate(f"{topic}.neighbour")
    assert neighbour.wait(30).success
    assert len(trace.notes(f"{topic}.neighbour")) == 1


@pytest.mark.parametrize(
    ("worker", "note"), [(SwallowTimeout, "JobTimeout"), (AwaitForEver, "cancelled")]
)
def test_so_it_is_in_memory(topic, worker, note):
    supervisor = Supervisor([WorkerPool(worker, 1)])
    supervisor.add_work_items([Work(topic), Work(topic, timeout=0.1)])
    assert [each.error_code for each in supervisor.run().errors] == ["timeout"] * 2
    assert trace.notes(topic) == [note] * 2


def test_an_attempt_that_a_kill_of_its_process_cuts_short_keeps_its_duration(start_worker, topic):
    start_worker("--processes", "1", "--threads", "2")
    neighbour, victim = Neighbour.enqueue(topic), Neighbour.enqueue(topic)
    until(lambda: len(trace.notes(topic)) == 2)
    with transaction.atomic():
        # The pause makes the supervisor give the neighbour back, where it would run it again.
        Queue("default").pause()
        victim.cancel(kill=True)
    until(lambda: WorkItem.objects.get(pk=neighbour.pk).state == "ready")
    assert WorkItem.objects.get(pk=neighbour.pk).duration > 0


def test_a_process_that_is_about_to_be_killed_starts_nothing_new(burst, topic):
    stuck = SwallowTimeout.enqueue(f"{topic}.stuck")
    ShortNeighbour.enqueue_many([topic, number] for number in range(90))
    burst("--processes", "1", "--threads", "4")
    assert stuck.wait(0).error_code == "timeout"
    assert sorted(trace.notes(topic)) == list(range(90))
