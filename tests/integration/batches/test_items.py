"""Batches of items that were enqueued apart."""

import pytest

from fractor_django import Batch, DefinitionError, Worker, Workflow, job
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from fractor_django.workflow.definition import define
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers import batched
from tests.sample.workers.batched import Piece, pieces


def results():
    return [item.result for item in WorkItem.objects.order_by("id")]


def written(topic):
    return sorted(Entry.objects.filter(account=topic).values_list("number", flat=True))


@pytest.mark.parametrize(
    "worker", [batched.BatchSquares, batched.AsyncSquares, batched.PatientSquares]
)
def test_up_to_size_items_are_one_call(db, topic, worker):
    worker.enqueue_many(pieces(topic, 25))
    assert drain() == 3
    assert [len(call) for call in trace.notes(topic)] == [10, 10, 5]
    assert results() == [n**2 for n in range(25)]


def test_a_returned_error_or_an_unstorable_result_fails_that_item_alone(db, topic):
    batched.BatchSquares.enqueue_many(pieces(topic, 4, returns=[0], unstorable=[2]))
    drain(skip_waits=True)
    assert results() == [None, 1, None, 9]
    assert [each.error_code for each in DeadLetter.objects.order_by("id")] == [
        "refused",
        "unstorable_result",
    ]
    DeadLetter.objects.get(error_code="refused").replay(input=Piece(topic, 5))
    drain()
    assert results()[0] == 25


def test_poison_is_split_off_at_no_cost_to_the_others(db, topic):
    batched.BatchSquares.enqueue_many(pieces(topic, 10, raises=[6]))
    drain()
    [letter] = DeadLetter.objects.all()
    assert (letter.input.number, letter.error_message) == (6, "6 is poison")
    assert [item.failures.count() for item in WorkItem.objects.order_by("id")] == [
        n == 6 for n in range(10)
    ]
    assert len(trace.notes(topic)) <= 9


@pytest.mark.parametrize("fault", ["blips", "later"])
def test_a_passing_error_retries_the_whole_batch(db, topic, fault):
    batched.BatchSquares.enqueue_many(pieces(topic, 3, **{fault: [1]}))
    drain(skip_waits=True)
    assert trace.notes(topic) == [[0, 1, 2]] * 2
    assert results() == [0, 1, 4]


@pytest.mark.parametrize("atomic", [batched.WrittenSquares, batched.write_square.worker])
def test_an_atomic_batch_keeps_only_the_writes_of_its_successes(db, topic, atomic):
    for piece in pieces(topic, 10, returns=[2], raises=[5], blips=[7]):
        (atomic if atomic is batched.WrittenSquares else batched.write_square).enqueue(piece)
    drain(skip_waits=True)
    assert written(topic) == [0, 1, 3, 4, 6, 7, 8, 9]
    assert sorted(letter.failure.error_message for letter in DeadLetter.objects.all()) == [
        "2 is refused",
        "5 is poison",
    ]


def test_a_loop_calls_no_element_twice_for_the_sake_of_another(db, topic):
    batched.write_square.enqueue_many({"piece": p} for p in pieces(topic, 5, raises=[1]))
    assert drain() == 1
    assert trace.notes(topic) == [[n] for n in range(5)]


def test_process_batch_must_return_a_result_for_each_work_or_none(db):
    batched.TooFew.enqueue_many(range(2))
    batched.Silent.enqueue_many(range(3))
    drain()
    assert {letter.error_message.partition(".")[0] for letter in DeadLetter.objects.all()} == {
        "The process_batch of TooFew returned 0 result(s) for 1 work(s)"
    }
    assert WorkItem.objects.filter(state="succeeded").count() == 3


def test_a_batch_holds_only_items_with_the_same_captured_context(db, topic, settings):
    from django.utils import translation

    settings.FRACTOR = {"MIDDLEWARE": ["fractor_django.middleware.Locale"]}
    for piece in pieces(topic, 6):
        with translation.override("de" if piece.number % 2 else "fr"):
            batched.BatchSquares.enqueue(piece)
    drain()
    assert trace.notes(topic) == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.any_database
