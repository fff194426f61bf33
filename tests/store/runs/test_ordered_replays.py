"""A replayed item must not hold an ordered key while it waits for work that needs that key."""

import pytest

from fractor_django import Limit, Workflow, job
from fractor_django.insights.health import problems
from fractor_django.models import DeadLetter, Place
from fractor_django.testing import drain

IN_ORDER = Limit("ledger", ordered=True)


@pytest.fixture
def broken():
    return {0}


@pytest.fixture
def seen():
    return []


@pytest.fixture
def post(broken, seen):
    def post(number):
        if number in broken:
            raise ValueError("broken")
        seen.append(number)

    return post


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("end", ["replay", "discard"])
def test_a_run_keeps_its_places_while_its_letter_holds_an_ordered_key(
    db, own_registry, post, broken, seen, end, in_child
):
    class Posting(Workflow):
        number: int

        @job(limit=IN_ORDER)
        def write(self, ctx):
            post(self.number)

    class Parent(Workflow):
        number: int

        @job
        def write(self, ctx):
            ctx.run_child("posting", Posting(number=self.number))

    class Limited(Parent if in_child else Posting):
        class Meta:
            limit = Limit("one", concurrency=1)

    for flow in (Posting, Limited):
        own_registry.register(flow, "test")
    first, second = (Limited(number=number).enqueue() for number in range(2))
    drain()
    assert any("holds back" in each for each in problems())
    broken.clear()
    getattr(DeadLetter.objects.filter(run=first), end)()
    drain()
    assert seen == {"replay": [0, 1], "discard": [1]}[end]
    assert second.wait(0).state == "succeeded" and not Place.objects.exists()


@pytest.mark.parametrize("fails_in", ["charge", "ship"])
def test_jobs_that_wait_for_a_redo_give_up_their_ordered_key(
    db, own_registry, post, broken, seen, fails_in
):
    class Sale(Workflow):
        @job(limit=IN_ORDER)
        def reserve(self, ctx):
            post("reserve")

        @reserve.undo
        def release(self, ctx, result):
            post("release")

        @job(needs=reserve, limit=IN_ORDER)
        def charge(self, ctx):
            post("charge")

        @job(needs=charge, limit=IN_ORDER)
        def ship(self, ctx):
            post("ship")

    own_registry.register(Sale, "test")
    broken.add(fails_in)
    run = Sale().enqueue()
    drain()
    broken.clear()
    run.replay()
    drain()
    assert seen[-4:] == ["release", "reserve", "charge", "ship"]
