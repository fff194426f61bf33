"""The migrations after the first, on tables that hold work and are in use."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import psycopg
import pytest
from django.core.management import call_command
from django.db import connection, connections
from django.db.migrations.recorder import MigrationRecorder

from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database
from tests.processes import until

LAST = "0004_waits_and_indexes"
ADD_ITEM = """INSERT INTO fractor_item (name, queue, priority, created_at, due_at,
                                        state, job_id, held_by, child_run_id)
              VALUES ('sample.Echo', 'default', 2, 0, 0, %s, %s, %s, %s)"""
ADD_SUPERVISOR = """INSERT INTO fractor_supervisor (host, pid, {}, lease, started_at, heartbeat_at,
                                                    pools_json, names_json)
                    VALUES ('', 0, '', 1, 0, 0, '[]', '[]') RETURNING id"""
READY = ("ready", None, None, None)


def migrate(*target):
    try:
        call_command("migrate", "fractor_django", *target, verbosity=0)
    finally:
        connections.close_all()


@pytest.fixture
def first_schema(transactional_db):
    migrate("0001")
    yield
    migrate()


def test_blocked_items_get_their_reasons_and_no_id_or_table_is_made_anew(first_schema, monkeypatch):
    monkeypatch.setattr(import_module(f"fractor_django.migrations.{LAST}"), "PAGE", 2)
    rows = {
        ("blocked", 1, None, None): ("blocked", "turn", None),
        ("succeeded", 1, None, 2): ("succeeded", None, None),
        ("blocked", None, "a key", None): ("ready", None, None),
        ("blocked", 1, None, 2): ("blocked", "child_run", None),
    }
    with connection.cursor() as cursor:
        cursor.executemany(ADD_ITEM, list(rows))
    db = database()
    storage = (
        "SELECT pg_relation_filenode('fractor_item')"
        if db.shared
        else "SELECT rootpage FROM sqlite_master WHERE name = 'fractor_item'"
    )
    stored_at, old_id = db.value(storage), db.value(ADD_SUPERVISOR.format("lock_path"))
    migrate()
    items = WorkItem.objects.order_by("id").values_list("state", "blocked_for", "held_by")
    assert list(items) == list(rows.values())
    assert db.value(storage) == stored_at
    # With the old one's id, a new supervisor would seem to hold its claims.
    assert db.value(ADD_SUPERVISOR.format("lock_file")) > old_id


def test_enqueues_go_on_while_the_migration_waits_and_an_interrupted_one_is_repeated(
    postgresql_only, first_schema
):
    def connect():
        return psycopg.connect(**connection.get_connection_params())

    def waiting(query):
        sql = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
                 AND wait_event_type = 'Lock' AND query ~ ?"""
        return database().value(sql, query)

    def enqueue():
        # Behind a plain request for the table's lock, this would wait until `request` ends.
        with connect() as web:
            web.execute("SET lock_timeout = '30s'")
            web.execute(ADD_ITEM, READY)

    with ThreadPoolExecutor(1) as thread, connect() as request:
        request.execute(ADD_ITEM, READY)
        migration = thread.submit(migrate, "0003")
        until(lambda: waiting("^LOCK TABLE .*fractor_item"))
        enqueue()
        request.commit()
        migration.result()

        request.execute(ADD_ITEM, READY)
        migration = thread.submit(migrate)
        # An index of another table may wait for a moment too, and be done before the cancel.
        pid = until(lambda: waiting('^CREATE INDEX CONCURRENTLY .* ON "fractor_item"'))
        enqueue()
        database().execute("SELECT pg_cancel_backend(?)", pid)
        assert "canceling statement" in str(migration.exception())
    invalid = "SELECT count(*) FROM pg_index WHERE NOT indisvalid"
    assert database().value(invalid) == 1
    migrate()
    assert (database().value(invalid), WorkItem.objects.count()) == (0, 4)


def test_the_last_migration_can_be_repeated(transactional_db):
    def indexes():
        with connection.cursor() as cursor:
            return connection.introspection.get_constraints(cursor, "fractor_item")

    before = indexes()
    migrate(LAST)
    MigrationRecorder(connection).record_unapplied("fractor_django", LAST)
    migrate()
    assert indexes() == before
