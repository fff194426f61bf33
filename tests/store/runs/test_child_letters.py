"""Replaying and discarding the letter that stands for a failed child run."""

from dataclasses import replace
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from fractor_django import Priority
from fractor_django.api import operating
from fractor_django.engine.supervisor.maintenance import bound_dead_letters
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from tests.graph_model import assert_counts_match_rows
from tests.integration.admin.pages import text_of, url
from tests.sample import trace
from tests.sample.workflows.charging import Basket, Checkout, PickingParent, Purchase


def charges(topic):
    return sorted(trace.notes(f"{topic}-charges"))


def assert_resumes(stepper, run, topic):
    runs = WorkflowRun.objects.count()
    trace.open_gate(topic)
    assert run.replay()
    stepper.drain()
    assert [each.state for each in WorkflowRun.objects.all()] == ["succeeded"] * runs
    assert_all_counts_match()


def assert_all_counts_match():
    for run in WorkflowRun.objects.all():
        assert_counts_match_rows(run)


def test_the_letters_of_all_descendants_go_with_a_discarded_one(stepper, topic):
    run, other = Checkout(topic=topic).enqueue(), Checkout(topic=topic).enqueue()
    stepper.drain()
    assert DeadLetter.objects.get(run=run).discard() == 1
    assert [each.run.root_id or each.run_id for each in DeadLetter.objects.all()] == [other.pk] * 3
    assert {each.state for each in WorkflowRun.objects.all()} == {"failed"}
    assert_all_counts_match()


@pytest.mark.parametrize("page", [1, 10])
def test_discarding_a_whole_family_counts_each_letter(stepper, topic, monkeypatch, page):
    monkeypatch.setattr(operating, "PAGE", page)
    Checkout(topic=topic).enqueue()
    stepper.drain()
    assert DeadLetter.objects.order_by("id").discard() == 3


@pytest.mark.parametrize(
    ("flow", "discarded", "orders"),
    [
        (Purchase, "ship", [0]),
        (Checkout, "ship", [0]),
        (Checkout, "fulfil", [0]),
        (Basket, "ship", [0, 1]),
    ],
)
def test_a_child_whose_letters_were_discarded_is_resumed(stepper, topic, flow, discarded, orders):
    run = flow(topic=topic).enqueue()
    stepper.drain()
    assert DeadLetter.objects.filter(name=discarded).discard() == len(orders)
    assert_resumes(stepper, run, topic)
    assert charges(topic) == orders


def test_a_child_whose_letter_was_dropped_past_the_bound_is_resumed(stepper, own_registry, topic):
    name, definitions = "sample.Fulfilment", own_registry.workflows
    definitions[name] = replace(definitions[name], dead_letter_max_size=1)
    run = Basket(topic=topic).enqueue()
    stepper.drain()
    bound_dead_letters()
    assert DeadLetter.objects.filter(name="ship").count() == 1
    assert_resumes(stepper, run, topic)
    assert charges(topic) == [0, 1]


@pytest.mark.parametrize(
    ("lines", "picked"), [(["bug", "invalid"], ["bug"]), (["invalid"] * 2, ["invalid"] * 2)]
)
def test_a_discard_is_undone_only_where_the_child_would_fail_again(stepper, topic, lines, picked):
    run = PickingParent(topic=topic, lines=lines).enqueue()
    stepper.drain()
    DeadLetter.objects.filter(name="pick").discard()
    assert_resumes(stepper, run, topic)
    assert run.output["picking"]["pick"] == picked


def test_a_child_that_was_mended_behind_a_discarded_letter_is_taken_as_it_is(stepper, topic):
    run = Checkout(topic=topic).enqueue()
    stepper.drain()
    DeadLetter.objects.filter(name="fulfil").discard()
    trace.open_gate(topic)
    run.children.get().children.get().rerun_from("ship")
    stepper.drain()
    assert_resumes(stepper, run, topic)
    assert charges(topic) == [0]


def test_a_correction_that_changes_nothing_resumes_the_child(stepper, topic):
    run = Basket(topic=topic).enqueue()
    stepper.drain()
    for letter in DeadLetter.objects.filter(run=run):
        assert letter.replay(input=letter.input) == 1
    stepper.drain()
    assert charges(topic) == [0, 1]


def test_a_replay_says_that_a_cancelled_child_cannot_be_resumed(stepper, admin_client, topic):
    run = Purchase(topic=topic).enqueue()
    for _ in ("spawn", "charge"):
        stepper.execute(stepper.claim())
    run.children.get().cancel()
    with pytest.raises(RuntimeError, match=r"Fulfilment #\d+ was cancelled.* from 'fulfil'"):
        run.replay()
    with pytest.raises(CommandError, match="cannot be resumed"):
        call_command("fractor_dead", "replay", "--run", str(run.pk))
    page = admin_client.post(url("workflowrun_replay", run.pk), follow=True)
    assert "cannot be resumed" in text_of(page)


@pytest.fixture
def mixed(stepper, topic):
    """A cancelled run with a failed child, and a failed run with one."""
    cancelled, failed = Basket(topic=topic).enqueue(), Purchase(topic=topic).enqueue()
    stepper.drain()
    DeadLetter.objects.filter(run=cancelled).first().replay()
    cancelled.cancel()
    return f"2 dead letter(s) cannot be replayed. {cancelled} was cancelled.", failed


def test_a_replay_does_what_it_can_and_logs_why_not_the_rest(mixed, caplog):
    why, failed = mixed
    assert (DeadLetter.objects.all().replay(), DeadLetter.objects.all().replay()) == (2, 0)
    assert caplog.text.count(why) == 2
    failed.refresh_from_db()
    assert failed.state == "running"


def test_the_command_does_what_it_can_and_says_why_not_the_rest(mixed):
    out = StringIO()
    with pytest.raises(CommandError) as error:
        call_command("fractor_dead", "replay", "--all", stdout=out)
    assert mixed[0] in str(error.value)
    assert "Replayed 2" in out.getvalue()


def test_the_dashboard_does_what_it_can_and_says_why_not_the_rest(mixed, admin_client):
    first, second = (
        text_of(
            admin_client.post(url("deadletter_replay"), {"all": 1, "confirmed": "yes"}, follow=True)
        )
        for _ in range(2)
    )
    assert ("Replayed 2" in first, "Replayed 2" in second) == (True, False)
    assert mixed[0] in first and mixed[0] in second


def test_a_dead_fallback_is_replayed_on_its_jobs_own_queue_and_priority(stepper, topic):
    Purchase(topic=topic).enqueue(queue="own", priority=Priority.LOW)
    stepper.drain()
    ship = DeadLetter.objects.get(name="ship")
    WorkItem.objects.filter(pk=ship.pk).update(kind="fallback", queue="other", priority=0)
    ship.replay()
    assert (ship.kind, ship.queue, ship.priority) == ("work", "own", Priority.LOW)
