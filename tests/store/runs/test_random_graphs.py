"""Random graphs, worked by two supervisors in a random order, against the sequential model."""

import random
from collections import Counter

import pytest

from fractor_django.registry import registry
from fractor_django.store.states.outcomes import Completion, Released
from tests.graph_model import assert_agrees, check_cancelled, check_repair, evaluate
from tests.sample.workflows.generated import generated, steps_of
from tests.stepping import Stepper

QUICK, ALL = 30, 150
SEEDS = [pytest.param(n, marks=[pytest.mark.soak] * (n >= QUICK)) for n in range(ALL)]


@pytest.fixture
def pair(stepper, own_registry):
    other = Stepper()
    yield stepper, other
    other.close()


def work(pair, dice, most_steps=10_000):
    """Claims, gives back and records in batches of any size and order."""
    for _ in range(most_steps):
        stepper = dice.choice(pair)
        stepper.claim(dice.randint(1, 5))
        chosen = dice.sample(stepper.held, dice.randint(0, len(stepper.held)))
        if dice.random() < 0.1:
            stepper.record([Completion(claim, Released()) for claim in chosen])
        elif chosen:
            stepper.execute(chosen)
        if not any(each.held or each.claim(1) for each in pair):
            return


@pytest.mark.usefixtures("some_count_as_large")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_the_model(pair, topic, seed):
    dice, steps, flow = random.Random(seed), steps_of(seed), generated(seed)
    registry.register(flow, "sample")

    def finish(run):
        work(pair, dice)
        run.refresh_from_db()

    run = flow(topic=topic, salt=seed).enqueue()
    finish(run)
    assert_agrees(run, *evaluate(steps, seed))
    check_repair(run, steps, finish)

    run = flow(topic=f"{topic}-items", salt=-seed, cancels=True).enqueue()
    finish(run)
    assert_agrees(run, *evaluate(steps, -seed, cancels=True))

    run = flow(topic=f"{topic}-run", salt=seed).enqueue()
    work(pair, dice, most_steps=dice.randint(0, 6))
    if run.cancel():
        finish(run)
        assert run.state == "cancelled"
        check_cancelled(run, steps, finish)


def test_the_quick_seeds_reach_every_state_and_tolerate_errors():
    results = [evaluate(steps_of(n), n) for n in range(QUICK)]
    results += [evaluate(steps_of(n), -n, cancels=True) for n in range(QUICK)]
    jobs = [job for _, jobs in results for job in jobs.values()]
    assert {state for state, _ in results} == {"succeeded", "failed", "cancelled"}
    states = Counter(job.state for job in jobs)
    assert states.keys() == {"pending", "succeeded", "failed", "cancelled", "skipped"}
    assert sum(job.state == "succeeded" and bool(job.errors) for job in jobs) >= 10
