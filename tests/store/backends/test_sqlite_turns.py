"""SQLite's writers take turns with a supervisor that commits without a pause."""

import threading
from contextlib import closing
from fcntl import LOCK_EX, LOCK_SH, flock

import pytest
from django.db import OperationalError, connection, transaction

from fractor_django.engine.supervisor import dispatcher as dispatching
from fractor_django.engine.supervisor.mailbox import Mailbox, Order
from fractor_django.store.backends import sqlite_turns
from fractor_django.store.backends.connect import database, giving_way
from tests.processes import until
from tests.sample.models import Entry
from tests.sample.workers.basic import Echo


@pytest.fixture(autouse=True)
def _sqlite(sqlite_only, transactional_db):
    with database().turn_at_long_writes():
        pass


def lock_file(name):
    return (database().lock_directory / f"{name}.lock").open("rb")


def create():
    Entry.objects.create(account="web", number=0)


def create_in_transaction():
    with transaction.atomic():
        create()


@pytest.mark.parametrize("write", [create, create_in_transaction, Echo.enqueue])
def test_a_waiting_writer_goes_before_the_supervisors_next_transaction(write, monkeypatch):
    for name in ("LEAST_COURTESY", "MOST_COURTESY"):
        monkeypatch.setattr(sqlite_turns, name, 60)
    count = "SELECT (SELECT count(*) FROM sample_entry) + (SELECT count(*) FROM fractor_item)"
    begun, seen = threading.Event(), []

    @giving_way()
    def supervise():
        with lock_file("waiting") as waiting, database().transaction():
            begun.set()
            until(lambda: not sqlite_turns._is_free(waiting, LOCK_EX))
        with database().transaction():
            seen.append(database().value(count))

    thread = threading.Thread(target=supervise)
    thread.start()
    assert begun.wait(30)
    write()
    thread.join()
    assert seen == [1]


def test_a_writer_that_is_stuck_while_it_waits_does_not_stop_a_supervisor():
    with lock_file("waiting") as waiting:
        flock(waiting, LOCK_SH)
        with database().turn_at_long_writes():
            create()
    assert Entry.objects.count() == 1


def test_a_writer_shows_others_when_its_statement_has_ended():
    with lock_file("brief") as brief:
        assert not connection.fractor_turns.write(sqlite_turns._is_free, brief, LOCK_EX)
        assert sqlite_turns._is_free(brief, LOCK_EX)


def test_a_writer_that_is_stuck_in_its_statement_does_not_stop_another():
    with lock_file("brief") as brief:
        flock(brief, LOCK_EX)
        create()
    assert Entry.objects.count() == 1


def test_a_writers_own_timeout_ends_its_wait_for_a_frozen_supervisor():
    with closing(connection), lock_file("turn") as turn:
        database().execute("PRAGMA busy_timeout = 20")
        with closing(connection.get_new_connection(connection.get_connection_params())) as other:
            flock(turn, LOCK_EX)
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(OperationalError, match="locked"):
                create()


def test_the_turn_ends_before_commit_callbacks_run(monkeypatch):
    monkeypatch.setattr(database(), "of_supervisor", True)
    free = []
    with lock_file("turn") as turn, database().transaction():
        free.append(sqlite_turns._is_free(turn, LOCK_SH))
        transaction.on_commit(lambda: free.append(sqlite_turns._is_free(turn, LOCK_SH)))
    assert free == [False, True]


def test_group_commits_shrink_while_they_outlast_a_turn_and_then_grow(stepper, monkeypatch):
    Echo.enqueue_many(range(1000))
    with closing(Mailbox([Order(None, 1, lambda name: 1)], lambda: None)) as mailbox:
        dispatcher = dispatching.Dispatcher(mailbox, stepper.registration, None)

        def claimed(turn_seconds):
            monkeypatch.setattr(dispatching, "TURN_SECONDS", turn_seconds)
            mailbox.orders[0].wanted = mailbox.orders[0].delivered + 120
            dispatcher.step(database())
            return len(mailbox.deliveries.pop()[1].claims)

        assert [claimed(1e-9) for _ in range(5)][-1] == dispatching.FEWEST_IN_TURN
        assert [claimed(3600) for _ in range(3)] == [50, 100, 120]
