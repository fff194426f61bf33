"""On SQLite a commit that brings work wakes the idle supervisors, without waiting for a poll."""

import os
import select
from contextlib import closing

import pytest
from django.db import connection, transaction

from fractor_django.store.backends import sqlite_bells
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.sqlite_bells import Bell
from tests.processes import until
from tests.sample.workers.basic import Echo


@pytest.fixture
def directory(sqlite_only, transactional_db):
    connection.close()
    return database().lock_directory


def has_rung(bell):
    return bool(select.select([bell.descriptor], [], [], 0)[0])


def test_every_bell_rings_after_the_commit(directory):
    with closing(Bell(directory)) as one, closing(Bell(directory)) as other:
        Echo.enqueue()
        assert has_rung(one) and has_rung(other)
        one.silence()
        with transaction.atomic():
            Echo.enqueue_many([1, 2])
            assert not has_rung(one)
        assert has_rung(one)


def test_a_bell_is_soon_found_by_a_writer_that_had_found_none(directory, monkeypatch):
    monkeypatch.setattr(sqlite_bells, "LOOK_SECONDS", 3600)
    Echo.enqueue()
    with closing(Bell(directory)) as bell:
        until(lambda: Echo.enqueue() and has_rung(bell))


def test_a_killed_supervisors_bell_harms_no_enqueue_and_is_cleared_away(directory):
    os.mkfifo(dead := directory / "killed.bell")
    assert Echo.enqueue().state == "ready"
    Bell(directory).close()
    assert not dead.exists()
