"""Order and limits under real supervisors that race, crash and are killed."""

from random import Random

import pytest
from django.db import transaction

from fractor_django.models import WorkItem
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.tenants import Eventful, EventfulInOrder, EventfulTwice, Redeployed

ORDERED, LIMITED, DEBOUNCED = "abcd", "efg", "uv"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in (1, 2, 3))])
def test_racing_supervisors_keep_every_order_and_limit(start_worker, topic, seed):
    random, twins = Random(seed), f"{topic}-twins"
    supervisors = [start_worker("--processes", 1, "--threads", 1 + n) for n in range(3)]
    faults = [*[""] * 180, *["fails"] * 19, "crashes"]
    last_twin = {}
    for number in range(0, 400, 4):
        worker, tenants = random.choice([(EventfulInOrder, ORDERED), (EventfulTwice, LIMITED)])
        inputs = [
            (topic, random.choice(tenants), number + n, random.choice(faults)) for n in range(4)
        ]
        with transaction.atomic():
            first = worker.enqueue(inputs[0])
            worker.enqueue_many(inputs[1:])
        key = random.choice(DEBOUNCED)
        input, last_twin[key] = (twins, key, number, random.choice(faults)), number
        Eventful.enqueue(input, unique_key=key, debounce=0.01, max_delay=0.02)
        if random.random() < 0.1:
            first.cancel()
        if number == 200:
            until(lambda: trace.notes(f"{topic} gateway"))
            supervisors[random.randrange(3)].kill()
    unfinished = WorkItem.objects.exclude(state__in=["succeeded", "cancelled"])
    until(lambda: not unfinished.exists(), 100, every=0.1)

    assert 1 < trace.most_at_once(f"{topic} gateway") <= 3
    for name in [
        *(f"{topic} {key}" for key in ORDERED + LIMITED),
        *(f"{twins} {k}" for k in DEBOUNCED),
    ]:
        assert trace.most_at_once(name) == 1
        numbers = [number for _, _, number in sorted(trace.notes(name))]
        assert name[-1] in LIMITED or numbers == sorted(numbers)
        assert numbers[-1] == last_twin.get(name[-1], numbers[-1])


@pytest.mark.slow
def test_held_work_follows_the_limit_of_a_supervisor_that_starts_beside_an_old_one(start_worker):
    Redeployed.enqueue_many(("a", number) for number in range(10))
    states = WorkItem.objects.order_by("-state").values_list("state", flat=True)
    start_worker("--processes", 1)
    until(lambda: list(states.all()) == ["succeeded"] * 2 + ["blocked"] * 8)
    start_worker("--processes", 1, REDEPLOYED_RATE="5/h")
    until(lambda: list(states.all()) == ["succeeded"] * 5 + ["blocked"] * 5)
