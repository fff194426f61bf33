import pytest

from fractor_django import Limit, Priority, Retry, Worker, Workflow, current_context, job
from fractor_django.insights.health import problems
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.limits.sweep import Sweep
from fractor_django.store.states.outcomes import Completion, Released
from fractor_django.store.supervisors import has_work
from fractor_django.testing import drain
from tests.sample.workers.tenants import ForTenant, InOrder, OnePerTenant

from .conftest import failure, inputs


def test_a_key_runs_one_at_a_time_whatever_the_priority_queue_or_delay(stepper):
    InOrder.enqueue(("a", 0), priority=Priority.LOW)
    delayed = InOrder.enqueue(("a", 1), delay=600)
    InOrder.enqueue(("a", 2), priority=Priority.CRITICAL, queue="other")
    InOrder.enqueue(("b", 0))
    assert inputs(stepper.claim()) == [("b", 0), ("a", 0)]
    stepper.execute(stepper.held)
    assert not stepper.claim()
    delayed.run_now()
    for number in (1, 2):
        assert inputs(stepper.claim()) == [("a", number)]
        stepper.execute(stepper.held)


def test_a_retry_and_a_rescue_keep_their_place(stepper):
    first = InOrder.enqueue(("a", 0))
    InOrder.enqueue(("a", 1))
    stepper.record([failure(*stepper.claim(), wait=600)])
    assert not stepper.claim()
    first.run_now()
    stepper.record([Completion(*stepper.claim(), Released(started=True, rescued=True))])
    assert inputs(stepper.claim()) == [("a", 0)]


def test_a_sleep_keeps_its_place_in_an_order_and_none_in_a_concurrency(db, own_registry):
    seen = []

    class Naps(Worker[str, None]):
        limit = [Limit(lambda name: name[0], ordered=True), Limit("all", concurrency=1)]

        def process(self, work):
            if work.input == "a1":
                current_context().sleep(600)
            seen.append(work.input)

    own_registry.register(Naps, "test")
    Naps.enqueue_many(["a1", "a2", "b1"])
    drain()
    assert seen == ["b1"]
    drain(skip_waits=True)
    assert seen == ["b1", "a1", "a2"]


@pytest.mark.parametrize(
    ("end", "then"),
    [
        (lambda letter: letter.discard(), [1, 2]),
        (lambda letter: letter.replay(input=("a", 0)), [0, 1, 2]),
    ],
)
def test_a_dead_letter_keeps_its_place_until_it_is_dealt_with(stepper, one_by_one, end, then):
    InOrder.enqueue_many([("a", -1), ("a", 1), ("a", 2)])
    assert inputs(one_by_one()) == [("a", -1)]
    assert not has_work(database(), stepper.registration.claimant, None)
    [problem] = problems()
    assert f"#{DeadLetter.objects.get().pk} holds back the work of the ordered key “a”" in problem
    end(DeadLetter.objects.get())
    assert not problems()
    assert [n for _, n in inputs(each for each in one_by_one() if each.limits_json)] == then


def test_a_letter_that_is_corrected_to_another_key_frees_its_old_one(db):
    InOrder.enqueue_many([("a", -1), ("a", 1)])
    drain()
    DeadLetter.objects.get().replay(input=("b", 0))
    drain()
    assert WorkItem.objects.filter(state="succeeded").count() == 2


def test_cancelling_the_first_lets_the_next_go(stepper):
    first, second, _ = (InOrder.enqueue(("a", number)) for number in range(3))
    assert (first.state, second.state) == ("ready", "blocked")
    stepper.record([failure(*stepper.claim(), wait=600)])
    second.cancel()
    assert not stepper.claim()
    first.cancel()
    assert inputs(stepper.claim()) == [("a", 2)]


@pytest.mark.parametrize("workers", [(InOrder, OnePerTenant), (OnePerTenant, InOrder)])
def test_ordered_work_shares_its_key_with_other_limits(stepper, workers):
    for number, each in enumerate(workers):
        each.enqueue(("a", number))
        assert len(stepper.claim()) == 1 - number
    stepper.execute(stepper.held)
    assert inputs(stepper.claim()) == [("a", 1)]


def test_a_maps_elements_keep_their_order_however_their_keys_are_found(stepper, own_registry):
    seen = []

    class Ledger(Workflow):
        @job(each=lambda ctx: range(3), limit=Limit("book", ordered=True), retry=Retry())
        def post(self, ctx):
            seen.append(ctx.each_value)

    own_registry.register(Ledger, "test")
    Ledger().enqueue()
    stepper.execute(stepper.claim())
    for claim in stepper.claim()[::-1]:
        assert not stepper.claim()
        stepper.execute([claim])
    stepper.drain()
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("end", ["succeeds", "dies", "is cancelled"])
def test_a_twin_waits_until_the_older_one_has_ended(stepper, end):
    older = ForTenant.enqueue(("a", 0), unique_key="k")
    [claim] = stepper.claim()
    ForTenant.enqueue(("a", 1), unique_key="k")
    assert not stepper.claim()
    stepper.record([failure(claim, wait=600)])
    assert not stepper.claim()
    assert not ForTenant.enqueue(("a", 2), unique_key="k").created
    if end == "is cancelled":
        older.cancel()
    else:
        older.run_now()
        claims = stepper.claim()
        stepper.execute(claims) if end == "succeeds" else stepper.record([failure(*claims)])
    assert inputs(stepper.claim()) == [("a", 1)]


def test_a_replayed_letter_waits_for_its_running_twin(stepper):
    ForTenant.enqueue(("a", 0), unique_key="k")
    stepper.record([failure(*stepper.claim())])
    ForTenant.enqueue(("a", 1), unique_key="k")
    stepper.claim()
    DeadLetter.objects.replay()
    assert not stepper.claim()
    stepper.execute(stepper.held)
    assert inputs(stepper.claim()) == [("a", 0)]


@pytest.mark.parametrize(("worker", "options"), [(InOrder, {}), (ForTenant, {"unique_key": "k"})])
def test_deleting_the_first_strands_nothing(stepper, worker, options):
    first = worker.enqueue(("a", 0), **options)
    stepper.claim()
    worker.enqueue(("a", 1), **options)
    assert not stepper.claim()
    database().execute("DELETE FROM fractor_item WHERE id = ?", first.pk)
    Sweep()()
    assert inputs(stepper.claim()) == [("a", 1)]


def test_an_order_that_cannot_be_kept_is_refused():
    with pytest.raises(ValueError, match="one at a time"):
        Limit("k", ordered=True, concurrency=2)
