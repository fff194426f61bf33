"""A run that fails or is cancelled is undone, and a replay does it again."""

import pytest

from fractor_django import Queue, ReplayRefused, WorkflowFailed, signals
from fractor_django.models import DeadLetter, JobRun, WorkflowRun, WorkItem
from fractor_django.store.prune import prune
from fractor_django.store.runs import fanout
from fractor_django.testing import drain
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows.undone import (
    BatchedSeats,
    Journey,
    Outing,
    Sale,
    Seats,
    Spree,
    Stalling,
    Tickets,
    Withdrawal,
)

BOUGHT = ["quote", "reserve", "charge"]


class Log:
    """The calls that have been made since the last look."""

    def __init__(self, topic, stepper):
        self.topic, self.stepper, self.seen = topic, stepper, 0

    def __call__(self):
        self.stepper.drain()
        notes = trace.notes(self.topic)[self.seen :]
        self.seen += len(notes)
        return notes


@pytest.fixture
def calls(topic, stepper):
    return Log(topic, stepper)


def states(run):
    return run.wait(0).state, [job.state for job in run.jobs]


def hold(stepper, name):
    """Work until the item of that name has been claimed, and return its claim."""
    while not (claims := [each for each in stepper.claim() if each.name.endswith(name)]):
        assert stepper.held
        stepper.execute(stepper.held)
    return claims


def test_a_run_that_succeeds_undoes_nothing(calls, topic):
    run = Sale(topic=topic).enqueue()
    assert calls() == [*BOUGHT, "ship"]
    assert run.wait(0).state == "succeeded" and not run.undos


def test_a_failed_run_is_undone_backwards_before_it_ends(db, topic):
    run, ended = Sale(topic=topic, broken=("ship",)).enqueue(), []

    def note(state, job="run", **_):
        ended.append((job, state))

    signals.job_finished.connect(note)
    signals.run_finished.connect(note)
    drain()
    assert trace.notes(topic) == [*BOUGHT, "refund", "release", "on_failure"]
    assert states(run) == ("failed", ["succeeded", "undone", "undone", "failed"])
    assert ended[3:] == [
        ("ship", "failed"),
        ("charge", "undone"),
        ("reserve", "undone"),
        ("run", "failed"),
    ]


def test_a_replay_does_the_undone_jobs_again_with_new_keys(calls, topic):
    run = Sale(topic=topic, broken=("ship",)).enqueue()
    calls()
    refunded = run.output["charge"].key
    trace.open_gate(topic)
    assert DeadLetter.objects.get().replay(input="work") == 1
    assert calls() == ["reserve", "charge", "ship"]
    assert states(run) == ("succeeded", ["succeeded"] * 4) and not run.stale
    assert run.output["ship"] == f"work for {run.output['charge'].key}" != f"work for {refunded}"


def test_nothing_ships_if_the_second_charge_fails(calls, stepper, topic, monkeypatch):
    run = Sale(topic=topic, broken=("ship",)).enqueue()
    calls()
    trace.open_gate(topic)
    run.replay()
    stepper.execute(hold(stepper, "reserve"))
    with monkeypatch.context() as patch:
        patch.setattr("tests.sample.workflows.undone.Payment", None)
        assert calls() == ["reserve", "charge", "release", "on_failure"]
    assert not WorkItem.objects.filter(finished_at=None).exists()
    run.replay()
    assert calls() == ["reserve", "charge", "ship"]


def test_a_replay_during_undos_waits_for_them(calls, stepper, topic):
    run = Sale(topic=topic, broken=("ship",)).enqueue()
    hold(stepper, "charge:undo")
    trace.open_gate(topic)
    assert run.replay() == 1 and not stepper.claim()
    assert calls() == [*BOUGHT, "refund", "release", "reserve", "charge", "ship"]
    assert run.wait(0).state == "succeeded"


