"""`process_batch` in memory."""

from fractor_django import Supervisor, Work, WorkerPool
from tests.sample import trace
from tests.sample.workers import batched
from tests.sample.workers.batched import pieces


def run(worker, inputs):
    supervisor = Supervisor([WorkerPool(worker, processes=1)])
    supervisor.add_work_items([Work(each) for each in inputs])
    return sorted(supervisor.stream(), key=lambda result: result.work.input.number)


def test_the_last_batch_does_not_wait_for_work_that_cannot_come(topic):
    results = run(batched.PatientSquares, pieces(topic, 25))
    assert [result.result for result in results] == [n**2 for n in range(25)]
    assert [len(call) for call in trace.notes(topic)] == [10, 10, 5]


def test_each_failure_is_charged_to_its_own_element(topic):
    faults = {"returns": [1], "raises": [3], "crashes": [12], "blips": [25]}
    results = run(batched.BatchSquares, pieces(topic, 30, **faults))
    assert {n: each.error_class for n, each in enumerate(results) if each.failure} == {
        1: None,
        3: "ValueError",
        12: "ProcessCrashed",
    }
    assert [n for n, each in enumerate(results) if each.attempt > 1] == [1, 12, *range(20, 30)]
    assert trace.notes(topic).count(list(range(20, 30))) == 2
