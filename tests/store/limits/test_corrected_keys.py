"""The fair key of a dead letter whose input is corrected."""

import pytest

from fractor_django import Workflow, job
from fractor_django.models import DeadLetter
from tests.sample.workers.tenants import SharesAGateway, TakesTurns


def key_after_correcting(stepper, input):
    stepper.drain()
    letter = DeadLetter.objects.get()
    letter.replay(input=input)
    stepper.drain()
    assert letter.wait(0).result == 1
    return letter.fair_key


@pytest.mark.parametrize("worker", [TakesTurns, SharesAGateway])
@pytest.mark.parametrize(("given", "key"), [({}, "b"), ({"fair_key": "own"}, "own")])
def test_a_workers_key_follows_its_input_unless_it_was_given(stepper, worker, given, key):
    worker.enqueue(("a", -1), **given)
    assert key_after_correcting(stepper, ("b", 1)) == key


@pytest.mark.parametrize("tenant", ["b", ""])
def test_an_elements_key_follows_its_input(stepper, own_registry, tenant):
    class Spread(Workflow):
        each = job(TakesTurns, each=lambda ctx: [("a", -1)])

    own_registry.register(Spread, "test")
    Spread().enqueue()
    assert key_after_correcting(stepper, (tenant, 1)) == (tenant or None)