def test_a_result_that_comes_after_the_cancel_is_undone(calls, stepper, topic):
    run = Sale(topic=topic).enqueue()
    hold(stepper, "charge")
    assert run.cancel() and run.state == "running" and not stepper.claim()
    assert calls() == [*BOUGHT, "refund", "release", "on_cancel"]
    assert states(run) == ("cancelled", ["succeeded", "undone", "undone", "cancelled"])
    run.rerun_from("ship")
    assert calls() == ["reserve", "charge", "ship"]


def test_a_run_does_not_go_on_with_the_result_of_a_cancelled_item(calls, stepper, topic):
    run = Sale(topic=topic).enqueue()
    [claim] = hold(stepper, "charge")
    WorkItem.objects.get(pk=claim.id).cancel()
    assert calls() == [*BOUGHT, "refund", "release", "on_cancel"]
    assert run.wait(0).state == "cancelled"


def test_a_run_that_has_done_nothing_is_cancelled_at_once(db, topic):
    run = Sale(topic=topic).enqueue()
    assert run.cancel() and run.state == "cancelled"


@pytest.mark.parametrize("whole_run", [False, True])
def test_a_dead_undo_holds_back_those_behind_it(calls, topic, whole_run):
    run = Sale(topic=topic, broken=("ship", "refund")).enqueue()
    assert calls() == [*BOUGHT, "on_failure"]
    with pytest.raises(WorkflowFailed, match="charge:undo"):
        run.wait(0).raise_for_state()
    with pytest.raises(ReplayRefused, match="still owes undos"):
        run.rerun_from("ship")
    sum(prune(-60))
    trace.open_gate(topic)
    DeadLetter.objects.get(name__endswith="ship" if whole_run else "charge:undo").replay()
    rest = ["reserve", "charge", "ship"] if whole_run else ["on_failure"]
    assert calls() == ["refund", "release", *rest]


def test_a_cancelled_run_fails_with_its_undo_and_ends_cancelled_after_it(calls, stepper, topic):
    run = Sale(topic=topic, broken=("refund",)).enqueue()
    hold(stepper, "charge")
    run.cancel()
    assert calls()[-1] == "on_failure" and run.wait(0).state == "failed"
    trace.open_gate(topic)
    assert run.replay() == 1
    assert calls() == ["refund", "release", "on_cancel"]
    sum(prune(-60))
    assert not (WorkflowRun.objects.exists() or JobRun.objects.exists())


def test_discarding_an_undo_lets_the_others_go_on(calls, topic):
    run = Sale(topic=topic, broken=("ship", "refund")).enqueue()
    calls()
    DeadLetter.objects.get(kind="undo").discard()
    assert calls() == ["release", "on_failure"]
    trace.open_gate(topic)
    run.replay()
    assert calls() == ["reserve", "charge", "ship"]


def test_discarding_the_last_undo_of_a_replayed_run_lets_it_resume(calls, topic):
    run = Sale(topic=topic, broken=("charge", "release")).enqueue()
    calls()
    run.replay()
    calls()
    trace.open_gate(topic)
    assert DeadLetter.objects.get(kind="undo").discard() == 1
    assert calls() == ["reserve", "charge", "ship"]


def test_clearing_a_queue_leaves_its_undos_as_dead_letters(calls, stepper, topic):
    run = Sale(topic=topic, broken=("ship",)).enqueue()
    stepper.execute(hold(stepper, "ship"))
    assert Queue("default").clear() == 1
    assert calls() == [*BOUGHT, "on_failure"]
    DeadLetter.objects.get(run=run, error_code="undo_cancelled").replay()
    assert calls() == ["refund", "release", "on_failure"]


def test_each_success_of_a_map_is_undone_and_done_again(calls, topic):
    run = Seats(topic=topic, broken=("book 2",)).enqueue()
    assert sorted(calls()) == [f"{verb} {n}" for verb in ("book", "unbook") for n in (0, 1, 3)]
    trace.open_gate(topic)
    run.replay()
    assert sorted(calls()) == ["book 0", "book 1", "book 2", "book 3", "confirm"]
    assert run.output["book"] == [0, -1, -2, -3]


