"""Random graphs with undos are failed, cancelled and replayed at random moments."""

import random
from contextlib import suppress

import pytest

from fractor_django import ReplayRefused
from fractor_django.models import DeadLetter, Failure
from fractor_django.registry import registry
from tests.faults.audit import bookkeeping_violations
from tests.sample import trace
from tests.sample.workflows.owing import owing, tokens_in

QUICK, ALL = 25, 300
SEEDS = [pytest.param(n, marks=[pytest.mark.soak] * (n >= QUICK)) for n in range(ALL)]
# In these, a replay waits in a descendant while an ancestor is replaced or cancelled.
SEEDS += [pytest.param(n, id=f"held-{n}") for n in (250, 282)]


def standing(topic):
    """The successes that have an undo and have not had it. Each note so far must be in order."""
    live, undone, seen = {}, set(), set()
    for verb, token, rests_on, has_undo in trace.notes(topic):
        if verb == "undo":
            assert token in live, "undone twice"
            del live[token]
            undone.add(token)
            assert not any(token in basis for basis in live.values()), "undone before a dependant"
            continue
        assert undone.isdisjoint(rests_on), "done with something that was undone"
        if has_undo:
            assert token not in seen, "done again under the same key"
            seen.add(token)
            live[token] = rests_on
    return set(live)


def meddle(run, dice):
    letters = list(DeadLetter.objects.order_by("id"))
    with suppress(ReplayRefused):
        if dice.random() < 0.15:
            run.cancel()
        elif run.state == "cancelled":
            run.rerun_from(dice.choice(run.graph.nodes).name)
        elif letters and dice.random() < 0.6:
            dice.choice(letters).replay()
        else:
            run.replay()


def work(stepper, dice, run):
    meddling = dice.choice([0, 0.05, 0.15])
    while stepper.claim(dice.randint(1, 5)) or stepper.claim() or stepper.held:
        if dice.random() < meddling:
            run.refresh_from_db()
            meddle(run, dice)
        stepper.execute(dice.sample(stepper.held, dice.randint(0, len(stepper.held))))
    run.refresh_from_db()


def assert_nothing_stands_but_the_output(run, topic):
    live = standing(topic)
    assert run.finished
    if run.state == "succeeded":
        assert live <= tokens_in(run.output)
        undone = {token for verb, token, *_ in trace.notes(topic) if verb == "undo"}
        assert undone.isdisjoint(tokens_in(run.output)) and not run.stale
    elif not DeadLetter.objects.filter(run=run, kind__startswith="undo").exists():
        assert not live


@pytest.mark.usefixtures("some_count_as_large")
@pytest.mark.parametrize("seed", SEEDS)
def test_each_success_is_undone_once_in_order_and_never_used_after(
    stepper, own_registry, topic, seed
):
    dice, flow = random.Random(seed), owing(seed)
    registry.register(flow, "sample")
    run = flow(topic=topic, salt=seed, basis=[]).enqueue()
    for _ in range(3):
        work(stepper, dice, run)
        assert_nothing_stands_but_the_output(run, topic)
        meddle(run, dice)
    trace.open_gate(topic)
    for _ in range(10):
        stepper.drain()
        if run.wait(0).state == "succeeded":
            break
        # A rerun is refused from a job whose need has failed.
        first = run.jobs.filter(state__in=["failed", "cancelled"]).first() or run.jobs.first()
        run.rerun_from(first.name) if run.state == "cancelled" else run.replay()
    assert run.state == "succeeded"
    assert_nothing_stands_but_the_output(run, topic)
    assert not bookkeeping_violations()
    assert not Failure.objects.exclude(error_class__in=["KeyError", "WorkflowFailed"]).exists()
