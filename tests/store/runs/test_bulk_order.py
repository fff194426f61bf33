"""Runs that are made together start in the order in which they were given."""

import pytest

from fractor_django import Context, Limit, Workflow, job

NUMBERS = list(range(5))


@pytest.fixture(params=[None, Limit("ledger", ordered=True)], ids=["free", "ordered"])
def flow(request, own_registry):
    class Post(Workflow):
        number: int
        seen = []

        @job(limit=request.param)
        def first(self, ctx) -> None:
            self.seen.append(self.number)

        @job(needs=first, each=lambda ctx: [10], limit=request.param)
        def second(self, ctx: Context[int]) -> None:
            self.seen.append(self.number + ctx.each_value)

    own_registry.register(Post, "test")
    return Post


def in_order(seen):
    return [n for n in seen if n < 10] == [n - 10 for n in seen if n >= 10] == NUMBERS


def test_runs_of_one_enqueue_start_in_order(stepper, flow):
    flow.enqueue_many(flow(number=number) for number in NUMBERS)
    stepper.drain()
    assert in_order(flow.seen), flow.seen


def test_a_maps_child_runs_start_in_order(stepper, own_registry, flow):
    class Parent(Workflow):
        children = job(flow, each=lambda ctx: [flow(number=number) for number in NUMBERS])

    own_registry.register(Parent, "test")
    Parent().enqueue()
    stepper.drain()
    assert in_order(flow.seen), flow.seen
