"""Databases that restart, are locked, fill up, sit behind a pooler, or hold a great deal."""

import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from django.db import connection

from fractor_django import Priority, Queue
from fractor_django.insights.health import problems
from fractor_django.models import Failure, SupervisorState, WorkItem
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import database
from fractor_django.store.items import claim, timers
from tests.faults import audit
from tests.faults.servers import connected_to, pgbouncer, require
from tests.processes import environment, until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers import faults
from tests.sample.workflows.chaos import Ledger
from tests.sample.workflows.graphs import Hooked
from tests.stepping import Stepper


def succeeded():
    return WorkItem.objects.filter(state="succeeded").count()


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_restarts_of_postgresql_are_waited_out(postgresql_only, own_server, start_worker, topic):
    workers = [start_worker("--processes", "1") for _ in range(2)]
    for number in range(5):
        faults.Tick.enqueue_many([topic, (number, each), 0.001] for each in range(400))
        faults.AtomicTick.enqueue_many([topic, 400 * number + each, 0] for each in range(400))
        until(lambda: succeeded() > 800 * number + 150 * number)  # noqa: B023
        if number == 3:
            workers.pop().kill()
        own_server.restart()
    audit.drained()
    assert audit.states() == {"succeeded": 4000}
    assert sorted(Entry.objects.values_list("number", flat=True)) == list(range(2000))
    assert "Waiting for the database" in workers[0].output
    assert workers[0].stop() == 0


@pytest.mark.slow
def test_an_outage_longer_than_the_lease_hands_no_job_on(
    postgresql_only, own_server, start_worker, topic
):
    for _ in range(2):
        start_worker("--processes", "1")
    item = faults.Errand.enqueue(topic)
    until(lambda: trace.notes(topic))
    own_server.crash()
    time.sleep(5)
    own_server.start()
    connection.close()
    back = database().now()
    until(lambda: SupervisorState.objects.filter(heartbeat_at__gt=back + 4).count() == 2)
    trace.open_gate(topic)
    assert item.wait(30).success
    assert len(trace.notes(topic)) == 1


def test_a_job_that_closes_or_misuses_its_connection_harms_no_later_one(burst, topic):
    for how in ("closes", "leaves a transaction open", "begins"):
        faults.DropsItsConnection.enqueue(how)
        faults.Queries.enqueue(topic)
        faults.AtomicTick.enqueue([topic, 0, 0])
    burst("--processes", "1")
    assert Entry.objects.filter(account=topic).count() == Entry.objects.count() == 6
    assert [
        (failure.name, "left a transaction open" in failure.error_message)
        for failure in Failure.objects.all()
    ] == [("sample.DropsItsConnection", True)] * 2


def test_an_atomic_job_that_leaves_another_databases_transaction_open_fails(burst, tmp_path):
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "other.sqlite3"}
    item = faults.AtomicLeavesAnotherOpen.enqueue()
    burst("--processes", "1", DATABASES={"default": connection.settings_dict, "other": other})
    assert "left a transaction open on 'other'" in item.wait(0).error_message
    assert not Entry.objects.exists()


def test_an_async_job_gets_a_new_connection_after_its_own_is_lost(postgresql_only, start_worker):
    start_worker("--processes", "1")
    assert faults.AsyncQueries.enqueue().wait(30).success
    with connection.cursor() as cursor:
        cursor.execute(
            """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
               WHERE datname = current_database() AND query ~ '^SELECT COUNT.*sample_entry'"""
        )
        assert cursor.fetchall() == [(True,)]
    assert faults.AsyncQueries.enqueue().wait(30).success


def test_the_jobs_of_a_slot_share_its_cache_client(burst):
    faults.UsesTheCache.enqueue_many([None] * 3)
    burst("--processes", "1")
    assert [item.result for item in WorkItem.objects.order_by("id")] == [1, 2, 3]


def test_an_atomic_job_that_closes_its_connection_fails_alone(burst):
    faults.AtomicDropsItsConnection.enqueue_many(range(300))
    burst("--processes", "1", "--verbosity", "0")
    assert sorted(failure.item.input for failure in Failure.objects.all()) == [99, 199, 299]
    written = sorted(Entry.objects.values_list("number", flat=True))
    assert written == [number for number in range(300) if number % 100 != 99]


