from collections import Counter
from contextlib import closing

import pytest

from fractor_django import PayloadError, Priority, Queue, Worker, Workflow, job, worker
from fractor_django.engine.supervisor.claimer import set_foreign_work_aside
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import transact
from fractor_django.store.items import timers
from fractor_django.store.items.claim import claim
from fractor_django.testing import drain
from tests.sample.workers.tenants import ForTenant, SharesAGateway, TakesTurns
from tests.stepping import Stepper

from .conftest import inputs, tenants


def backlog(worker, **sizes):
    for tenant, size in sizes.items():
        worker.enqueue_many((tenant, number) for number in range(size))


@pytest.mark.parametrize("most", [1, 2, 3, 5, 100])
def test_keys_take_turns_and_work_without_one_is_one_key(stepper, most):
    backlog(TakesTurns, a=5, b=1, c=3)
    backlog(ForTenant, x=2, y=1)
    while stepper.claim(most):
        pass
    assert tenants(stepper.held) == "abcx" + "acx" + "acy" + "aa"
    assert [number for tenant, number in inputs(stepper.held) if tenant == "a"] == [0, 1, 2, 3, 4]


def test_many_keys_each_get_one_turn_a_round(stepper):
    keys = [f"{number:03d}" for number in range(500)]
    TakesTurns.enqueue_many((key, turn) for key in keys for turn in range(1 + int(key) % 3))
    while stepper.claim(70):
        pass
    rounds = [(key, turn) for turn in range(3) for key in keys if turn <= int(key) % 3]
    assert inputs(stepper.held) == rounds


def test_a_key_keeps_its_turn_when_a_claim_gives_slow_work_back(stepper):
    backlog(TakesTurns, a=9, b=9, c=9, d=9)
    claimant, taken = stepper.registration.claimant, []
    for _ in range(4):
        # The order allows for quick work, and a slot has room for little of this.
        taken += transact(lambda db: claim(db, claimant, ["default"], 8, 1, lambda _: 1, 8)).claims
    assert tenants(taken) == "abcd"


def test_a_batch_among_the_claims_leaves_them_in_turn(stepper, own_registry):
    class Together(TakesTurns):
        batch = 2

    own_registry.register(Together, "test")
    backlog(TakesTurns, a=3, c=1)
    backlog(Together, b=4)
    assert tenants(stepper.claim()) == "abc" + "a" + "ab"


def test_priority_comes_before_turns_also_over_queues(one_by_one):
    backlog(TakesTurns, a=2, b=1)
    TakesTurns.enqueue(("l", 0), priority=Priority.LOW)
    ForTenant.enqueue_many([("h", 0), ("h", 1)], priority=Priority.HIGH, queue="other")
    assert tenants(one_by_one()) == "hhabal"


def test_a_key_at_enqueue_takes_the_place_of_fair_by(one_by_one):
    backlog(TakesTurns, a=3)
    assert TakesTurns.enqueue(("a", 9), fair_key=7).fair_key == "7"
    ForTenant.enqueue_many([("z", 0)] * 2, fair_key="z")
    assert [number for _, number in inputs(one_by_one())] == [9, 0, 0, 1, 0, 2]


def test_two_supervisors_give_equal_shares(stepper):
    backlog(TakesTurns, a=300, b=100, c=60)
    with closing(Stepper()) as other:
        for _ in range(15):
            stepper.claim(7), other.claim(4)
        assert Counter(tenants(stepper.held + other.held)) == dict.fromkeys("abc", 55)


@pytest.mark.parametrize("size", [5, 40])
def test_keys_take_turns_at_a_limit_that_they_share(stepper, size):
    backlog(SharesAGateway, a=size * 2)
    stepper.claim(), stepper.claim()
    backlog(SharesAGateway, b=size)
    stepper.claim(), stepper.claim()
    started = []
    while len(started) < size * 2:
        stepper.execute(stepper.held[:1])
        started += stepper.claim()
    assert abs(tenants(started).count("b") - size) <= 1


def test_keyed_work_counts_as_ready_and_ages(db):
    item = TakesTurns.enqueue(("a", 0), priority=Priority.LOW)
    WorkItem.objects.update(due_at=item.due_at.timestamp() - 100)
    assert Queue().size() == 1 and Queue().latency() > 99
    timers.age("default", 60)
    assert WorkItem.objects.get().priority == Priority.NORMAL


def test_a_jobs_keys_are_found_first_and_then_take_turns(db, own_registry, monkeypatch):
    monkeypatch.setattr("fractor_django.store.limits.turns.KEYING_SECONDS", 600)
    seen = []

    class Mixed(Workflow):
        @job(each=lambda ctx: [*"aaabb", "", None], fair_by=lambda name: name.upper())
        def work(self, ctx):
            seen.append(ctx.each_value)

    own_registry.register(Mixed, "test")
    Mixed().enqueue()
    drain()
    assert seen == ["a", "b", "", "a", "b", "a"]
    assert "fair_by of Mixed.work raised AttributeError" in DeadLetter.objects.get().error_message


def test_a_functions_key_gets_the_record_of_its_arguments(db, own_registry):
    @worker(fair_by=lambda input: input.tenant)
    def report(tenant: int | None, month: int = 1) -> None: ...

    own_registry.register(report.worker, "test")
    assert (report.enqueue(4).fair_key, report.enqueue(None).fair_key) == ("4", None)


@pytest.mark.parametrize(
    ("input", "message"),
    [({}, "fair_by of Picky raised KeyError"), ({"k": "k" * 201}, "of Picky .* 200 characters")],
)
def test_a_key_that_cannot_be_had_fails_that_enqueue_by_name(db, own_registry, input, message):
    class Picky(Worker[dict[str, str], None]):
        def fair_by(input):
            return input["k"]

        def process(self, work): ...

    own_registry.register(Picky, "test")
    with pytest.raises(PayloadError, match=message):
        Picky.enqueue(input)
    with pytest.raises(PayloadError, match=f"Input 1: .*{message}"):
        Picky.enqueue_many([{"k": "fine"}, input])
    assert not WorkItem.objects.exists()


def test_work_that_was_set_aside_runs_where_its_code_is(stepper, one_by_one, monkeypatch):
    backlog(TakesTurns, a=200, b=100)
    with monkeypatch.context() as lacking, closing(Stepper()) as old:
        lacking.delitem(registry.specs, "sample.TakesTurns")
        assert not old.claim()
        assert set_foreign_work_aside(old.registration.claimant)
        ForTenant.enqueue(("x", 0), fair_key="x")
        assert tenants(old.claim()) == "x"
    assert tenants(one_by_one(4)) == "abab"
    assert len(stepper.claim()) == 296
