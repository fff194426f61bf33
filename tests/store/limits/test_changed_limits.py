"""Waiting work follows the limits of today's code."""

from operator import itemgetter

import pytest

from fractor_django import Limit, Workflow, job
from fractor_django.models import Admission, WorkItem
from fractor_django.registry import registry
from fractor_django.store.limits import restating
from fractor_django.store.states.outcomes import completions_of
from tests.sample.workers.tenants import ForTenant
from tests.stepping import Stepper

from .conftest import inputs

KEYS = pytest.mark.parametrize("key", ["a", itemgetter(0)], ids=["fixed", "function"])


@pytest.fixture
def deploy(db, monkeypatch):
    """Replaces the code by a worker and a workflow with these limits, and starts a supervisor."""
    steppers = []

    def deploy(limit=None, of_runs=None, start=True):
        for name in vars(registry):
            monkeypatch.setattr(registry, name, {})

        class Sync(Workflow):
            Meta = type("Meta", (), {"limit": of_runs})

            @job
            def only(self, ctx) -> None: ...

        deploy.worker, deploy.flow = type("Call", (ForTenant,), {"limit": limit}), Sync
        registry.register(deploy.worker, "test")
        registry.register(Sync, "test")
        if start:
            steppers.append(Stepper())
        return steppers[-1]

    deploy.enqueue = lambda numbers: deploy.worker.enqueue_many(("a", n) for n in numbers)
    yield deploy
    for stepper in steppers:
        stepper.close()


def rounds(stepper):
    """The numbers of the items that ran together, round by round."""
    found = []
    while claims := stepper.claim() or stepper.claim() or stepper.claim():
        stepper.execute(claims)
        ran = WorkItem.objects.filter(pk__in=[each.id for each in claims], state="succeeded")
        found += [sorted(item.result for item in ran)] if ran else []
    return found


@KEYS
@pytest.mark.parametrize("rate", ["100/s", None])
def test_a_raised_or_removed_rate_frees_what_it_held(deploy, key, rate):
    old = deploy(Limit(key, rate="1/h"))
    deploy.enqueue(range(30))
    assert rounds(old) == [[0]]
    new = deploy(rate and Limit(key, rate=rate))
    deploy.enqueue([99])
    assert rounds(new) == [[*range(1, 30), 99]]


@KEYS
@pytest.mark.parametrize("terms", [{"concurrency": 1}, {"ordered": True}])
@pytest.mark.parametrize("before", [4, None])
def test_a_tighter_limit_binds_waiting_work_in_its_order(deploy, key, terms, before):
    deploy(before and Limit(key, concurrency=before))
    deploy.enqueue(range(20))
    new = deploy(Limit(key, **terms))
    if before or "ordered" in terms:
        deploy.enqueue([20])
    assert rounds(new) == [[number] for number in range(WorkItem.objects.count())]


def test_a_removed_order_frees_its_key(deploy):
    deploy(Limit("a", ordered=True))
    deploy.enqueue(range(4))
    new = deploy()
    for _ in range(4):
        new.claim()
    assert [number for _, number in inputs(new.held)] == [0, 1, 2, 3]


def test_a_slot_finds_the_key_of_an_added_function(deploy):
    deploy(Limit("all", concurrency=9))
    deploy.enqueue(range(20))
    new = deploy([Limit("all", concurrency=9), Limit(itemgetter(0), concurrency=2)])
    assert rounds(new) == [[number, number + 1] for number in range(0, 20, 2)]


def test_starts_count_no_longer_than_the_new_period(deploy):
    old = deploy(Limit("a", rate="3/d"))
    deploy.enqueue(range(5))
    rounds(old)
    new = deploy(Limit("a", rate="2/m"))
    latest = max(Admission.objects.values_list("counts_until", flat=True))
    assert rounds(new) == [] and not new.registration.restate_limits()
    assert max(Admission.objects.values_list("counts_until", flat=True)) < latest - 86_000


def test_a_backlog_is_restated_a_page_at_a_time_and_stays_held(deploy, monkeypatch):
    monkeypatch.setattr(restating, "ITEMS", 10)
    deploy(Limit("a", concurrency=4))
    deploy.enqueue(range(16 + 25))
    new = deploy(Limit("a", concurrency=1))
    assert [new.registration.restate_limits() for _ in range(3)] == [True, True, False]
    held = WorkItem.objects.filter(state="blocked")
    assert held.count() == 25 and held.values("line", "limits_json").distinct().count() == 1


def test_an_older_supervisor_leaves_the_limits_of_a_newer_one(deploy):
    before = Limit("a", concurrency=4)
    old, new = deploy(before), deploy(Limit("a", concurrency=1))
    deploy.enqueue(range(30))
    deploy(before, start=False)
    assert not old.registration.restate_limits()
    assert len(old.claim()) == 1
    new.registration.sign_out()
    assert old.registration.restate_limits()


def test_a_supervisor_gives_way_to_children_that_have_newer_code(deploy):
    limits = [Limit(itemgetter(0), concurrency=number) for number in (1, 2)]
    stepper = deploy()
    deploy.enqueue([1])
    deploy(limits, start=False)
    [claim] = stepper.claim()
    keyed = stepper._executor.execute(claim)
    deploy(limits[0], start=False)
    stepper.record(completions_of([claim], keyed))
    assert stepper.claim()[0].limits_json == keyed.limits_json


@pytest.mark.parametrize("key", ["a", lambda run: "a"], ids=["fixed", "function"])
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (1, None)])
def test_waiting_runs_follow_a_new_concurrency(deploy, key, before, after):
    deploy(of_runs=Limit(key, concurrency=before))
    deploy.flow.enqueue_many(deploy.flow() for _ in range(5))
    new = deploy(of_runs=after and Limit(key, concurrency=after))
    assert len(new.claim()) == (after or 5)
