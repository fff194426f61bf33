import signal
import uuid
from copy import copy

import pytest
from django.db import connection

from fractor_django.core.serialization import known_types
from fractor_django.models import SupervisorState
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from tests.processes import Command, until
from tests.stepping import Stepper

# A shell's background job ignores these, and so would the processes that tests send them to.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture
def topic():
    """A name of this test's own, for traces, keys and queues."""
    return uuid.uuid4().hex


@pytest.fixture
def own_registry(monkeypatch):
    """The registry, which forgets after the test what the test has registered."""
    for name, table in vars(registry).items():
        monkeypatch.setattr(registry, name, copy(table))
    return registry


@pytest.fixture
def stepper(db):
    """A supervisor that the test works one claim or one record at a time."""
    stepper = Stepper()
    yield stepper
    stepper.close()


@pytest.fixture
def start(transactional_db):
    """Starts `manage.py` commands, and kills what is left of them after the test."""
    commands = []

    def start(*arguments, **overrides):
        commands.append(Command(*arguments, **overrides))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()
        print(command.output[-20_000:])


@pytest.fixture
def start_worker(start):
    """Starts `fractor_worker`, and returns once it has registered."""

    def start_worker(*arguments, **overrides):
        worker = start("fractor_worker", *arguments, **overrides)
        registered = SupervisorState.objects.filter(pid=worker.pid).exists
        until(lambda: registered() or worker.process.poll() is not None)
        return worker

    return start_worker


@pytest.fixture
def burst(start):
    """Runs `fractor_worker --burst` to its end."""

    def burst(*arguments, **overrides):
        worker = start("fractor_worker", "--burst", *arguments, **overrides)
        assert worker.wait(100) == 0, worker.output
        return worker

    return burst


@pytest.fixture
def postgresql_only(request):
    assert not request.node.get_closest_marker("any_database"), "CI would never run this test"
    if connection.vendor != "postgresql":
        pytest.skip("needs PostgreSQL")


@pytest.fixture
def sqlite_only():
    if connection.vendor != "sqlite":
        pytest.skip("needs SQLite")


@pytest.fixture
def own_types():
    """Forgets after the test what it has given to `register_type`."""
    before = dict(known_types._value_types)
    yield
    known_types._value_types.clear()
    known_types._value_types.update(before)
    # Any registration makes the codecs look again.
    known_types.register_value_type(str, before[str])


@pytest.fixture
def analyse(transactional_db):
    """Gathers statistics, as autovacuum does, or an application's `PRAGMA optimize` on SQLite."""

    def gather():
        database().execute("ANALYZE")
        if not database().shared:
            # A supervisor's connection is not the one that has gathered them.
            connection.close()
            database().dedicate()

    yield gather
    if not database().shared:
        database().execute("DROP TABLE IF EXISTS sqlite_stat1")
        connection.close()
