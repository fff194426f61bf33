"""Processes that are killed, that crash, hang or fail to start."""

import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from django.db import connection

from fractor_django.models import DeadLetter, Failure, Page, SupervisorState, WorkItem
from tests.faults import audit
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers import faults
from tests.sample.workflows.chaos import WideFanOut


def gone(pid):
    """A zombie whose parent has died is init's to reap, and some containers have no init."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.ppid() == 1
    except psutil.NoSuchProcess:
        return True


def test_after_sigkill_of_everything_all_jobs_finish_and_atomic_ones_wrote_once(
    start_worker, burst, topic
):
    for number in range(0, 1000, 100):
        for worker in (faults.Tick, faults.AtomicTick):
            worker.enqueue_many([topic, each, 0.001] for each in range(number, number + 100))
    # With so long a lease, only the file lock can show that the first supervisor is dead.
    patient = {"LEASE": 3600}
    worker = start_worker("--processes", "2", fractor=patient)
    until(lambda: Entry.objects.count() > 250)
    worker.kill()
    assert audit.states()["succeeded"] < 2000
    burst("--processes", "2", fractor=patient)
    assert audit.states() == {"succeeded": 2000}
    assert {number for number, _ in trace.notes(topic)} == set(range(1000))
    assert sorted(Entry.objects.values_list("number", flat=True)) == list(range(1000))
    assert not Failure.objects.exists()
    assert not SupervisorState.objects.exists()


@pytest.mark.slow
def test_a_job_that_holds_the_gil_for_five_leases_runs_once(start_worker, topic):
    for _ in range(2):
        start_worker("--processes", "1", fractor={"LEASE": 1.6})
    assert faults.HoldsTheGil.enqueue([topic, 8]).wait(60).success
    assert len(trace.notes(topic)) == 1


@pytest.mark.slow
def test_a_frozen_supervisors_result_is_rejected_and_it_goes_on_working(
    postgresql_only, start_worker, topic
):
    frozen = start_worker("--processes", "1")
    item = faults.LimitedErrand.enqueue(topic)
    until(lambda: trace.notes(topic))
    frozen.process.send_signal(signal.SIGSTOP)
    other = start_worker("--processes", "1")
    until(lambda: len(trace.notes(topic)) == 2)
    trace.open_gate(topic)
    assert item.wait(30).result == trace.notes(topic)[1]
    assert other.stop() == 0
    frozen.process.send_signal(signal.SIGCONT)
    later = [faults.LimitedErrand.enqueue() for _ in range(3)]
    assert all(each.wait(30).success for each in later)
    assert item.wait().result == trace.notes(topic)[1]
    assert audit.states() == {"succeeded": 4}


@pytest.mark.parametrize("threads", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_jobs_that_end_their_process_are_dead_with_the_cause_and_harm_no_other(
    burst, topic, threads
):
    causes = {"segfault": "SIGSEGV", "kill": "SIGKILL", "_exit": "code 0", "exit": "sys.exit"}
    work = [*range(400), *causes]
    random.Random(4).shuffle(work)
    faults.Dies.enqueue_many([topic, how] for how in work)
    burst("--processes", "2", "--threads", threads)
    assert audit.states() == {"succeeded": 400, "dead": 4}
    for letter in DeadLetter.objects.all():
        assert causes[letter.input[1]] in letter.error_message
        assert letter.error_category == "system"
    assert not Failure.objects.filter(item__state="succeeded").exists()
    if threads == 1:
        ran = Counter(trace.notes(topic))
        assert [ran[number] for number in range(400)] == [1] * 400
        assert ran["segfault"] == 2


@pytest.mark.slow
def test_a_job_that_kills_each_supervisor_ends_dead(start):
    item = faults.KillsItsSupervisor.enqueue()
    completions = [start("fractor_worker", "--burst", "--processes", "1").wait() for _ in range(5)]
    assert completions == [-signal.SIGKILL] * 4 + [0]
    assert item.wait(0).error_code == "crashed"


def test_with_no_crashes_allowed_a_lost_attempt_is_not_run_again(start_worker, burst, topic):
    item = faults.NeverTwice.enqueue(topic)
    worker = start_worker("--processes", "1")
    until(lambda: trace.notes(topic))
    worker.kill()
    burst("--processes", "1")
    assert item.wait(0).error_code == "crashed"
    assert len(trace.notes(topic)) == 1


def test_a_timeout_ends_a_job_that_resists_and_refills_its_slot(burst, topic):
    stubborn = [faults.Stubborn.enqueue(how) for how in ("swallow", "spin")]
    stubborn.append(faults.StubbornAtomic.enqueue(topic))
    after = faults.Errand.enqueue()
    burst("--processes", "2")
    assert [item.wait(0).error_category for item in stubborn] == ["timeout"] * 3
    assert after.wait(0).success
    assert not Entry.objects.exists()


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("kills", [20, pytest.param(200, marks=pytest.mark.soak)])
@pytest.mark.any_database
def test_the_queue_drains_through_kills_of_children(start_worker, kills):
    worker, chance = start_worker("--processes", "2"), random.Random(6)
    killed = set()
    while len(killed) < kills:
        # Once this has ended a child is up, and the kills find it idle or sending a large result.
        faults.Errand.enqueue(priority="high").wait(60)
        faults.Bulky.enqueue_many([2_000_000, 0][: chance.randrange(3)])
        time.sleep(chance.uniform(0, 0.05))
        for child in worker.children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
                killed.add(child.pid)
    audit.drained()
    assert set(audit.states()) == {"succeeded"}
    bulky = WorkItem.objects.filter(name="sample.Bulky")
    assert all(len(item.result) == item.input for item in bulky.iterator(5))
    assert worker.stop() == 0


@pytest.mark.slow
@pytest.mark.any_database
def test_a_child_that_hangs_or_raises_while_starting_is_replaced(burst, topic):
    item = faults.Errand.enqueue()
    worker = burst("--processes", "1", CHILD_START_TOPIC=topic, CHILD_START_SECONDS=8)
    assert item.wait(0).result == trace.notes(topic)[-1]
    assert "not ready after 8 s" in worker.output
    assert "no module named nonsense" in worker.output


def test_short_jobs_pass_a_slow_one_that_followed_many_fast_ones(start_worker, topic):
    faults.Errand.enqueue_many([None] * 5000 + [topic] + [None] * 20)
    start_worker("--processes", "2")
    until(lambda: audit.states() == {"succeeded": 5020, "running": 1})


@pytest.mark.any_database
def test_no_descendant_survives_a_timeout_or_the_supervisor(start_worker, topic):
    worker = start_worker("--processes", "1")
    assert faults.Spawner.enqueue([topic, "pool"]).wait(30).result == [1, 2]
    assert faults.TimedSpawner.enqueue([topic, "sleep"]).wait(30).error_category == "timeout"
    faults.Spawner.enqueue([topic, "sleep"])
    until(lambda: len(trace.notes(topic)) == 2)
    until(lambda: all(map(gone, trace.notes(topic)[0])))
    family = [process.pid for process in psutil.Process(worker.pid).children(recursive=True)]
    assert set(trace.notes(topic)[1]) <= set(family)
    worker.process.kill()
    worker.process.wait()
    until(lambda: all(map(gone, family)))


def test_sigterm_to_every_process_lets_short_jobs_finish_and_gives_long_ones_back(
    start_worker, topic
):
    short, long = faults.Errand.enqueue(topic), faults.Errand.enqueue(f"{topic}-long")
    waiting = faults.Errand.enqueue()
    worker = start_worker("--processes", "2", fractor={"SHUTDOWN_GRACE": 2})
    until(lambda: trace.notes(topic) and trace.notes(f"{topic}-long"))
    for child in worker.children():
        child.terminate()
    os.killpg(worker.pid, signal.SIGTERM)
    until(lambda: "Stopping" in worker.output)
    trace.open_gate(topic)
    assert worker.wait() == 0
    assert short.wait(0).success
    for item in (long, waiting):
        item.refresh_from_db()
        assert (item.state, item.failed_attempts, item.crashes) == ("ready", 0, 0)
    assert not Failure.objects.exists()


@pytest.mark.any_database
def test_a_second_signal_stops_at_once(start_worker, topic):
    faults.Errand.enqueue(topic)
    worker = start_worker("--processes", "1", fractor={"SHUTDOWN_GRACE": 3600})
    until(lambda: trace.notes(topic))
    worker.process.send_signal(signal.SIGINT)
    until(lambda: "Stopping" in worker.output)
    assert worker.stop() == 0
    assert audit.states() == {"ready": 1}


@pytest.mark.slow
def test_children_share_no_connection_or_lock_with_the_supervisor(burst, topic):
    database = {**connection.settings_dict}
    if connection.vendor == "postgresql":
        database["OPTIONS"] = {"pool": True}
    faults.Queries.enqueue_many([topic] * 8)
    pools = [{"processes": 2, "max_items": 1}]
    burst(fractor={"POOLS": pools}, BUSY_READY=True, DATABASES={"default": database})
    assert audit.states() == {"succeeded": 8}
    assert len(set(Entry.objects.values_list("number", flat=True))) == 8


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("width", [30_000, pytest.param(200_000, marks=pytest.mark.soak)])
def test_a_kill_in_the_middle_of_a_wide_fan_out_makes_no_element_twice(start_worker, burst, width):
    run = WideFanOut(width=width).enqueue()
    for under_way in (Page.objects.exists, lambda: run.jobs["same"].succeeded > width / 4):
        worker = start_worker("--processes", "2")
        until(under_way, 120)
        worker.kill()
    burst("--processes", "2")
    assert run.wait(0).output["join"] is True
    assert audit.states() == {"succeeded": width + 2}
    assert audit.bookkeeping_violations() == []


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_limit_of_one_holds_through_kills_cancels_and_deletes(start_worker):
    workers, chance = [start_worker("--processes", "1") for _ in range(4)], random.Random(21)
    for round_number in range(12):
        faults.Exclusive.enqueue_many(range(40))
        victim = until(WorkItem.objects.filter(state="running").first)
        match round_number % 4:
            case 0:
                victim.cancel(kill=True)
            case 1:
                WorkItem.objects.filter(pk=victim.pk).delete()
            case 2:
                [child.kill() for child in chance.choice(workers).children()]
            case 3:
                workers.pop(chance.randrange(4)).kill()
                workers.append(start_worker("--processes", "1"))
    audit.drained()
    spans = [item.result for item in WorkItem.objects.filter(state="succeeded")]
    assert len(spans) >= 12 * 40 - 6
    assert audit.most_at_once(spans) == 1


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_under_debug_the_supervisor_stays_flat_while_leaking_children_are_recycled(start_worker):
    pools = [{"processes": 2, "max_memory_mb": 150}]
    worker = psutil.Process(start_worker(fractor={"POOLS": pools}, DEBUG=True).pid)
    samples = []
    for _ in range(4):
        faults.Leaks.enqueue_many(range(50_000))
        audit.drained()
        samples.append((worker.memory_info().rss / 2**20, len(worker.net_connections("inet"))))
    assert audit.states() == {"succeeded": 200_000}
    assert not WorkItem.objects.exclude(result_json="1").exists()
    assert len(set(trace.notes("leakers"))) > 2
    assert samples[-1][0] < samples[0][0] + 25
    assert max(connections for _, connections in samples) <= 5


@pytest.mark.any_database
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes a thread's id for a kill")
def test_an_idle_supervisor_stops_though_another_thread_gets_the_signal(start_worker):
    worker = start_worker("--processes", "1")
    assert faults.Errand.enqueue().wait(30).success
    other = min(each.id for each in psutil.Process(worker.pid).threads() if each.id != worker.pid)
    # The kernel may choose any thread, as it does for a process that has just been continued.
    os.kill(other, signal.SIGTERM)
    assert worker.wait(20) == 0