@pytest.mark.slow
def test_everything_works_through_pgbouncer(postgresql_only, own_server, start_worker, topic):
    with pgbouncer(own_server.port) as port, connected_to(PORT=port):
        worker = start_worker("--processes", "2")
        Queue().pause()
        run = Ledger(account=topic, size=300).enqueue()
        assert faults.Errand.enqueue(queue="other").wait(30).success
        assert audit.states().keys() == {"ready", "succeeded"}
        assert succeeded() == 1
        Queue().resume()
        until(lambda: run.wait(60).state == "succeeded" or run.replay() < 0, 60)
        stuck = faults.Errand.enqueue(topic)
        until(lambda: trace.notes(topic))
        stuck.cancel(kill=True)
        assert stuck.wait(30).error_code == "cancelled"
        assert audit.bookkeeping_violations() + audit.ledger_violations() == []
        assert worker.stop() == 0
        assert "Waiting for the database" not in worker.output


ENQUEUER = """
import sys, django
django.setup()
from django.db import transaction
from tests.sample.models import Entry
from tests.sample.workers.faults import AtomicTick, Tick
topic, first = sys.argv[1], int(sys.argv[2])
for number in range(first, first + 150):
    with transaction.atomic():
        Entry.objects.exists()
        AtomicTick.enqueue([topic, number, 0])
    Tick.enqueue([topic, number, 0.01])
"""


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_sqlite_takes_many_writers_and_an_outside_lock_past_the_lease(
    sqlite_only, start_worker, topic
):
    workers = [start_worker("--processes", "4", fractor={"LEASE": 1}) for _ in range(2)]
    enqueuers = [
        subprocess.Popen([sys.executable, "-c", ENQUEUER, topic, str(first)], env=environment())
        for first in range(0, 600, 150)
    ]
    until(succeeded, 60)
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=60)) as outside:
        outside.execute("BEGIN IMMEDIATE")
        # Longer than the lease, and than the five seconds that sqlite3 waits by default.
        time.sleep(6)
        assert problems() == []
    assert [enqueuer.wait(120) for enqueuer in enqueuers] == [0] * 4
    audit.drained()
    assert audit.states() == {"succeeded": 1200}
    assert sorted(number for number, _ in trace.notes(topic)) == list(range(600))
    assert Entry.objects.count() == 600
    assert not Failure.objects.exists()
    assert all(worker.stop() == 0 and "locked" not in worker.output for worker in workers)


ON_A_SECOND_ALIAS = """
from fractor_django import Queue
from fractor_django.insights.health import problems
from fractor_django.models import DeadLetter
from tests.sample.workers.basic import Raise
from tests.sample.workflows.chaos import WideFanOut
item = Raise.enqueue("value", unique_key="one")
assert item.wait(30).error_class == "ValueError" and item.failures.count() == 1
assert DeadLetter.objects.get().replay() == 1 and item.wait(30).failure
run = WideFanOut(width=5).enqueue().wait(30)
assert run.output["join"] and run.items.count() == 7 and run.items.first().run == run
assert run.jobs["same"].succeeded == 5 and Queue().size() == 0
"""


class ToTheReplica:
    def db_for_read(self, model, **hints):
        return "default"

    db_for_write = db_for_read


def test_the_engine_uses_only_its_own_alias(start, start_worker, tmp_path):
    empty = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "replica.sqlite3"}
    options = {
        "DATABASES": {"default": empty, "queue": connection.settings_dict},
        "DATABASE_ROUTERS": ["tests.faults.test_databases.ToTheReplica"],
        "fractor": {"DATABASE": "queue"},
    }
    worker = start_worker("--processes", "1", **options)
    user = start("shell", "--no-imports", "-c", ON_A_SECOND_ALIAS, **options)
    assert user.wait() == 0, user.output
    assert "atomic covers only writes to the queue's database, 'queue'" in worker.output


@pytest.mark.slow
def test_hosts_whose_clocks_differ_start_nothing_early_and_rescue_nothing(
    postgresql_only, start_worker, topic
):
    faketime = subprocess.check_output([require("faketime"), "-m", "now", "printenv", "LD_PRELOAD"])
    for offset in ("+10m", "-10m"):
        env = {"LD_PRELOAD": faketime.decode().strip(), "FAKETIME": offset}
        env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
        start_worker("--processes", "1", env=env)
    began = database().now()
    later = faults.Errand.enqueue(delay=300)
    held = [faults.Errand.enqueue(topic) for _ in range(2)]
    until(lambda: len(trace.notes(topic)) == 2)
    until(lambda: SupervisorState.objects.filter(heartbeat_at__gt=began + 7).count() == 2)
    trace.open_gate(topic)
    assert all(item.wait(30).success for item in held)
    assert faults.Errand.enqueue(delay=0.2).wait(30).success
    later.refresh_from_db()
    assert (later.state, len(trace.notes(topic))) == ("scheduled", 2)
    assert all(abs(item.finished_at.timestamp() - began) < 120 for item in held)