def test_a_wrong_batch_is_refused_by_name():
    for wrong in (0, 10_001, True):
        with pytest.raises(ValueError, match="batch's size"):
            Batch(wrong)

    class Lone(Workflow):
        only = job(batched.BatchSquares, batch=5)

    class Odd(Worker):
        batch = "ten"

        def process(self, work):
            pass

    class Outer(Workflow):
        each = job(Odd, each=lambda ctx: [])

    with pytest.raises(DefinitionError, match="batch= applies to the elements of a map"):
        define(Lone)
    with pytest.raises(DefinitionError, match="batch must be a number or a Batch"):
        define(Outer)


def test_a_batch_waits_until_it_is_full_or_its_time_is_up(raced_db, topic):
    def enqueue(worker, numbers):
        return [worker.enqueue(Piece(topic, number), queue=topic) for number in numbers]

    first = enqueue(batched.PatientSquares, range(9))
    until(lambda: WorkItem.objects.filter(queue=topic, state="scheduled").count() == 9)
    assert trace.notes(topic) == []
    assert [item.wait(30).result for item in first + enqueue(batched.PatientSquares, [9])] == [
        n**2 for n in range(10)
    ]
    assert trace.notes(topic) == [list(range(10))]
    [late] = enqueue(batched.BriefSquares, [11])
    assert late.wait(30).result == 121
    assert (late.finished_at - late.created_at).total_seconds() >= 0.19


def test_a_batch_counts_once_against_its_limit(raced_db, topic):
    batched.LimitedSquares.enqueue_many(pieces(topic, 60), queue=topic)
    assert all(item.wait(30).success for item in WorkItem.objects.filter(queue=topic))
    calls = trace.notes(topic)
    assert len(calls) <= 12 and all(len({number % 2 for number in call}) == 1 for call in calls)
    assert trace.most_at_once(f"{topic} 0") == trace.most_at_once(f"{topic} 1") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("worker", "fault", "code"),
    [(batched.WrittenSquares, "crashes", "crashed"), (batched.TimedSquares, "hangs", "timeout")],
)
def test_a_crash_or_a_timeout_splits_a_batch(burst, topic, worker, fault, code):
    worker.enqueue_many(pieces(topic, 4, **{fault: [2]}))
    burst("--processes", 2)
    assert results() == [0, 1, None, 9]
    assert DeadLetter.objects.get().error_code == code
    assert [bool(item.failures) for item in WorkItem.objects.order_by("id")] == [0, 0, 1, 0]
    assert written(topic) == ([0, 1, 3] if worker.atomic else [])


def test_killing_one_item_of_a_batch_costs_the_others_nothing(raced_db, topic):
    batched.PatientSquares.enqueue_many(pieces(topic, 10, gate=[3]), queue=topic)
    items = list(WorkItem.objects.filter(queue=topic).order_by("id"))
    until(lambda: trace.notes(f"{topic}.waiting"))
    items[3].cancel(kill=True)
    assert items[3].wait(30).error_code == "cancelled"
    batched.PatientSquares.enqueue(Piece(topic, 10), queue=topic)
    assert [item.wait(30).success for item in items] == [n != 3 for n in range(10)]


def test_sorting_the_works_in_place_is_refused(db):
    batched.Sorting.enqueue_many(range(2))
    drain()
    messages = [letter.error_message for letter in DeadLetter.objects.all()]
    assert ["must not reorder its works" in each for each in messages] == [True, True]


def test_a_full_batch_takes_the_items_that_have_waited_longest(stepper, topic):
    given = pieces(topic, 12)
    batched.PatientSquares.enqueue_many(given[:7])
    assert stepper.claim() == []
    batched.PatientSquares.enqueue_many(given[7:])
    stepper.claim()
    states = WorkItem.objects.order_by("id").values_list("state", flat=True)
    assert [state == "running" for state in states] == [True] * 10 + [False] * 2


def test_a_lost_connection_costs_an_atomic_loop_one_attempt_and_no_element(
    postgresql_only, raced_db, topic
):
    given = pieces(topic, 10, disconnects=[0])
    batched.write_square.using(queue=topic).enqueue_many({"piece": piece} for piece in given)
    items = WorkItem.objects.filter(queue=topic)
    assert all(item.wait(30).success for item in items)
    assert {each.error_class for item in items for each in item.failures} == {"OperationalError"}
    assert written(topic) == list(range(10))
