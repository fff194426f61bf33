"""Letters of random graphs are replayed and discarded at random moments, also in mid-run."""

import random
from contextlib import nullcontext, suppress

import pytest

from fractor_django import ContextError, WorkflowFailed
from fractor_django.core.exceptions import ReplayRefused
from fractor_django.models import DeadLetter, Failure, WorkflowRun
from fractor_django.models.run import stale_jobs
from fractor_django.registry import registry
from fractor_django.store.prune import prune
from tests.graph_model import assert_counts_match_rows
from tests.sample import trace
from tests.sample.workflows.fickle import DEEPEST, fickle, plain, reading, shapes_of

QUICK, ALL = 15, 150
SEEDS = [pytest.param(n, marks=[pytest.mark.soak] * (n >= QUICK)) for n in range(ALL)]


def meddle(dice):
    ids = list(DeadLetter.objects.order_by("id").values_list("id", flat=True))
    letters = DeadLetter.objects.filter(id__in=dice.sample(ids, min(len(ids), dice.randint(1, 6))))
    letters.discard() if dice.random() < 0.1 else letters.replay()


def work(stepper, dice):
    meddling = dice.choice([0, 0.05, 0.2])
    while stepper.claim(dice.randint(1, 5)) or stepper.claim() or stepper.held:
        if dice.random() < meddling:
            meddle(dice)
        stepper.execute(dice.sample(stepper.held, dice.randint(0, len(stepper.held))))


def assert_what_is_not_stale_read_the_final_values(run, shapes, reads):
    stale = {job.name for job in run.jobs if job.stale}
    for item in run.items.filter(state="succeeded").exclude(kind="hook").select_related("job"):
        shape = shapes[item.job.name]
        if (item.pk, item.claim) in reads and not stale & {shape.name, *shape.ancestors}:
            assert reads[item.pk, item.claim] == reading(run, shape), item


def assert_staleness_is_mended_or_told(run, shapes):
    children = [item.child_run for item in run.items.filter(state="succeeded") if item.child_run_id]
    stale = [job.name for job in run.jobs if job.stale]
    assert run.stale == bool(stale or any(child.stale for child in children))
    if run.state == "succeeded":
        assert not any(shapes[name].refresh for name in stale)
        with pytest.raises(WorkflowFailed, match="job 'step") if run.stale else nullcontext():
            run.raise_for_state()


def assert_no_child_was_replaced_unasked(run, shapes):
    for job in run.jobs:
        if not shapes[job.name].refresh:
            children = run.children.filter(parent_item__job=job).values_list("parent_item")
            assert len(children) == len(set(children))


def readable_outputs(run):
    outputs = {}
    for name in run.output:
        with suppress(ContextError):
            outputs[name] = plain(run.output[name])
    return outputs


def successes_told(run):
    return run.items.filter(kind="hook").count()


def mend(stepper, top):
    """Rerun what a stale run names, for as long as it succeeds. `on_success` waits for the last."""
    while top.wait(0).state == "succeeded" and top.stale:
        told, first = successes_told(top), stale_jobs(top)[0]
        first.run.rerun_from(first.name)
        stepper.drain()
        fresh = top.wait(0).state == "succeeded" and not top.stale
        assert successes_told(top) == told + fresh


@pytest.mark.usefixtures("some_count_as_large")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_run_ends_and_no_outdated_read_goes_unmarked(stepper, own_registry, topic, seed):
    dice, shapes = random.Random(seed), {}
    for depth in range(DEEPEST + 1):
        registry.register(fickle(seed, depth), "sample")
        shapes[registry.name_of(fickle(seed, depth))] = shapes_of(seed, depth)
    top = fickle(seed, 0)(topic=topic, salt=seed).enqueue()
    for _ in range(4):
        work(stepper, dice)
        reads = {(item_id, claim): read for item_id, claim, read in trace.notes(topic)}
        for run in WorkflowRun.objects.all():
            assert run.finished
            assert_counts_match_rows(run)
            assert_what_is_not_stale_read_the_final_values(run, shapes[run.name], reads)
            assert_staleness_is_mended_or_told(run, shapes[run.name])
            assert_no_child_was_replaced_unasked(run, shapes[run.name])
        meddle(dice)
    stepper.drain()
    mend(stepper, top)
    outputs = {run: readable_outputs(run) for run in WorkflowRun.objects.all()}
    sum(prune(-60))
    for run in WorkflowRun.objects.all():
        assert readable_outputs(run).items() <= outputs[run].items()
    # Whatever replay is still allowed finds all that it reads.
    with suppress(ReplayRefused):
        DeadLetter.objects.all().replay()
    stepper.drain()
    assert not WorkflowRun.objects.filter(finished_at=None).exists()
    assert not Failure.objects.filter(error_message__regex="pruned|has no output").exists()