def cost_of_a_claim(only_run=None):
    """Steps of SQLite's machine, or pages that PostgreSQL touched, to find and claim one item."""
    db, steps = database(), []
    faults.Errand.enqueue(queue="urgent")
    facts = {"host": "", "pid": 0, "lock_file": "", "lease": 60, "pools_json": "[]"}
    claimant = claim.Claimant(supervisors.register(db, facts | {"names_json": "[]"}), only_run)
    pages = """SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
               WHERE starts_with(relname, 'fractor_item')"""
    with db.transaction():
        before = db.value(pages) if db.shared else 0
        if not db.shared:
            connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        queues = claim.ready_queues(db, claimant.id)
        assert len(claim.claim(db, claimant, queues, 10, 1, lambda name: 1).claims) == 1
        timers.seconds_until_due(db)
        timers.promote_due(db)
        supervisors.instructions(db, claimant.id)
        supervisors.orphans(db)
        Queue("urgent").latency(), Queue("urgent").size(), Queue.all()
        if not db.shared:
            connection.connection.set_progress_handler(None, 0)
        return db.value(pages) - before if db.shared else len(steps)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_million_paused_delayed_and_held_items_add_nothing_to_a_claim(transactional_db, analyse):
    Queue("paused").pause()
    small = cost_of_a_claim()
    # The planner's statistics are those of the empty table.
    analyse()
    database().execute(
        """WITH RECURSIVE series (n) AS (
               SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < 333334)
           INSERT INTO fractor_item (name, queue, priority, state, created_at, due_at, held_by)
           SELECT 'sample.Errand', 'held', 2, 'blocked', 0, 0, 'a key' FROM series"""
    )
    faults.Errand.enqueue_many([None] * 333_333, queue="paused")
    faults.Errand.enqueue_many([None] * 333_333, queue="delayed", delay=3600)
    assert cost_of_a_claim() < 4 * small


def own_run(clock_set_back=0):
    began = time.monotonic()
    run = Hooked(topic="", mode="succeed").enqueue()
    return claim.OwnRun(run.pk, began, run.created_at.timestamp() + clock_set_back)


def test_an_older_backlog_adds_nothing_to_a_claim_for_one_run(transactional_db, analyse):
    small = cost_of_a_claim(own_run())
    analyse()
    for priority in (Priority.HIGH, Priority.NORMAL):
        faults.Errand.enqueue_many([None] * 50_000, priority=priority)
    backlog_at = database().now()
    until(lambda: database().now() > backlog_at + 0.1)
    assert cost_of_a_claim(own_run()) < 2 * small


def test_a_run_finds_its_own_items_after_the_clock_is_set_back(db):
    with closing(Stepper()) as stepper:
        stepper.registration.claimant.only_run = own_run(clock_set_back=3600)
        assert len(stepper.claim()) == 1


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_work_goes_on_under_an_old_snapshot_and_claims_recover_after_it(
    postgresql_only, own_server, burst
):
    with closing(connection.Database.connect(**connection.get_connection_params())) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        old.execute("SELECT count(*) FROM fractor_item")
        faults.Errand.enqueue_many([None] * 60_000, queue="urgent")
        burst("--processes", "2")
        assert audit.states() == {"succeeded": 60_000}
        during = cost_of_a_claim()
        # Closing does not wait for the server, which might still hold the snapshot at the vacuum.
        old.rollback()
    database().execute("VACUUM fractor_item")
    assert cost_of_a_claim() < during / 5


@pytest.mark.slow
def test_a_full_disk_is_waited_out(on_a_small_disk, start_worker, topic):
    worker = start_worker("--processes", "1")
    faults.Errand.enqueue(topic)
    faults.Bulky.enqueue_many([1_000_000] * 20)
    until(lambda: trace.notes(topic))
    filler = on_a_small_disk / "filler"
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(shutil.disk_usage(on_a_small_disk).total))
    trace.open_gate(topic)
    until(lambda: re.search("disk is full|No space left", worker.output))
    filler.unlink()
    audit.drained()
    assert audit.states() == {"succeeded": 21}
    assert len(trace.notes(topic)) == 1
    assert worker.stop() == 0
