"""A run that is kept for a tolerated letter loses its other work, and says so."""

import pytest

from fractor_django import ContextError
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.models.page import Page
from fractor_django.store import prune as pruning
from tests.integration.admin.pages import text_of, url
from tests.sample import trace
from tests.sample.workflows.charging import Checkout
from tests.sample.workflows.totals import Brood, Staged, Totalled, TotalledParent, Yielding


def prune():
    return list(pruning.prune(-60))


@pytest.fixture
def pruned(stepper, topic):
    def pruned(flow, **arguments):
        run = flow(topic=topic, **arguments).enqueue()
        stepper.drain()
        prune()
        return run.wait(0)

    return pruned


def test_only_the_run_and_its_letters_stay(stepper, topic, monkeypatch):
    monkeypatch.setattr(pruning, "PAGE", 10)
    run = Totalled(topic=topic, texts=["1"] * 100 + ["x", "y"]).enqueue()
    stepper.drain()
    DeadLetter.objects.first().discard()
    assert sum(pruning.prune(60)) == 0
    assert max(prune()) == 10
    assert sorted(run.items.values_list("state", flat=True)) == ["cancelled", "dead"]
    assert (run.jobs["parse"].succeeded, len(run.failures["parse"])) == (100, 2)
    assert not Page.objects.exists()
    assert prune() == [0, 0]
    DeadLetter.objects.get().discard()
    prune()
    assert not (WorkflowRun.objects.exists() or WorkItem.objects.exists())


@pytest.mark.parametrize("job", ["parse", "lines"])
@pytest.mark.parametrize("read", [len, list, lambda output: next(output.items())])
def test_reading_a_pruned_sequence_says_so(pruned, job, read):
    with pytest.raises(ContextError, match=f"'{job}' .* was pruned"):
        read(pruned(Yielding).output[job])


def test_what_needs_a_pruned_output_is_refused_and_the_first_job_can_be_rerun(stepper, pruned):
    run = pruned(Totalled)
    letter = DeadLetter.objects.get()
    for refused in (run.replay, lambda: letter.replay(input="2"), lambda: run.rerun_from("total")):
        with pytest.raises(RuntimeError, match="output of 'parse', which was pruned"):
            refused()
    run.rerun_from("parse")
    stepper.drain()
    assert (run.output["parse"], run.output["total"]) == ([1], 1)


def test_a_replay_that_needs_nothing_pruned_is_done_beside_one_that_does(stepper, pruned, caplog):
    refused, run = pruned(Totalled), pruned(Staged)
    assert DeadLetter.objects.all().replay() == 1
    assert f"{refused} would need" in caplog.text
    stepper.drain()
    DeadLetter.objects.get(run=run).replay(input="2")
    stepper.drain()
    assert run.items.get(name__endswith="double").result == 4


@pytest.mark.parametrize("page", [1, 100])
def test_only_the_children_with_letters_stay(stepper, pruned, monkeypatch, page):
    monkeypatch.setattr(pruning, "PAGE", page)
    run = pruned(Brood)
    assert [child.arguments.texts for child in run.children] == [["x"]]
    assert WorkItem.objects.count() == 2
    DeadLetter.objects.get().replay(input="2")
    assert WorkflowRun.objects.get(pk=run.pk).state == "running"
    stepper.drain()
    assert (run.wait(0).state, run.jobs["children"].succeeded) == ("succeeded", 4)


def test_a_child_with_a_letter_is_pruned_like_any_run(pruned):
    child = pruned(TotalledParent).children.get()
    assert [item.state for item in child.items.all()] == ["dead"]


def test_a_failed_family_stays_whole_though_only_its_top_has_a_letter(stepper, topic):
    run = Checkout(topic=topic).enqueue()
    stepper.drain()
    DeadLetter.objects.exclude(run=run).discard()
    assert sum(prune()) == 0
    trace.open_gate(topic)
    run.replay()
    stepper.drain()
    assert (run.wait(0).state, trace.notes(f"{topic}-charges")) == ("succeeded", [0])


def test_a_run_with_a_dead_hook_keeps_the_outputs_that_it_reads(stepper, topic):
    run = Totalled(topic=topic).enqueue()
    stepper.drain()
    run.items.filter(kind="hook").update(state="dead")
    assert sum(prune()) == 0


def test_the_dashboard_says_what_was_pruned_and_why_it_refuses(pruned, admin_client):
    run = pruned(Totalled)
    letter = DeadLetter.objects.get()
    assert text_of(admin_client.get(url("workflowrun_change", run.pk))).count("pruned</small>") == 2
    for action, data in [
        (url("workflowrun_replay", run.pk), {}),
        (url("workflowrun_rerun", run.pk), {"job": "total", "confirmed": "yes"}),
        (url("deadletter_replay"), {"id": letter.pk}),
        (url("deadletter_correct", letter.pk), {"input": '"2"', "revision": 0}),
        (url("errorgroup_replay", letter.failure.fingerprint), {}),
    ]:
        assert "which was pruned" in text_of(admin_client.post(action, data, follow=True)), action


def test_reading_a_pruned_value_says_so(pruned):
    with pytest.raises(ContextError, match=r"'total' .* was pruned"):
        pruned(Totalled).output["total"]
