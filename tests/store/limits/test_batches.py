from operator import itemgetter

import pytest

from fractor_django import Batch, DefinitionError, Limit, Worker, Workflow, job
from fractor_django.models import WorkItem
from fractor_django.testing import drain

from .conftest import failure


@pytest.fixture
def batched(own_registry):
    """Makes a worker with these options, which notes each of its batches in `seen`."""

    def batched(**options):
        class Batched(Worker[tuple[str, int], None]):
            batch = Batch(size=50, wait=0)
            seen = []

            def process_batch(self, works):
                self.seen.append([work.input for work in works])

        cls = type("Subject", (Batched,), options)
        own_registry.register(cls, "test")
        return cls

    return batched


def test_a_limit_wakes_whole_batches(db, batched):
    worker = batched(limit=Limit("one", concurrency=1))
    worker.enqueue_many(("a", number) for number in range(200))
    drain()
    assert list(map(len, worker.seen)) == [50] * 4


def test_batches_take_turns_and_hold_one_fair_key(db, batched):
    worker = batched(fair_by=itemgetter(0))
    worker.enqueue_many((tenant, number) for tenant in "ab" for number in range(100))
    drain()
    assert [[tenant for tenant, _ in batch] for batch in worker.seen] == [[t] * 50 for t in "abab"]


def test_a_twin_is_left_out_of_a_batch_while_the_older_one_runs(stepper, batched):
    worker = batched()
    worker.enqueue(("a", 0), unique_key="k")
    older = stepper.claim()
    twin = worker.enqueue(("a", 1), unique_key="k")
    other = worker.enqueue(("a", 2), unique_key="other")
    assert [claim.id for claim in stepper.claim()] == [other.pk]
    stepper.execute(older)
    assert [claim.id for claim in stepper.claim()] == [twin.pk]


def test_twins_never_share_a_batch(stepper, batched):
    worker = batched()
    worker.enqueue(("a", 0), unique_key="k")
    stepper.record([failure(*stepper.claim(), wait=600)])
    worker.enqueue(("a", 1), unique_key="k")
    WorkItem.objects.update(state="ready", failed_attempts=0)
    drain()
    assert worker.seen == [[("a", 0)], [("a", 1)]]


def test_ordered_items_run_alone_and_in_order(db, batched):
    worker = batched(limit=Limit(itemgetter(0), ordered=True))
    worker.enqueue_many(("a", number) for number in range(3))
    drain()
    assert worker.seen == [[("a", number)] for number in range(3)]


def test_a_maps_batches_hold_one_fair_key(db, batched, own_registry):
    worker = batched(fair_by=itemgetter(0))

    class Mixed(Workflow):
        rows = job(worker, each=lambda ctx: [("ab"[number % 2], number) for number in range(100)])

    own_registry.register(Mixed, "test")
    Mixed().enqueue()
    drain()
    assert sum(map(len, worker.seen)) == 100 and len(worker.seen) <= 4
    assert all(len({tenant for tenant, _ in batch}) == 1 for batch in worker.seen)


def test_a_map_in_batches_cannot_be_ordered(db, batched, own_registry):
    class Ordered(Workflow):
        rows = job(batched(), each=lambda ctx: [], limit=Limit("k", ordered=True))

    own_registry.register(Ordered, "test")
    with pytest.raises(DefinitionError, match="cannot keep an ordered limit"):
        Ordered().enqueue()
