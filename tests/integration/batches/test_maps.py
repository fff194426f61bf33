"""Maps whose work items each hold a batch of elements."""

import os
import random
import signal

import pytest
from django.db.models import Sum

from fractor_django import BusinessError, Queue, Workflow, job
from fractor_django.models import AttemptFigure, DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.batched import BatchSquares, Piece, pieces
from tests.sample.workflows import batched

from .test_items import written

BOTH_WAYS = pytest.mark.parametrize("flow", [batched.Together, batched.InTurn])


def finished(workflow, **options):
    run = workflow.enqueue()
    drain(skip_waits=True, **options)
    run.refresh_from_db()
    return run


def counts(run, name):
    job = run.jobs[name]
    return job.total, job.succeeded, job.dead, job.cancelled


def rows(run, name):
    return WorkItem.objects.filter(job=run.jobs[name]).exclude(kind="plan").order_by("position")


@BOTH_WAYS
def test_a_batch_is_one_row_and_everything_else_speaks_of_elements(db, topic, flow):
    given = pieces(topic, 25)
    run = finished(flow(pieces=given))
    assert rows(run, "squares").count() == rows(run, "numbered").count() == 3
    assert counts(run, "squares") == counts(run, "numbered") == (25, 25, 0, 0)
    output = run.output["squares"]
    assert (len(output), output[13], output[-1], output[8:12]) == (25, 169, 576, [64, 81, 100, 121])
    assert list(output.items()) == [(piece, piece.number**2) for piece in given]
    assert list(run.output["numbered"]) == [[n, n**2] for n in range(25)]
    assert written(topic) == list(range(25))
    last = rows(run, "squares").last()
    assert (last.input, last.result) == (given[20:], [400, 441, 484, 529, 576])


@BOTH_WAYS
def test_a_failed_element_has_its_own_letter_and_returns_to_its_place(db, topic, flow):
    run = finished(flow(pieces=pieces(topic, 20, returns=[0, 13], raises=[15])), raise_errors=True)
    good = [n for n in range(20) if n not in (0, 13, 15)]
    assert (run.state, counts(run, "squares")) == ("succeeded", (20, 17, 3, 0))
    assert [failure.work.input.number for failure in run.failures["squares"]] == [0, 13, 15]
    assert [piece.number for piece, _ in run.output["squares"].items()] == written(topic) == good
    figures = AttemptFigure.objects.filter(name__endswith=".squares")
    assert figures.aggregate(Sum("succeeded"))["succeeded__sum"] == 17
    for letter in DeadLetter.objects.all():
        assert letter.each_index == letter.input.number
        letter.replay(input=Piece(topic, letter.input.number))
    drain()
    assert list(run.output["numbered"]) == [[n, n**2] for n in range(20)]
    assert run.output["total"] == sum(n**2 for n in range(20))
    assert written(topic) == list(range(20))


def test_each_element_of_a_batch_that_is_out_of_attempts_is_a_letter(db, topic):
    run = finished(batched.Keyed(pieces=pieces(topic, 3, down=[1])))
    assert (run.state, counts(run, "squares")) == ("failed", (3, 0, 3, 0))
    assert trace.notes(topic) == [[0, 1, 2]] * 2
    assert {letter.failure.attempt for letter in DeadLetter.objects.all()} == {2}


def test_an_element_keeps_its_idempotency_key_through_splits_and_replays(db, topic):
    run = finished(batched.Keyed(pieces=pieces(topic, 10, raises=[4], returns=[7])))
    run.replay()
    drain(skip_waits=True)
    keys = {tuple(pair) for pair in trace.notes(f"{topic}.keys")}
    assert len(keys) == len({key for _, key in keys}) == 10
    run.rerun_from("squares")
    drain(skip_waits=True)
    assert len({tuple(pair) for pair in trace.notes(f"{topic}.keys")}) == 20


def test_a_fallback_stands_in_for_each_failed_element(db, topic):
    run = finished(batched.BatchFallingBack(pieces=pieces(topic, 12, raises=[1], down=[11])))
    assert list(run.output["squares"]) == [0, -1, *(n**2 for n in range(2, 10)), -1, -1]


def test_elements_with_different_limit_keys_part(db, topic):
    run = finished(batched.Limited(pieces=pieces(topic, 10)))
    assert sorted(trace.notes(topic)) == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    assert list(run.output["squares"]) == [n**2 for n in range(10)]