def test_a_map_in_order_is_undone_in_reverse_and_stops_at_a_dead_undo(calls, topic):
    Seats(topic=topic, in_order=True, broken=("confirm", "unbook 1")).enqueue()
    assert calls()[4:] == ["unbook 3", "unbook 2"]
    trace.open_gate(topic)
    DeadLetter.objects.get(kind="undo").replay()
    assert calls() == ["unbook 1", "unbook 0"]


def test_a_wide_map_is_undone_in_a_window(stepper, topic, monkeypatch):
    monkeypatch.setattr(fanout, "WINDOW", 5)
    run = Seats(topic=topic, count=40, broken=("confirm",)).enqueue()
    waiting = run.items.filter(kind="undo", finished_at=None)
    while stepper.claim(3):
        stepper.execute(stepper.held)
        assert waiting.count() < 10 and waiting.filter(state="ready").count() <= 5
    assert sorted(trace.notes(topic)[40:]) == sorted(f"unbook {n}" for n in range(40))
    assert states(run) == ("failed", ["undone", "failed"])


def test_an_undo_gets_what_its_job_yielded_and_has_its_own_retry(calls, topic):
    Tickets(topic=topic, broken=("confirm", "void 3 at attempt 1")).enqueue()
    assert calls() == ["void 3 at attempt 2"]


def test_the_undo_of_an_atomic_job_is_atomic(calls, topic):
    Withdrawal(topic=topic, broken=("confirm", "credit")).enqueue()
    calls()
    assert [entry.number for entry in Entry.objects.all()] == [-5]


def without_hooks(calls):
    return [name for name in calls() if not name.startswith("on_")]


def test_a_child_that_succeeded_is_undone_with_its_parent(calls, topic):
    run = Journey(topic=topic, broken=("confirm",)).enqueue()
    done = ["deposit", *BOUGHT, "ship"]
    assert without_hooks(calls) == [*done, "apologise", "recall", "refund", "release", "repay"]
    assert states(run) == ("failed", ["undone", "undone", "failed"])
    assert states(run.children.get()) == ("cancelled", ["succeeded", *["undone"] * 3])
    trace.open_gate(topic)
    run.replay()
    assert calls() == [*done, "confirm"]


def test_a_parent_with_no_undo_still_undoes_its_child(calls, topic):
    run = Outing(topic=topic, broken=("confirm",)).enqueue()
    assert without_hooks(calls)[4:] == ["recall", "refund", "release"]
    trace.open_gate(topic)
    run.replay()
    assert calls() == [*BOUGHT, "ship", "confirm"]


@pytest.mark.parametrize("letter", ["ship", "purchase"])
def test_a_failed_child_undoes_itself_and_does_not_resume_on_undone_input(calls, topic, letter):
    run = Journey(topic=topic, broken=("ship",)).enqueue()
    assert without_hooks(calls) == ["deposit", *BOUGHT, "refund", "release", "repay"]
    trace.open_gate(topic)
    with pytest.raises(ReplayRefused, match="would lose the correction"):
        DeadLetter.objects.get(name__endswith="ship").replay(input="work")
    assert DeadLetter.objects.get(name__endswith=letter).replay() == 1
    assert without_hooks(calls) == ["deposit", *BOUGHT, "ship", "confirm"]
    assert run.wait(0).state == "succeeded" and not DeadLetter.objects.exists()


def test_a_cancelled_parent_waits_for_its_childs_attempt_and_undos(calls, stepper, topic):
    run = Journey(topic=topic).enqueue()
    hold(stepper, "charge")
    assert run.cancel() and not stepper.claim()
    assert without_hooks(calls) == ["deposit", *BOUGHT, "refund", "release", "repay"]
    assert run.wait(0).state == run.children.get().state == "cancelled"


@pytest.mark.parametrize("cause", ["ship", "confirm"])
@pytest.mark.parametrize("action", ["replay", "discard"])
def test_a_childs_dead_undo_holds_back_its_parents(calls, topic, cause, action):
    run = Journey(topic=topic, broken=(cause, "refund")).enqueue()
    assert "repay" not in calls() and run.wait(0).state == "failed"
    trace.open_gate(topic)
    assert getattr(DeadLetter.objects.get(run=run, error_code="child_undo_failed"), action)() == 1
    assert without_hooks(calls) == ["refund", "release", "repay"][action == "discard" :]
    assert run.wait(0).state == "failed"


