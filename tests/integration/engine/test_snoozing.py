"""What is not an item's fault costs it no attempt. Such a wait is bounded, or shown."""

import time

import pytest
from django.conf import settings
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from fractor_django.insights.health import problems
from fractor_django.models import Failure, WorkItem
from fractor_django.testing import drain
from tests.faults import audit
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.leaving import sql
from tests.sample.workflows import snoozing


@pytest.fixture
def ahead(transactional_db):
    """Settings with a migration that has not been applied."""
    yield {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.sample.upcoming"]}
    sql("DROP TABLE IF EXISTS upcoming")
    MigrationRecorder(connection).record_unapplied("upcoming", "0001_initial")


def test_work_waits_for_a_pending_migration_and_says_so(burst, start, ahead, admin_client):
    snoozing.ReadNewTable.enqueue_many([None] * 20)
    worker = burst("--processes", "1", **ahead)
    assert audit.states() == {"scheduled": 20}
    assert worker.output.count("waits for the migration upcoming.0001_initial") == 1
    response = admin_client.get("/fractor/health/")
    assert response.status_code == 503
    assert "sample.ReadNewTable waits for a migration" in response.content.decode()
    WorkItem.objects.update(due_at=time.time() + 3600)
    assert start("migrate", **ahead).wait() == 0
    burst("--processes", "1", **ahead)
    assert audit.states() == {"succeeded": 20}
    assert not Failure.objects.exists()
    assert problems() == []


def test_with_no_migration_pending_a_missing_table_fails_the_job(burst):
    item = snoozing.ReadNewTable.enqueue()
    burst("--processes", "1")
    assert "upcoming" in item.wait(0).error_message


def test_a_lambda_that_always_passes_statement_timeout_uses_up_its_attempts(
    postgresql_only, start_worker
):
    start_worker("--processes", "1")
    assert snoozing.SlowLambda().enqueue().wait(10).state == "failed"
    assert [each.error_category for each in Failure.objects.all()] == ["timeout"] * 2


@pytest.fixture
def role(postgresql_only, transactional_db, topic):
    name = f"limited_{topic}"
    sql(f"CREATE ROLE {name} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}")
    yield name
    sql(f"DROP OWNED BY {name}; DROP ROLE {name}")


def test_all_kinds_of_job_wait_out_a_connection_limit(role, start_worker):
    databases = {"default": {**connection.settings_dict, "USER": role}}
    worker = start_worker("--processes", "1", DATABASES=databases)
    listening = "SELECT 1 FROM pg_stat_activity WHERE usename = %s AND query LIKE 'LISTEN%%'"
    until(lambda: sql(f"SELECT EXISTS ({listening})", role))
    sql(f"ALTER ROLE {role} CONNECTION LIMIT 0")
    kinds = snoozing.CountOnce, snoozing.CountOnceInAsync, snoozing.CountOnceAtomically
    items = [kind.enqueue() for kind in kinds]
    until(lambda: not WorkItem.objects.filter(state__in=["ready", "running"]).exists())
    assert not Failure.objects.exists()
    until(lambda: "waits for a connection" in str(problems()))
    assert "waits for the database" in worker.output
    sql(f"ALTER ROLE {role} CONNECTION LIMIT -1")
    assert [item.wait(30).result for item in items] == [0] * 3


def pooled(options):
    return {
        "default": {**connection.settings_dict, "OPTIONS": {"pool": options}, "CONN_MAX_AGE": 0}
    }


def test_fifty_threads_share_djangos_pool_at_its_defaults(postgresql_only, start_worker, topic):
    worker = start_worker("--processes", "1", "--threads", "50", DATABASES=pooled(True))
    run = snoozing.WaitWithoutQuery(topic=topic).enqueue()
    until(lambda: len(trace.notes(topic)) == 8, 20)
    snoozing.QuerySlowly.enqueue_many([None] * 100)
    snoozing.CountOnceInAsync.enqueue_many([None] * 50)
    until(lambda: audit.states().get("succeeded") == 151, 20)
    trace.open_gate(topic)
    assert run.wait(20).state == "succeeded"
    assert not Failure.objects.exists()
    assert "waits for" not in worker.output


def test_an_item_that_keeps_asking_to_be_run_later_is_logged_and_shown(db, caplog, admin_client):
    item = snoozing.AskAgain.enqueue(12)
    drain()
    assert f"{item} has been tried 10 times" in caplog.text
    assert admin_client.get("/fractor/health/").json() == {"healthy": True, "problems": []}
    WorkItem.objects.update(snoozed_at=time.time() - 600)
    [notice] = admin_client.get("/fractor/health/").json()["notices"]
    assert f"{item} has been raising RetryLater for 60" in notice


def test_a_job_that_waits_for_work_with_no_slot_to_run_in_logs_an_error(start_worker):
    worker = start_worker("--processes", "1")
    item = snoozing.WaitForAnother.enqueue()
    until(lambda: f"ERROR {item} holds a slot while it waits for sample.CountOnce" in worker.output)


def test_a_backlog_drains_on_the_connections_that_its_role_may_have(role, start_worker):
    sql(f"ALTER ROLE {role} CONNECTION LIMIT 6")
    snoozing.QuerySlowly.enqueue_many([None] * 30)
    databases = {"default": {**connection.settings_dict, "USER": role}}
    start_worker("--processes", "1", "--threads", "10", DATABASES=databases)
    until(lambda: audit.states() == {"succeeded": 30})
    slots = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s AND query LIKE '%%pg_sleep%%'"
    until(lambda: not sql(slots, role))