def test_a_serial_map_keeps_its_order_through_a_retry(db, topic):
    run = finished(batched.Serial(pieces=pieces(topic, 10, blips=[1, 4], later=[6])))
    assert (run.state, trace.notes(topic)) == ("succeeded", list(range(10)))


def test_stages_of_any_sizes_pass_on_every_element_in_order(db):
    run = finished(batched.Stages(counts=[30, 0, 1, 1100]))
    expected = [*range(30), 20_000, *range(30_000, 31_100)]
    assert list(run.output["again"]) == [n for n in expected if n not in (0, 8, 9, 20)]
    assert rows(run, "large").filter(state="succeeded").count() <= 4 + 31
    for letter in DeadLetter.objects.all():
        letter.replay(input=letter.input - 100)
    drain()
    assert list(run.output["again"]) == [n - 100 * (n in (0, 8, 9, 20)) for n in expected]
    assert counts(run, "again") == (len(expected), len(expected), 0, 0)


def test_a_queue_and_a_cancel_count_the_elements_of_waiting_batches(stepper, topic):
    run = batched.Together(pieces=pieces(topic, 25)).enqueue()
    stepper.execute(stepper.claim())
    assert Queue("default").size() == 25
    run.cancel()
    assert (run.state, counts(run, "squares")) == ("cancelled", (25, 0, 0, 25))


@pytest.mark.slow
@pytest.mark.parametrize("flow", [batched.Timed, batched.TimedInTurn])
def test_a_timeout_is_charged_to_the_slow_element_alone(burst, topic, flow):
    run = flow(pieces=pieces(topic, 4, hangs=[2])).enqueue()
    burst("--processes", 2)
    assert counts(run, "squares") == (4, 3, 1, 0)
    assert [bool(item.failures) for item in rows(run, "squares")].count(True) == 1
    assert DeadLetter.objects.get().input.number == 2


@pytest.mark.slow
@BOTH_WAYS
def test_each_element_commits_once_under_poison_and_sigkill(start_worker, topic, flow):
    chance = random.Random(7)
    faults = {"returns": chance.sample(range(300), 9), "raises": [50, 51], "crashes": [120]}
    given = pieces(topic, 300, **faults, gate=[200])
    run = flow(pieces=given).enqueue()
    first = start_worker("--processes", 2)
    until(lambda: trace.notes(f"{topic}.waiting"), 90)
    os.killpg(first.pid, signal.SIGKILL)
    trace.open_gate(topic)
    start_worker("--processes", 2)
    run.wait(90)
    good = [piece.number for piece in given if piece.fault in ("", "gate")]
    assert written(topic) == good
    for letter in DeadLetter.objects.all():
        letter.replay(input=Piece(topic, letter.input.number))
    assert run.wait(60).state == "succeeded"
    assert written(topic) == list(range(300))
    assert list(run.output["numbered"]) == [[n, n**2] for n in range(300)]


def test_waiting_batches_shrink_when_a_deploy_lowers_their_size(stepper, deploy, topic):
    def flow(size):
        class Resized(Workflow):
            pieces: list[Piece]
            squares = job(BatchSquares, each=batched.each_piece, batch=size)

        deploy(Resized)
        return Resized

    run = flow(10)(pieces=pieces(topic, 10)).enqueue()
    stepper.execute(stepper.claim())
    flow(4)
    drain()
    assert sorted(trace.notes(topic)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert list(run.output["squares"]) == [n**2 for n in range(10)]


@pytest.mark.parametrize("batch", [None, 10])
def test_only_an_element_whose_input_was_replaced_is_corrected(deploy, batch):
    seen, broken = [], {2, 3}

    class Checked(Workflow):
        @job(each=lambda ctx: range(5), batch=batch)
        def check(self, ctx) -> None:
            seen.append((ctx.each_value, ctx.corrected))
            if ctx.each_value in broken:
                raise BusinessError("No.")

        @check.undo
        def uncheck(self, ctx, result: None) -> None: ...

    deploy(Checked)
    run = finished(Checked())
    # One that had succeeded now fails, after the undo has had it start anew.
    broken = {1}
    DeadLetter.objects.get(each_index=2).replay(input=20)
    run.replay()
    drain()
    broken = set()
    run.replay()
    drain()
    assert run.wait(0).state == "succeeded"
    assert set(seen) == {(20, True), *((number, False) for number in range(5))}
