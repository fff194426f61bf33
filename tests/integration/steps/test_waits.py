"""Sleeps, events and child runs under `drain()`."""

from dataclasses import make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from io import StringIO
from typing import Any, Literal

import pytest
from django.core.management import CommandError, call_command

from fractor_django import (
    AlreadyFinished,
    EventTimeout,
    Limit,
    PayloadError,
    Workflow,
    current_context,
    job,
)
from fractor_django.core.serialization.type_paths import dump_type, load_type
from fractor_django.engine.executor import snoozing
from fractor_django.engine.executor.steps import children
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.testing import drain
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows import programs
from tests.sample.workflows.programs import DAY, Answer, listener, parent_of

pytestmark = pytest.mark.django_db


def finished(work):
    drain(skip_waits=True)
    return work.wait(0)


def test_skipped_waits_end_in_the_order_that_real_time_would_give(define):
    log = []

    @define
    def poller() -> None:
        for day in range(1, 5):
            current_context().sleep(DAY)
            current_context().step("poll", log.append, day)

    @define
    def waiter() -> None:
        try:
            current_context().wait_for("x", timeout=DAY * 2.5)
        except EventTimeout:
            log.append("timeout")

    poller.enqueue()
    waiter.enqueue()
    drain(skip_waits=True)
    assert log == [1, 2, "timeout", 3, 4]


def test_a_sleep_until_a_time_holds_no_limit_and_outlasts_its_expiry(define):
    @define(limit=Limit("one", concurrency=1))
    def program(until: datetime) -> None:
        current_context().sleep(until)

    end = datetime(2200, 1, 1, tzinfo=UTC)
    sleeper = program.using(expires=60).enqueue(end)
    past = program.enqueue(datetime(2000, 1, 1, tzinfo=UTC))
    drain()
    sleeper.refresh_from_db()
    assert (sleeper.due_at, sleeper.expires_at, past.wait(0).success) == (end, None, True)
    assert sleeper.waiting_for == "sleep until 2200-01-01 00:00:00 UTC"


def test_events_are_taken_in_order_and_a_key_counts_once(topic, caplog):
    item = listener.enqueue(topic, count=3)
    sent = [("number", 1, "a"), ("other", 9), ("number", 1.5), ("number", 8, "a"), ("number", 2)]
    assert [item.send(*each) for each in sent] == [True, True, True, False, True]
    drain()
    item.send("number", 3)
    assert finished(item).result == [1, 2, 3]
    assert [each.state for each in item.events] == ["taken", "pending", "refused", "taken", "taken"]
    assert "is not a int" in item.events[2].refusal
    assert "has refused an event" in caplog.text
    assert item.send("number", 1, key="a") is False


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("handed_over", [True, False])
@pytest.mark.parametrize("deployed", [True, False])
def test_an_event_with_one_more_field_waits_for_the_code_that_sent_it(
    define, stepper, monkeypatch, handed_over, deployed
):
    paid = make_dataclass("Paid", [("ref", str)])

    @define
    def program() -> str:
        return current_context().wait_for("paid", paid).ref

    item = program.enqueue()
    if handed_over:
        stepper.drain()
    item.send("paid", {"ref": "r", "currency": "EUR"}, key="once")
    stepper.drain()
    item.refresh_from_db()
    assert item.snoozed_for == "deploy"
    if deployed:
        paid = make_dataclass("Paid", [("ref", str), ("currency", str)])
    else:
        monkeypatch.setattr(snoozing, "UNKNOWN_JOB_SECONDS", 0)
    item.run_now()
    stepper.drain()
    if not deployed:
        assert [each.state for each in item.events] == ["refused"]
        assert item.send("paid", {"ref": "r"}, key="once")
        stepper.drain()
    assert item.wait(0).result == "r"


def test_a_timeout_stands_and_a_late_event_goes_to_the_next_wait(define):
    @define
    def program() -> list[Any]:
        try:
            first = current_context().wait_for("x", timeout=0)
        except EventTimeout:
            first = "late"
        return [first, current_context().wait_for("x", list[Answer])[0].ok]

    item = program.enqueue()
    drain()
    item.send("x", [Answer(True, Decimal(1))])
    assert finished(item).result == ["late", True]


def test_an_uncaught_timeout_is_a_dead_letter_at_once(define):
    @define
    def program() -> None:
        current_context().wait_for("x", timeout=DAY)

    item = program.enqueue()
    assert (finished(item).error_category, len(item.failures)) == ("timeout", 1)


def test_a_wait_that_a_deploy_puts_first_is_the_one_that_is_shown(define):
    names = ["old"]

    @define
    def program() -> list[str]:
        return [current_context().wait_for(name) for name in names]

    item = program.enqueue()
    drain()
    names.insert(0, "new")
    item.send("old", "a")
    drain()
    assert item.waiting_for == "event 'new'"
    item.send("new", "b")
    assert finished(item).result == ["b", "a"]


def test_waiting_items_are_listed_oldest_first_with_their_types(topic):
    late = programs.onboarding.enqueue(topic)
    early = listener.enqueue(topic, timeout=DAY.total_seconds())
    cancelled = listener.enqueue(topic)
    drain()
    cancelled.cancel()
    late.run_now()
    drain()
    waiting = WorkItem.objects.waiting_for_event()
    assert [(each, each.waiting_step.event_type) for each in waiting] == [
        (early, int),
        (late, Answer),
    ]
    with pytest.raises(AlreadyFinished, match="was cancelled"):
        cancelled.send("number", 1)


