from operator import itemgetter

import pytest

from fractor_django import Batch, Limit, Worker
from fractor_django.testing import drain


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
