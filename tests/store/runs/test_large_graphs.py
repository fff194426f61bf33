"""A step of a run costs the same however many jobs the run has."""

import pytest

from fractor_django import Workflow, job
from fractor_django.store.states import trees
from fractor_django.workflow import advance


def declare(shape, size):
    names = [f"job{number}" for number in range(size)]
    needs = {name: names[at - 1 : at] if shape == "chain" else [] for at, name in enumerate(names)}
    if shape == "join":
        needs[names[-1]] = names[:-1]
    members = {name: job(lambda self, ctx: 1, needs=needs[name]) for name in names}
    return type(Workflow)(f"Large{size}", (Workflow,), members)


@pytest.mark.parametrize("shape", ["chain", "join", "apart"])
def test_a_step_reads_and_advances_few_jobs(stepper, own_registry, monkeypatch, shape):
    size, looked_at = 200, []
    add_job, unfinished = trees._add_job, advance.Tally.unfinished.fget
    own_registry.register(flow := declare(shape, size), "test")
    run = flow().enqueue()
    monkeypatch.setattr(trees, "_add_job", lambda *row: looked_at.append(1) or add_job(*row))
    counted = property(lambda job: looked_at.append(0.1) or unfinished(job))
    monkeypatch.setattr(advance.Tally, "unfinished", counted)
    while stepper.claim(1):
        stepper.execute(stepper.held)
    assert run.wait(0).state == "succeeded" and {job.state for job in run.jobs} == {"succeeded"}
    # Reading every job at each step would make this 200.
    assert sum(looked_at) / size < (6 if shape == "chain" else 30)
