import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
from pathlib import Path

import pytest

from fractor_django import (
    DefinitionError,
    ErrorReporter,
    Limit,
    PerformanceMonitor,
    Priority,
    Retry,
    Supervisor,
    Work,
    WorkerPool,
    WorkerStartError,
    register_error,
)
from tests.unit.memory.workers import (
    Do,
    Echo,
    Frozen,
    Hurried,
    Negate,
    Number,
    Recorded,
    Shout,
    Size,
    Square,
    Text,
    Unbuildable,
    do,
)
from tests.unit.pool.driving import lines


def supervising(worker, works=(), processes=2, **options):
    supervisor = Supervisor([WorkerPool(worker, processes, **options)])
    supervisor.add_work_items(works)
    return supervisor


def values(results):
    return [result.result for result in results]


def test_results_and_errors_are_in_input_order_with_their_work():
    supervisor = supervising(Square, (Work(n if n % 1000 else "x") for n in range(20_000)))
    supervisor.add_work_item(last := Work(-3))
    results = supervisor.run()
    assert values(results.results) == [n * n for n in range(20_000) if n % 1000] + [9]
    assert results.results[-1].work is last
    assert [error.work.input for error in results.errors] == ["x"] * 20
    assert (results.succeeded, results.failed) == (19_981, 20)
    assert not multiprocessing.active_children()


def test_work_arrives_as_it_was_given():
    inputs = [None, True, 2**80, 1.5, "\ud800", "x" * 5000, b"raw", (1,), Path("a"), Work(1)]
    works = [*map(Work, inputs), Text("a"), Work(1, Priority.LOW), Work(1, timeout=9)]
    assert values(supervising(Echo, iter(works), 1).run().results) == works


def test_a_batch_of_nothing_ends():
    assert supervising(Square, iter(())).run().results == []


def test_a_run_puts_the_processs_settings_back():
    def settings():
        return gc.get_threshold(), [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGUSR1)]

    before = settings()
    supervising(Square, [Work(1)], 1).run()
    assert settings() == before


@pytest.mark.parametrize("given_as", [list, iter])
def test_work_starts_by_priority_and_then_in_order(given_as):
    works = [Work(n, priority=Priority(n * 7 % 5)) for n in range(200)]
    started = [result.work for result in supervising(Square, given_as(works), 1).stream()]
    assert started == sorted(works, key=lambda work: work.priority)


def test_an_iterator_is_not_starved_by_a_long_list_added_after_it():
    supervisor = supervising(Square, map(Work, range(5000)), 1)
    supervisor.add_work_items([Work(-1)] * 50_000)
    order = [result.work.input for result in supervisor.stream()]
    assert order.index(4999) < 30_000


def test_a_stream_reads_lazily_keeps_nothing_and_stops_when_left():
    numbers = itertools.count()
    supervisor = supervising(Square, map(Work, numbers))
    for count, _ in enumerate(supervisor.stream()):
        if count == 50_000:
            assert supervisor.results.results == []
            break
    assert not multiprocessing.active_children()
    assert next(numbers) < 70_000


def test_leaving_a_stream_kills_what_hangs_and_leaves_it_pending():
    works = [do("spin_in_c"), do("echo", 1)]
    supervisor = supervising(Do, works)
    for result in supervisor.stream():
        assert result.result == 1
        break
    assert not multiprocessing.active_children()
    assert list(supervisor.pending) == works[:1]


def test_large_inputs_are_not_read_far_ahead():
    made = itertools.count()
    supervisor = supervising(Do, processes=1)
    supervisor.add_work_items(do("steps", ("echo", bytes(8 << 20)), ("occupy", 0.02)) for _ in made)
    assert len(list(itertools.islice(supervisor.stream(), 3))) == 3
    assert next(made) < 20


def test_bytes_arrive_whole_and_are_never_taken_for_a_pickle():
    inputs = [b"", pickle.dumps((1,)), (b"a",), os.urandom(3 << 20), bytearray(b"b"), "é" * 99_999]
    results = supervising(Echo, map(Work, inputs)).run().results
    assert [(type(r.result.input), r.result.input) for r in results] == [
        (type(each), each) for each in inputs
    ]


def test_large_bytes_are_not_read_far_ahead():
    made = itertools.count()
    supervisor = supervising(Size, (Work(bytes(8 << 20)) for _ in made), 1)
    # Each is done in microseconds, so by its pace alone a slot could take thousands.
    assert len(list(itertools.islice(supervisor.stream(), 30))) == 30
    assert next(made) < 30 + 20


