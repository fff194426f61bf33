"""On PostgreSQL the hint of new work follows the commit, and is no part of the transaction."""

import os
from contextlib import closing, suppress

import pytest
from django.db import connection, transaction

from fractor_django.models import WorkItem
from fractor_django.store.backends import postgresql
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from tests.processes import until
from tests.sample.workers.basic import Echo
from tests.sample.workflows.graphs import Handover


@pytest.fixture
def hints(postgresql_only, transactional_db, monkeypatch):
    """For each NOTIFY, whether it was sent in a transaction."""
    hints, execute = [], Database.execute

    def noting(db, sql, *parameters):
        if "pg_notify" in sql:
            hints.append(db.connection.connection.info.transaction_status.name != "IDLE")
        return execute(db, sql, *parameters)

    monkeypatch.setattr(postgresql, "QUIET_SECONDS", -1)
    monkeypatch.setattr(Database, "execute", noting)
    return hints


def test_each_commit_is_followed_by_one_hint(hints):
    Echo.enqueue()
    Handover(text="a").enqueue()
    for _ in range(2):
        with transaction.atomic():
            Echo.enqueue()
            Echo.enqueue_many([1, 2])
    assert hints == [False] * 4


def test_a_rollback_drops_its_own_hint_and_no_later_one(hints):
    def enqueue_and_roll_back():
        with suppress(KeyError), transaction.atomic():
            Echo.enqueue()
            raise KeyError

    enqueue_and_roll_back()
    assert hints == []
    with transaction.atomic():
        enqueue_and_roll_back()
        Echo.enqueue()
    assert hints == [False]


def test_a_connection_that_is_lost_after_the_commit_does_not_fail_the_caller(hints):
    with transaction.atomic():
        transaction.on_commit(connection.connection.close)
        Echo.enqueue()
    connection.close()
    assert WorkItem.objects.count() == 1


def test_a_hint_names_its_queue(hints):
    wake, button = os.pipe()
    with closing(database().watcher()) as watcher:
        watcher.wait(0, wake)
        Echo.enqueue(queue="it's é")
        until(lambda: watcher.wait(1, wake) and watcher.named)
        assert watcher.named == {"it's é"}
    os.close(wake)
    os.close(button)