@pytest.mark.parametrize(
    "annotation",
    [Any, Entry, Answer | None, dict[str, list[Answer]], tuple[int, ...], Literal["a", 1]],
)
def test_a_type_is_rebuilt_from_its_paths(annotation):
    assert load_type(dump_type(annotation)) == annotation


def test_a_type_that_cannot_be_imported_is_any():
    assert load_type(dump_type(type("Local", (), {}))) is Any


@pytest.mark.parametrize(
    ("event", "error"),
    [
        (("", 1), ValueError),
        (("a\0", 1), ValueError),
        (("a", 1, 7), TypeError),
        (("a", object()), PayloadError),
        (("a", {"b": object()}), PayloadError),
        (("a", [float("nan")]), PayloadError),
    ],
)
def test_a_bad_event_is_not_stored(topic, event, error):
    item = listener.enqueue(topic)
    with pytest.raises(error):
        item.send(*event)
    assert not item.events.exists()


def test_the_command_sends_json_and_says_what_is_wrong(topic):
    def send(*words):
        call_command("fractor_send", *map(str, words), stdout=(out := StringIO()))
        return out.getvalue()

    item, run = listener.enqueue(topic), programs.Ballot(voters=1).enqueue()
    assert send("--item", item.pk, "number", 4, "--key", "k").startswith("Sent 'number'")
    assert "already" in send("--item", item.pk, "number", 5, "--key", "k")
    assert '"sent":true' in send("--run", run.pk, "vote", 6, "--json")
    assert (finished(item).result, list(run.wait(0).output["vote"])) == ([4], [6])
    for words, said in [
        (("--item", item.pk, "number"), "has succeeded"),
        (("--run", 2**40, "vote"), "There is no run"),
        (("--run", run.pk, "vote", "yes"), "not JSON"),
    ]:
        with pytest.raises(CommandError, match=said):
            send(*words)


def test_a_replay_resumes_the_failed_child_and_repeats_nothing(topic):
    item = parent_of.enqueue(topic, ["a", "b"], failing="b")
    result = finished(item)
    assert (result.error_category, result.error_code) == ("business", "child_failed")
    trace.open_gate(topic)
    DeadLetter.objects.get(pk=item.pk).replay()
    assert finished(item).result == ["a", "b"]
    assert sorted(trace.notes(topic)) == ["a", "b", "prepare a", "prepare b"]


def test_a_corrected_input_replaces_only_the_failed_child(topic):
    item = parent_of.enqueue(topic, ["a", "b"], failing="b")
    finished(item)
    DeadLetter.objects.get(pk=item.pk).replay(input={"topic": topic, "words": ["a", "c"]})
    assert finished(item).result == ["a", "c"]
    assert (WorkflowRun.objects.count(), DeadLetter.objects.count()) == (3, 0)


def test_discarding_a_parent_discards_the_letters_of_its_children(topic):
    item = parent_of.enqueue(topic, ["a"], failing="a")
    finished(item)
    DeadLetter.objects.get(pk=item.pk).discard()
    assert not DeadLetter.objects.exists()


def test_rerunning_a_parent_discards_the_letters_of_its_children(define, topic):
    @define
    class Flow(Workflow):
        @job
        def only(self, ctx) -> None:
            ctx.run_child("greet", programs.Greeting(topic=topic, fails=True))

    run = finished(Flow().enqueue())
    trace.open_gate(topic)
    assert finished(run.rerun_from("only")).state == "succeeded"
    assert not DeadLetter.objects.exists()


@pytest.mark.parametrize("of_parent", [True, False])
def test_a_cancel_passes_between_a_job_and_its_child(topic, of_parent):
    item = programs.follow.enqueue(topic, [["children", "a", [["sleep", "b"]]]])
    drain()
    child = WorkflowRun.objects.get()
    assert (item.waiting_for, child.parent_item) == ("child 'a'", item)
    (item if of_parent else child).cancel()
    result = finished(item)
    assert child.wait(0).state == "cancelled"
    assert (result.error_code or result.result) == ("cancelled" if of_parent else ["StepFailed"])


def test_a_workflow_starts_itself_to_a_bounded_depth(monkeypatch):
    monkeypatch.setattr(children, "MOST_DEPTH", 3)
    assert finished(programs.Countdown(left=3).enqueue()).output["count"] == 3
    run = finished(programs.Countdown(left=4).enqueue())
    assert "more than 3 levels deep" in run.failures.all()[0].error_message


@pytest.mark.parametrize("timeout", [None, DAY])
def test_a_job_that_waits_keeps_its_place_in_an_order(define, timeout):
    log = []

    @define(limit=Limit("one", ordered=True))
    def program(number: int) -> None:
        if number == 1:
            current_context().wait_for("go", timeout=timeout)
        log.append(number)

    first, _ = program.enqueue(1), program.enqueue(2)
    drain()
    first.send("go")
    drain()
    assert log == [1, 2]


def test_a_child_has_its_parents_queue_and_fair_key(topic):
    finished(parent_of.using(queue="bulk", fair_key="acme").enqueue(topic, ["a"]))
    assert set(WorkItem.objects.values_list("queue", "fair_key")) == {("bulk", "acme")}