def test_a_worker_lives_as_long_as_its_slot_and_is_closed(tmp_path):
    log = tmp_path / "log"
    supervisor = supervising(Recorded, map(Work, range(50)), 1, kwargs={"log": log})
    assert values(supervisor.run().results) == list(range(1, 51))
    assert lines(log) == ["open", "close"]


def test_each_thread_has_its_own_worker(tmp_path):
    log = tmp_path / "log"
    supervising(Recorded, [Work(1)], 1, threads=3, kwargs={"log": log}).run()
    assert lines(log) == ["open"] * 3 + ["close"] * 3


def test_a_with_block_keeps_the_processes_between_runs():
    with supervising(Do, processes=1) as supervisor:
        for _ in range(2):
            supervisor.add_work_item(do("whoami"))
            supervisor.run()
        first, second = values(supervisor.results.results)
    assert first == second
    assert first[0] != os.getpid()
    assert not multiprocessing.active_children()


def test_a_callback_can_add_work_and_one_that_raises_harms_nothing(caplog):
    supervisor = supervising(Square, [Work(2)], 1)
    supervisor.on_result(lambda result: 1 / 0)
    supervisor.on_result(lambda r: r.result < 200 and supervisor.add_work_item(Work(r.result)))
    assert values(supervisor.run().results) == [4, 16, 256]
    assert caplog.text.count("ZeroDivisionError") == 3


def test_stop_loses_nothing_and_pending_resumes_the_batch():
    supervisor = supervising(Square, map(Work, range(30_000)))
    stops = iter([supervisor.stop])
    supervisor.on_result(lambda _: next(stops, int)())
    assert 0 < len(supervisor.run().results) < 30_000
    supervisor.add_work_items(supervisor.pending)
    assert sorted(values(supervisor.run().results)) == [n * n for n in range(30_000)]


@pytest.mark.parametrize("given_as", [list, iter])
@pytest.mark.parametrize("same_supervisor", [True, False])
def test_pending_work_resumes_on_the_pool_that_it_had(given_as, same_supervisor):
    def build():
        return Supervisor([WorkerPool(Negate, 1), WorkerPool(Square, 1)])

    first = build()
    first.add_work_items(given_as(map(Work, range(1, 30_000))), to=Negate)
    stops = iter([first.stop])
    first.on_result(lambda _: next(stops, int)())
    done = values(first.run().results)
    assert len(done) < 29_999
    first.results.clear()
    second = first if same_supervisor else build()
    second.add_work_items(first.pending)
    assert sorted(done + values(second.run().results)) == list(range(-29_999, 0))
    assert list(first.pending) == []


def test_pending_work_that_another_supervisor_refuses_stays_pending():
    first = supervising(Unbuildable, works := [Work(1), Work(2)])
    with pytest.raises(WorkerStartError):
        first.run()
    with pytest.raises(ValueError, match="fits no pool"):
        Supervisor([WorkerPool(Shout), WorkerPool(Negate)]).add_work_items(first.pending)
    assert list(first.pending) == works


def test_work_that_an_iterator_gives_and_no_pool_fits_stays_pending():
    supervisor = Supervisor([WorkerPool(Shout, 1), WorkerPool(Negate, 1)])
    supervisor.add_work_items(iter([Work(1), Number(2)]))
    with pytest.raises(ValueError, match="fits no pool"):
        supervisor.run()
    assert list(supervisor.pending) == [Work(1), Number(2)]


def test_an_exception_that_is_frozen_is_its_items_error():
    results = supervising(Do, [do("fail", Frozen, 7), do("echo", 1)], 1).run()
    assert (results.errors[0].error_class, values(results.results)) == ("Frozen", [1])


def test_a_class_of_work_can_set_a_timeout():
    results = supervising(Do, [Hurried(("spin_in_c",))], 1).run()
    assert results.errors[0].error_code == "timeout"


def test_a_source_that_raises_raises_from_run_and_what_it_gave_is_not_lost():
    def source():
        yield from map(Work, range(5000))
        raise OSError("the list is unreadable")

    supervisor = supervising(Square, source())
    with pytest.raises(OSError, match="unreadable"):
        supervisor.run()
    works = [result.work for result in supervisor.results.results] + list(supervisor.pending)
    assert sorted(work.input for work in works) == list(range(5000))
    assert not multiprocessing.active_children()