@pytest.mark.parametrize("action", ["replay", "discard"])
def test_a_parent_ends_cancelled_once_its_cancelled_childs_dead_undo_is_dealt_with(
    calls, stepper, topic, action
):
    run = Journey(topic=topic, broken=("refund",)).enqueue()
    held = hold(stepper, "ship")
    run.children.get().cancel()
    stepper.execute(held)
    calls()
    assert run.wait(0).state == "failed"
    trace.open_gate(topic)
    getattr(DeadLetter.objects.get(kind="undo"), action)()
    assert "on_failure" not in calls()
    assert (run.wait(0).state, run.undoing) == ("cancelled", "cancelled")


def test_each_element_of_a_batch_is_undone_and_done_again_once(calls, topic):
    run = BatchedSeats(topic=topic, broken=("book 0", "book 4")).enqueue()
    assert sorted(calls()) == [
        f"{verb} {n}" for verb in ("book", "unbook") for n in (1, 2, 3, 5, 6)
    ]
    trace.open_gate(topic)
    run.replay()
    drain(skip_waits=True)
    assert sorted(calls()) == [*(f"book {n}" for n in range(7)), "confirm"]
    assert run.output["book"] == [-n for n in range(7)]
    assert len(set(trace.notes(f"{topic}.keys"))) == 7 + 5


def test_batches_in_order_are_undone_in_reverse(calls, topic):
    BatchedSeats(topic=topic, in_order=True, broken=("confirm",)).enqueue()
    assert calls()[7:] == [f"unbook {n}" for n in reversed(range(7))]


def test_batches_that_return_after_the_cancel_are_undone(calls, stepper, topic):
    run = BatchedSeats(topic=topic, broken=("book 4",)).enqueue()
    stepper.execute(stepper.claim())
    assert len(stepper.claim(2)) == 2 and run.cancel()
    assert sorted(calls()) == [
        f"{verb} {n}" for verb in ("book", "unbook") for n in (0, 1, 2, 3, 5)
    ]
    assert run.wait(0).state == "cancelled"


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("wait", ["sleep", "event"])
@pytest.mark.parametrize("fails_first", [False, True])
def test_a_failed_run_does_not_wait_for_a_suspended_job(
    calls, stepper, topic, depth, wait, fails_first
):
    run = Stalling(topic=topic, broken=("check", wait), depth=depth).enqueue()
    check = hold(stepper, "check")
    if fails_first:
        stepper.execute(check)
    while others := [each for each in stepper.held + stepper.claim() if each not in check]:
        stepper.execute(list(set(others)))
    assert calls() == ["deposit", "ask", "repay"]
    assert states(run)[0] == "failed" and not WorkItem.objects.filter(finished_at=None).exists()
    trace.open_gate(topic)
    run.replay()
    assert sorted(calls()) == ["ask", "check", "deposit"]
    assert run.state == "running" and run.jobs["approve"].state == "running"


def test_a_cancel_does_not_wait_for_a_suspended_job(calls, topic):
    run = Stalling(topic=topic, depth=2).enqueue()
    calls()
    run.cancel()
    assert calls() == ["repay"] and run.wait(0).state == "cancelled"


@pytest.mark.parametrize("cause", ["leave", "review"])
def test_the_children_of_run_child_are_undone_newest_first_and_started_anew(calls, topic, cause):
    run = Spree(topic=topic, broken=(cause,)).enqueue()
    undone = without_hooks(calls)[-7:]
    assert undone[:3] == ["recall", "refund", "release"]
    assert sorted(undone[3:]) == [f"unbook {n}" for n in range(4)]
    trace.open_gate(topic)
    run.replay()
    again = calls()
    assert again[-6:] == [*BOUGHT, "ship", "leave", "review"] and "book 0" in again
    assert ("greet" in again) == (cause == "review") and run.wait(0).state == "succeeded"
