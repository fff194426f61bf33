"""Undos on real processes: under cancels, replays and SIGKILL."""

import random
import time
from collections import Counter

import pytest

from fractor_django.models import WorkflowRun
from tests.faults import audit
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows.undone import Sale, Withdrawal

BOUGHT = ["quote", "reserve", "charge"]


def has_begun(topic):
    return until(lambda: trace.notes(f"{topic}.begun"))


def test_a_cancel_stops_no_undo_and_a_replay_waits_for_them(start_worker, topic):
    start_worker("--processes", 1, "--threads", 3)
    cancelled, replayed = (
        Sale(topic=f"{topic}-{name}", broken=("ship",), held=("refund",)).enqueue()
        for name in ("cancelled", "replayed")
    )
    for name in ("cancelled", "replayed"):
        has_begun(f"{topic}-{name}")
        trace.open_gate(f"{topic}-{name}")
    assert cancelled.cancel(kill=True) and replayed.replay() == 1
    for name in ("cancelled", "replayed"):
        trace.open_gate(f"{topic}-{name}.refund")
    audit.drained()
    undone = [*BOUGHT, "refund", "release"]
    assert trace.notes(f"{topic}-cancelled") == [*undone, "on_cancel"]
    assert trace.notes(f"{topic}-replayed") == [*undone, "reserve", "charge", "ship"]
    assert (cancelled.wait(0).state, replayed.wait(0).state) == ("cancelled", "succeeded")


def test_an_atomic_undo_that_is_killed_writes_once(start_worker, topic):
    run = Withdrawal(topic=topic, broken=("confirm",), held=("credit",)).enqueue()
    worker = start_worker("--processes", 1)
    has_begun(topic)
    worker.kill()
    trace.open_gate(f"{topic}.credit")
    start_worker("--processes", 1, fractor={"LEASE": 2})
    assert run.wait(60).state == "failed" and run.jobs["debit"].state == "undone"
    assert trace.notes(f"{topic}.begun") == ["credit"] * 2
    assert sorted(Entry.objects.values_list("number", flat=True)) == [-5, 5]


@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.soak)])
def test_cancels_that_race_successes_leave_nothing_standing(start_worker, topic, count):
    for _ in range(2):
        start_worker("--processes", 1, "--threads", 2)
    dice = random.Random(1)
    for number in range(count):
        run, steps = Sale(topic=f"{topic}-{number}").enqueue(), dice.randint(2, 4)
        # A job's note comes just before it returns, so the cancel meets its record.
        until(lambda: len(trace.notes(f"{topic}-{number}")) >= steps, every=0.0002)  # noqa: B023
        time.sleep(dice.random() * 0.002)
        run.cancel()
    audit.drained()
    assert not audit.bookkeeping_violations()
    for run in WorkflowRun.objects.all():
        notes = Counter(trace.notes(run.arguments.topic))
        done = [notes[name] for name in ("reserve", "charge", "ship")]
        undone = [notes[name] for name in ("release", "refund", "recall")]
        assert undone == (done if run.state == "cancelled" else [0, 0, 0]) and max(done) == 1
    assert WorkflowRun.objects.filter(state="cancelled").exists()