def test_a_worker_that_cannot_be_constructed_raises_from_run():
    with pytest.raises(WorkerStartError, match=r"(?s)Unbuildable.*the model file is missing"):
        supervising(Unbuildable, [Work(1)]).run()
    assert not multiprocessing.active_children()


def test_a_worker_that_cannot_be_pickled_is_named():
    with pytest.raises(WorkerStartError, match="Square cannot be sent"):
        supervising(Square, [Work(1)], kwargs={"lock": threading.Lock()}).run()


def test_a_second_run_at_the_same_time_is_refused():
    supervisor = supervising(Square, [Work(1)], 1)
    for _ in supervisor.stream():
        with pytest.raises(RuntimeError, match="already running"):
            supervisor.run()
    assert supervisor.results.succeeded == 1


def test_the_progress_bar_counts_results_and_failures(capsys):
    supervising(Square, map(Work, [1, 2, "x"]), 1).run(progress=True)
    captured = capsys.readouterr()
    assert "3/3 1 failed" in captured.err
    assert captured.out == ""


def test_the_progress_bar_of_a_stopped_batch_keeps_its_total(capsys):
    supervisor = supervising(Square, [Work(2)] * 50_000, 1)
    supervisor.on_result(lambda _: supervisor.stop())
    assert f"{supervisor.run(progress=True).succeeded}/50000" in capsys.readouterr().err


def test_work_is_routed_by_its_class_or_by_to():
    supervisor = Supervisor([WorkerPool(worker, 1) for worker in (Shout, Negate, Square)])
    supervisor.add_work_items(iter([Text("a"), Number(1), Work(3)]))
    supervisor.add_work_items([Number(4)], to=Square)
    assert values(supervisor.run().results) == ["A", -1, 9, 16]


def test_a_blocked_pool_does_not_keep_work_from_another(tmp_path):
    supervisor = Supervisor([WorkerPool(Do, 1), WorkerPool(Square, 1)])
    supervisor.add_work_items(itertools.repeat(do("wait_for", tmp_path / "never")), to=Do)
    supervisor.add_work_items(map(Work, itertools.count()), to=Square)
    assert values(itertools.islice(supervisor.stream(), 3)) == [0, 1, 4]


@pytest.mark.parametrize(
    ("workers", "work", "to", "said"),
    [
        ((Shout, Negate), Work(1), None, "fits no pool"),
        ((Square, Echo), Work(1), None, "fits Square and Echo"),
        ((Shout, Shout), Text("a"), None, "fits Shout and Shout"),
        ((Shout,), Text("a"), Negate, "must name one of the pools"),
        ((Square,), 1, None, "Expected Work, not int"),
    ],
)
def test_work_without_exactly_one_pool_is_refused(workers, work, to, said):
    with pytest.raises((TypeError, ValueError), match=said):
        Supervisor(map(WorkerPool, workers)).add_work_item(work, to=to)


@pytest.mark.parametrize("declared", [{"atomic": True}, {"limit": Limit("k", concurrency=1)}])
def test_options_that_need_the_database_are_refused(declared):
    with pytest.raises(
        DefinitionError, match=f"`{next(iter(declared))}`, which needs the database"
    ):
        WorkerPool(type("Stored", (Square,), declared))


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: WorkerPool(Square()), "subclass of Worker"),
        (lambda: WorkerPool(Square, processes=0), "processes"),
        (lambda: WorkerPool(Square, threads=None), "threads"),
        (lambda: Supervisor([]), "pools"),
        (lambda: Supervisor([Square]), "pools"),
        (lambda: supervising(Square).on_result(None), "function"),
        (lambda: supervising(Square).register_work_source(list), "continuous=True"),
        (lambda: supervising(Square, Work(1)), "use add_work_item"),
        (lambda: ErrorReporter().on_error(1), "function"),
        (lambda: ErrorReporter().record(ValueError()), "WorkResult"),
        (lambda: PerformanceMonitor(None), "takes a Supervisor"),
        (lambda: register_error("Quota", "network"), "package.Class"),
        (lambda: register_error(ValueError(), "network"), "exception class"),
        (lambda: Retry(on=ValueError()), "not a valid ErrorCategory"),
    ],
)
def test_a_bad_argument_is_named(build, said):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=said):
        build()
