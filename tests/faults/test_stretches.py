"""Stretches of a chain on real processes: under failures, cancels, timeouts and SIGKILL."""

import random
import time
import uuid

import pytest

from fractor_django import Queue
from fractor_django.models import DeadLetter, WorkflowRun
from tests.faults import audit
from tests.processes import until
from tests.sample import trace
from tests.sample.workflows.race import LongRace, Race, violations


def was_stretched(run):
    """Whether its second leg was claimed before its first had ended."""
    first, second = run.items.order_by("id")[:2]
    return second.created_at < first.finished_at


def in_a_stretch(how, then=lambda run: None, **arguments):
    """A finished run that began as a stretch. Only jobs that have been timed as quick make one."""

    def once():
        Race(topic=uuid.uuid4().hex).enqueue().wait(30)
        run = Race(topic=uuid.uuid4().hex, how=how, **arguments).enqueue()
        then(run)
        run.wait(30)
        audit.drained()
        assert violations(run) + audit.bookkeeping_violations() == []
        return was_stretched(run) and run

    return until(once, 90)


def legs(run):
    return [number for number, _, _ in trace.notes(run.arguments.topic)]


def test_a_stretch_ends_as_the_same_jobs_would_one_by_one(start_worker):
    start_worker("--processes", 1)
    for how in ("", "large"):
        assert legs(in_a_stretch(how)) == [0, 1, 2, 3, 4, 5]
    for how in ("fails", "crashes"):
        assert legs(in_a_stretch(how)) == [0, 1, 2, 2, 3, 4, 5]
    run = in_a_stretch("cancels")
    assert (run.state, legs(run)) == ("cancelled", [0, 1, 2])
    run = in_a_stretch("dies")
    assert (run.state, run.jobs["leg_3"].state, legs(run)) == ("failed", "pending", [0, 1, 2])
    trace.open_gate(run.arguments.topic)
    run.replay()
    assert run.wait(30).state == "succeeded" and violations(run) == []
    run = in_a_stretch("looks")
    before = {name: run.output[name] for name in ("leg_0", "leg_1")}
    assert trace.notes(f"{run.arguments.topic}.seen") == [[before, before, 0]]
    assert legs(in_a_stretch("sleeps")) == [0, 1, 2, 2, 3, 4, 5]


def test_a_follower_has_its_own_timeout(start_worker):
    start_worker("--processes", 1)
    run = in_a_stretch("hangs", at=3)
    assert legs(run) == [0, 1, 2, 3, 3, 4, 5]
    assert run.items.get(name__endswith="leg_3").last_failure.error_category == "timeout"


def test_a_follower_that_turns_slow_is_running_and_holds_no_claim_ahead(start_worker):
    def look(run):
        states = ["succeeded", "succeeded", "running", "pending", "pending", "pending"]
        until(lambda: [job.state for job in run.jobs] == states and run.items.count() == 3)
        trace.open_gate(run.arguments.topic)

    start_worker("--processes", 1)
    assert in_a_stretch("waits", look).state == "succeeded"


def test_a_pause_ends_a_stretch_at_once(start_worker):
    def resume(run):
        until(lambda: run.items.filter(name__endswith="leg_3", state="ready").exists())
        assert legs(run) == [0, 1, 2]
        Queue().resume()

    start_worker("--processes", 1)
    assert in_a_stretch("pauses", resume).state == "succeeded"


@pytest.mark.slow
def test_no_leg_starts_on_a_result_that_a_kill_takes_back(start_worker):
    dice, stretched = random.Random(0), 0
    workers = [start_worker("--processes", 1) for _ in range(2)]
    while stretched < 30:
        for _ in range(4):
            LongRace(topic=uuid.uuid4().hex).enqueue().wait(60)
        run = LongRace(topic=uuid.uuid4().hex).enqueue()
        leg = dice.randrange(1, 30)
        until(lambda: len(legs(run)) >= leg, every=0.0005)  # noqa: B023
        time.sleep(dice.uniform(0, 0.001))
        match dice.choice(["children", "children", "cancel", "cancel", "kill", "supervisor"]):
            case "children":
                for child in [child for worker in workers for child in worker.children()]:
                    child.kill()
            case "supervisor":
                workers.pop(0).kill()
                workers.append(start_worker("--processes", 1))
            case how:
                run.cancel(kill=how == "kill")
        run.wait(60)
        audit.drained()
        stretched += run.items.count() > 1 and was_stretched(run)
    assert [each for run in WorkflowRun.objects.all() for each in violations(run)] == []
    assert audit.bookkeeping_violations() == [] and not DeadLetter.objects.exists()
