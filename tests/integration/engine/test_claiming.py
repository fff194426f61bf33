"""What a supervisor takes on, and what it does when recording goes wrong."""

import time

import pytest
from django.db import connection

from fractor_django.models import DeadLetter, Failure, WorkItem
from tests.faults import audit
from tests.processes import until
from tests.sample import trace
from tests.sample.workers import faults
from tests.sample.workers.basic import Echo
from tests.sample.workflows.faulty import SingleFile


def test_one_pool_serves_many_queues_and_two_rates_on_one_key(start_worker, topic):
    for number in range(20):
        faults.Errand.enqueue(topic, queue=f"queue {number}")
    faults.TwoRates.enqueue_many(range(10))
    start_worker("--processes", "1", "--threads", "22", fractor={"LEASE": 3600})
    until(lambda: audit.states() == {"running": 20, "succeeded": 8, "blocked": 2})


def test_work_that_must_not_repeat_is_not_claimed_ahead(start_worker, topic):
    faults.Errand.enqueue_many([None] * 3000)
    faults.NeverTwice.enqueue_many([topic] * 500)
    start_worker("--processes", "1")
    until(lambda: trace.notes(topic))
    # On a busy host some errands are given back, and then wait behind the job that has the slot.
    fragile = WorkItem.objects.filter(name="sample.NeverTwice")
    until(
        lambda: audit.states().get("running") == 1 and fragile.filter(state="ready").count() == 499
    )
    assert audit.states()["succeeded"] > 0
    assert fragile.filter(claim__gt=0).count() < 50


def test_slow_work_is_not_claimed_ahead_at_the_pace_of_quick_work(start_worker, topic):
    Echo.enqueue_many(range(3000))
    faults.Errand.enqueue_many([topic] * 500)
    start_worker("--processes", "2")
    until(lambda: len(trace.notes(topic)) == 2 and audit.states().get("running") == 2)
    # A claim that was given back has counted too.
    assert WorkItem.objects.filter(name="sample.Errand", claim__gt=0).count() < 20


def test_work_behind_an_element_that_turns_slow_is_left_waiting(start_worker, topic):
    run = SingleFile(topic=topic).enqueue()
    start_worker("--processes", "2")
    until(lambda: trace.notes(topic))
    until(lambda: (states := audit.states()).get("running") == 1 and "ready" not in states)
    # A later claim would have taken elements along, if any were being claimed over and over.
    Echo.enqueue(1).wait(30)
    assert audit.states().keys() == {"running", "blocked", "succeeded"}
    assert audit.states()["running"] == 1
    trace.open_gate(topic)
    assert run.wait(60).state == "succeeded"


@pytest.mark.parametrize(("threads", "most"), [(1, 2), (4, 3)])
def test_work_that_has_lost_two_supervisors_is_not_kept_waiting_by_a_third(
    start_worker, topic, threads, most
):
    faults.Errand.enqueue_many([None] * 300 + [topic] * 50)
    WorkItem.objects.update(rescues=2)
    start_worker("--processes", "2", "--threads", threads)
    until(lambda: len(trace.notes(topic)) == 2 and audit.states()["running"] <= most)
    trace.open_gate(topic)
    until(lambda: audit.states() == {"succeeded": 350})


def test_a_slow_source_may_outlast_the_lease(transactional_db, settings):
    settings.FRACTOR = {"LEASE": 0.05}

    def slowly():
        yield None
        until(lambda: time.monotonic() > began + 0.3)
        yield None

    began = time.monotonic()
    assert faults.Errand.enqueue_many(slowly()) == 2


@pytest.fixture
def refusing_one_result(transactional_db):
    """The database will not store the result "refused": PostgreSQL as past one of its limits."""
    when = """BEFORE UPDATE ON fractor_item FOR EACH ROW WHEN (NEW.result_json = '"refused"')"""
    create = f"CREATE TRIGGER refuse {when} BEGIN SELECT RAISE(ABORT, 'too large'); END"
    drop = "DROP TRIGGER refuse"
    if connection.vendor == "postgresql":
        create = f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
                     AS $$ BEGIN RAISE program_limit_exceeded USING MESSAGE = 'too large'; END $$;
                     CREATE TRIGGER refuse {when} EXECUTE FUNCTION refuse()"""
        drop = "DROP FUNCTION refuse CASCADE"
    with connection.cursor() as cursor:
        cursor.execute(create)
        yield
        cursor.execute(drop)


def test_a_result_that_the_database_refuses_harms_no_other(refusing_one_result, burst):
    Echo.enqueue_many(["refused" if number == 700 else number for number in range(1000)])
    burst("--processes", "1")
    assert audit.states() == {"succeeded": 999, "dead": 1}
    letter = DeadLetter.objects.get()
    assert letter.input == "refused"
    assert "too large" in letter.error_message


@pytest.mark.slow
def test_a_server_that_turns_read_only_is_waited_out(postgresql_only, start_worker, topic):
    worker = start_worker("--processes", "1")
    item = faults.Errand.enqueue(topic)
    until(lambda: trace.notes(topic))
    name = connection.settings_dict["NAME"]
    others = "FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()"

    def reconnect_with(setting):
        with connection.cursor() as cursor:
            cursor.execute(f'ALTER DATABASE "{name}" {setting}')
            cursor.execute(f"SELECT pg_terminate_backend(pid) {others}", [name])

    reconnect_with("SET default_transaction_read_only = on")
    try:
        trace.open_gate(topic)
        with connection.cursor() as cursor:
            rollbacks = "SELECT xact_rollback FROM pg_stat_database WHERE datname = %s"
            before = cursor.execute(rollbacks, [name]).fetchone()[0]
            until(lambda: cursor.execute(rollbacks, [name]).fetchone()[0] > before + 15)
    finally:
        reconnect_with("RESET default_transaction_read_only")
    assert item.wait(30).success
    assert not Failure.objects.exists()
    assert worker.stop() == 0
