"""Work that was stored by one version of the code, and meets another."""

import time

import pytest

from fractor_django import Limit, Worker, Workflow, job
from fractor_django.engine.supervisor.rescue import UNKNOWN_JOB_SECONDS, bury_unknown
from fractor_django.models import DeadLetter, LimitState, WorkItem
from fractor_django.registry import registry
from fractor_django.store.states.outcomes import Completion, Released
from tests.sample.workers.basic import Double, Echo
from tests.stepping import Stepper


class Renamed(Worker):
    limit = Limit("renamed", concurrency=1)

    def process(self, work):
        return work.input


class Before(Workflow):
    class Meta:
        name = "changing"

    first = job(Double, input=lambda ctx: 1)
    second = job(Double, needs=first)
    third = job(Double, needs=second)


class Added(Before):
    class Meta:
        name = "changing"

    extra = job(Double, needs="first")
    third = job(Double, needs=["second", "extra"])


class Removed(Workflow):
    class Meta:
        name = "changing"

    first = job(Double, input=lambda ctx: 1)
    middle = job(Double, needs=first)
    third = job(Double, needs=middle)


class Yielding(Before):
    class Meta:
        name = "changing"

    @job(needs="second")
    def third(self, ctx):
        yield 1


@pytest.fixture
def deploy(db, monkeypatch):
    """Replaces the code and the supervisor."""
    steppers = []

    def deploy(*classes):
        for stepper in steppers:
            stepper.registration.sign_out()
        for name in vars(registry):
            monkeypatch.setattr(registry, name, {})
        for cls in (Echo, *classes):
            registry.register(cls, "test")
        steppers.append(Stepper())
        return steppers[-1]

    yield deploy
    for stepper in steppers:
        stepper.close()


def five_minutes_pass(stepper):
    WorkItem.objects.update(due_at=time.time() - UNKNOWN_JOB_SECONDS - 1)
    LimitState.objects.exclude(wake_at=None).update(wake_at=0)
    stepper.drain()
    bury_unknown(stepper.registration)


def test_a_renamed_workers_ready_delayed_and_blocked_items_die_and_can_be_replayed(deploy):
    old = deploy(Renamed)
    items = [Renamed.enqueue(0), Renamed.enqueue(1), Renamed.enqueue(2, delay=60)]
    old.record([Completion(claim, Released()) for claim in old.claim()])
    Renamed.enqueue_many([3, 4])
    old.record([Completion(claim, Released()) for claim in old.claim()])
    assert {item.state for item in WorkItem.objects.all()} == {"ready", "blocked", "scheduled"}

    new, other = deploy(), Echo.enqueue("goes on")
    new.drain()
    bury_unknown(new.registration)
    assert (other.wait(0).result, DeadLetter.objects.count()) == ("goes on", 0)
    for _ in range(5):
        five_minutes_pass(new)
    assert DeadLetter.objects.filter(error_code="unknown_job").count() == 5

    restored = deploy(Renamed)
    DeadLetter.objects.all().replay()
    restored.drain()
    assert [item.wait(0).result for item in items] == [0, 1, 2]


def test_work_is_left_for_a_host_that_has_its_code(deploy):
    having = deploy(Renamed)
    item = Renamed.enqueue(1)
    having.registration.sign_out = lambda: None
    five_minutes_pass(deploy())
    item.refresh_from_db()
    assert item.state == "ready"


def started(deploy):
    stepper = deploy(Before)
    run = Before().enqueue()
    stepper.execute(stepper.claim())
    return run


def test_a_run_ends_on_its_saved_graph_when_a_job_is_added(deploy):
    run = started(deploy)
    deploy(Added).drain()
    assert dict(run.wait(0).output) == {"first": 2, "second": 4, "third": 8}


@pytest.mark.parametrize(("changed", "name"), [(Removed, "second"), (Yielding, "third")])
def test_a_run_fails_naming_a_job_that_was_renamed_or_reshaped_and_can_be_replayed(
    deploy, changed, name
):
    run = started(deploy)
    five_minutes_pass(deploy(changed))
    assert name in run.wait(0).failures[name][0].error_message
    assert run.state == "failed"
    restored = deploy(Before)
    run.replay()
    restored.drain()
    assert run.wait(0).output["third"] == 8
