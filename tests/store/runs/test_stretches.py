"""A stretch of a chain is claimed at once, and only what it reaches counts."""

import pytest

from fractor_django import Queue, Workflow, job, signals
from fractor_django.engine.supervisor.rescue import rescue
from fractor_django.models import SupervisorState
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.runs.stretches import claim_followers, commit_for
from fractor_django.store.states.outcomes import Completion, Released, Succeeded
from fractor_django.workflow.definition import define
from tests.faults import audit
from tests.sample import trace
from tests.sample.workflows.race import LongRace, Race


def next_four(head, graph):
    nodes, name = [], head.name.rpartition(".")[2]
    while len(nodes) < 4 and (node := graph.followers.get(name)):
        nodes.append(node)
        name = node.name
    return nodes


@pytest.fixture(params=[Race, LongRace])
def run(request, db, topic):
    return request.param(topic=topic).enqueue()


@pytest.fixture
def claims(run, stepper):
    [head] = stepper.claim()
    owner = stepper.registration.claimant.id
    return [head, *transact(lambda db: claim_followers(db, owner, head, next_four))]


def commit(claims, *numbers):
    return all(commit_for(database(), claims[n], f'"{n}"', 5.0, claims[n + 1]) for n in numbers)


def ended(claims, succeeded):
    return [
        Completion(claim, Succeeded(f'"{n}"') if n < succeeded else Released())
        for n, claim in enumerate(claims)
    ]


def item_states(run):
    return list(run.items.order_by("id").values_list("state", flat=True))


def finishes(run, stepper):
    stepper.held = []
    stepper.drain()
    return run.wait(0).state == "succeeded" and not audit.bookkeeping_violations()


def test_only_a_plain_job_whose_one_dependant_needs_nothing_else_has_a_follower():
    def nothing(**options):
        return job(lambda self, ctx: [], **options)

    class Flow(Workflow):
        a = nothing()
        b = nothing(needs=a)
        fork = nothing(needs=b)
        left, right = nothing(needs=fork), nothing(needs=fork)
        join = nothing(needs=[left, right])
        mapped = nothing(each=join)
        after_map = nothing(needs=mapped)
        elsewhere = nothing(needs=after_map, queue="other")
        planned = nothing(needs=elsewhere, queue="other", when=lambda ctx: True)

    followers = define(Flow).graph.followers
    assert {name: node.name for name, node in followers.items()} == {"a": "b", "b": "fork"}


@pytest.fixture
def told(claims):
    """The signals of jobs after the claims, each as the job's name and its state."""
    told = []

    def tell(job, state="running", **_):
        told.append((job, state))

    signals.job_started.connect(tell)
    signals.job_finished.connect(tell)
    yield told
    signals.job_started.disconnect(tell)
    signals.job_finished.disconnect(tell)


def test_a_whole_stretch_is_recorded_at_once_with_every_signal(
    run, claims, stepper, told, django_capture_on_commit_callbacks
):
    assert commit(claims, 0, 1, 2, 3)
    with django_capture_on_commit_callbacks(execute=True):
        stepper.record(ended(claims, 5))
    assert told == [(f"leg_{n}", end) for n in range(5) for end in ("running", "succeeded")][1:]
    assert item_states(run) == ["succeeded"] * 5 + ["ready"]
    assert finishes(run, stepper)


def test_a_committed_result_can_be_read_before_it_is_recorded(run, claims):
    assert commit(claims, 0, 1)
    assert dict(run.output) == {"leg_0": "0", "leg_1": "1"}


def test_a_follower_is_running_once_the_job_before_it_is_recorded(run, claims, stepper):
    assert commit(claims, 0)
    stepper.record(ended(claims, 1)[:1])
    assert [job.state for job in run.jobs][:3] == ["succeeded", "running", "pending"]


@pytest.mark.parametrize("order", [[range(5)], [[4], [3], [2], [1], [0]], [[2, 4], [0], [1, 3]]])
def test_followers_that_were_not_reached_go_in_any_order_of_recording(run, claims, stepper, order):
    assert commit(claims, 0, 1)
    for part in order:
        stepper.record([ended(claims, 2)[n] for n in part])
    assert item_states(run) == ["succeeded", "succeeded", "ready"]
    assert finishes(run, stepper)
    assert trace.notes(run.arguments.topic)[0][:2] == [2, "1"]


def test_a_rescue_keeps_what_had_committed_and_deletes_what_was_not_reached(run, claims, stepper):
    assert commit(claims, 0, 1)
    SupervisorState.objects.all().delete()
    stepper.registration.beat()
    rescue(stepper.registration)
    assert item_states(run) == ["succeeded", "succeeded", "ready"]
    for item in run.items.filter(state="succeeded"):
        assert item.duration == pytest.approx(5.0) and item.started_at < run.created_at
    assert not commit(claims, 2)
    assert finishes(run, stepper) and run.output["leg_1"] == "1"


def test_no_follower_starts_after_a_cancel(run, claims, stepper):
    assert commit(claims, 0)
    run.cancel()
    assert not commit(claims, 1)
    stepper.record(ended(claims, 2))
    assert item_states(run) == ["succeeded", "cancelled"]
    run.rerun_from("leg_1")
    assert finishes(run, stepper)


def test_a_cancel_ends_each_job_of_a_stretch_once_and_as_it_went(
    run, claims, stepper, told, django_capture_on_commit_callbacks
):
    assert commit(claims, 0, 1)
    with django_capture_on_commit_callbacks(execute=True):
        run.cancel()
        stepper.record(ended(claims, 2))
    assert [[state for job, state in told if job == f"leg_{n}"] for n in range(5)] == [
        ["succeeded"],
        ["running", "succeeded"],
        ["running", "cancelled"],
        ["cancelled"],
        ["cancelled"],
    ]
    jobs = list(run.jobs)[:5]
    assert all(job.started_at <= job.finished_at for job in jobs[:3])
    assert [(job.state, job.started_at) for job in jobs[3:]] == [("cancelled", None)] * 2


def test_a_follower_that_was_cancelled_alone_does_not_start(run, claims, stepper):
    run.items.get(pk=claims[1].id).cancel()
    assert not commit(claims, 0)
    stepper.record(ended(claims, 1))
    assert item_states(run) == ["succeeded", "cancelled"] and run.wait(0).state == "cancelled"


def test_the_cancel_of_a_follower_that_was_not_reached_holds(run, claims, stepper):
    item = run.items.get(pk=claims[3].id)
    assert item.cancel()
    stepper.record(ended(claims, 1))
    stepper.held = []
    stepper.drain()
    item.refresh_from_db()
    assert (item.state, item.duration, run.wait(0).state) == ("cancelled", None, "cancelled")
    assert [number for number, _, _ in trace.notes(run.arguments.topic)] == [1, 2]
    assert not audit.bookkeeping_violations()
    run.rerun_from("leg_3")
    assert finishes(run, stepper)


def test_no_follower_starts_on_a_paused_queue(run, claims, stepper):
    Queue().pause()
    assert not commit(claims, 0)
    stepper.record(ended(claims, 1))
    assert item_states(run) == ["succeeded", "ready"]
    assert run.jobs["leg_1"].state == "pending"
