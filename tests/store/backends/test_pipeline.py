"""Statements that are sent later keep their order, their transaction and their errors."""

from contextlib import closing, suppress

import pytest
from django.db import DataError, OperationalError, connection, transaction

from fractor_django.engine.supervisor.error_log import is_outage
from fractor_django.models import QueueState
from fractor_django.store.backends import postgresql_pipeline
from fractor_django.store.backends.connect import database

ADD = "INSERT INTO fractor_queue (name, paused) VALUES (?, false)"


@pytest.fixture
def db(transactional_db):
    with closing(connection):
        database().dedicate()
        yield database()


def names():
    return sorted(QueueState.objects.values_list("name", flat=True))


def test_queries_of_the_store_and_of_the_orm_see_what_was_sent_later(db):
    taken = []
    with db.transaction():
        db.later(ADD, "a")
        assert db.column("SELECT name FROM fractor_queue") == ["a"]
        db.later(ADD, "é")
        assert names() == ["a", "é"]
        db.later(ADD + " RETURNING name", "z", then=taken.extend)
        transaction.on_commit(lambda: db.later(ADD, "callback"))
    assert (taken, names()) == ([("z",)], ["a", "callback", "z", "é"])


def test_a_rollback_drops_it_and_a_savepoints_keeps_what_came_before(db):
    with suppress(KeyError), db.transaction():
        db.later(ADD, "raised")
        raise KeyError
    with db.transaction():
        db.later(ADD, "marked")
        connection.set_rollback(True)
    with db.transaction():
        db.later(ADD, "kept")
        with suppress(KeyError), db.transaction():
            db.later(ADD, "nested")
            raise KeyError
    assert names() == ["kept"]


def test_an_error_that_comes_with_the_commit_undoes_all_and_runs_no_callback(postgresql_only, db):
    called = []

    def fail():
        with db.transaction():
            transaction.on_commit(lambda: called.append(1))
            db.later(ADD, "a")
            db.later("SELECT 1 / ?", 0)
            db.later("SELECT 'not prepared yet'")

    with pytest.raises(DataError, match="division by zero"):
        fail()
    assert (called, names(), db.value("SELECT 'not prepared yet'")) == ([], [], "not prepared yet")


def test_a_lost_connection_is_an_outage(postgresql_only, db):
    with pytest.raises(OperationalError) as raised, db.transaction():
        db.rows("SELECT pg_terminate_backend(pg_backend_pid())")
    assert is_outage(raised.value)


def test_large_values_pass_both_ways_at_once(db):
    text, taken = "x" * 8_000_000, []
    with db.transaction():
        for _ in range(3):
            db.later("SELECT CAST(? AS text)", text, then=taken.extend)
    assert taken == [(text,)] * 3


def test_prepared_statements_stay_bounded(postgresql_only, db, monkeypatch):
    monkeypatch.setattr(postgresql_pipeline, "MOST_PREPARED", 5)
    assert [db.value(f"SELECT {number % 9}") for number in range(20)] == [n % 9 for n in range(20)]
    assert db.value("SELECT count(*) FROM pg_prepared_statements") <= 6
