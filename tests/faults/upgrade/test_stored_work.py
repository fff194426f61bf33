"""A site of 0.1.0 is upgraded with work in every state, and with old processes still up."""

from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest
from django.conf import settings
from django.db import connection

from fractor_django import Queue, Schedule
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database
from tests.faults.servers import connected_to
from tests.processes import until
from tests.sample import trace

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SHOP = f"{__package__}.shop"
REFUSAL = "Stop this 0.1.0 supervisor"
until = partial(until, timeout=120, every=0.1)


class Release:
    """Runs the shop's commands with the package that is in `folder`."""

    def __init__(self, start, folder, topic):
        path = f"{folder}:{settings.BASE_DIR}"
        self.start = partial(
            start,
            env={"PYTHONPATH": path, "PYTHONSAFEPATH": "1", "TOPIC": topic},
            INSTALLED_APPS=["fractor_django", "django_q", SHOP],
            MIDDLEWARE=[],
            ROOT_URLCONF=f"{SHOP}.urls",
        )

    def run(self, *arguments):
        command = self.start(*arguments)
        assert command.wait(120) == 0, command.output

    def call(self, step):
        self.run("shell", "-v0", "-c", f"from {SHOP}.steps import {step}; {step}()")

    def start_worker(self):
        return self.start("fractor_worker", "--processes", 1, "--threads", 8)


@contextmanager
def empty_database(tmp_path):
    if connection.vendor == "sqlite":
        with connected_to(NAME=str(tmp_path / "db.sqlite3")):
            yield
        return
    name = f"{connection.settings_dict['NAME']}_upgraded"
    database().execute(f"CREATE DATABASE {name}")
    try:
        with connected_to(NAME=name):
            yield
    finally:
        database().execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def old(start, first_release, tmp_path, topic):
    with empty_database(tmp_path):
        # Only the package is put on the path, as that commit has `tests` and `project` too.
        (tmp_path / "fractor_django").symlink_to(first_release / "fractor_django")
        release = Release(start, tmp_path, topic)
        release.run("migrate")
        database().execute("CREATE TABLE ledger (line text)")
        yield release
        print("Unfinished:", unfinished())


@pytest.fixture
def new(start, topic):
    return Release(start, settings.BASE_DIR, topic)


def unfinished():
    """Counts of items by name and state, read by SQL that both versions' tables take."""
    rows = database().rows("SELECT name, state FROM fractor_item WHERE state <> 'succeeded'")
    return Counter(f"{name.removeprefix('shop.')} {state}" for name, state in rows)


def test_work_that_was_stored_in_every_state_is_finished_after_the_upgrade(old, new, topic):
    db = database()
    old.call("store_work")
    worker = old.start_worker()
    stored = Counter(
        {"Double ready": 1, "Double scheduled": 1, "Version cancelled": 1, "Retried scheduled": 1}
        | {"Limited running": 1, "Limited blocked": 2, "Rated blocked": 1, "Resumable running": 1}
        | {"Refused dead": 1, "Tolerant.check dead": 1, "Child.say dead": 1, "Child.say running": 1}
        | {"Parent.children dead": 1, "Parent.children blocked": 2}
        | {"Import.read running": 1, "Import.read blocked": 6, "Wide.halve ready": 1000}
    )
    gates = [f"{topic} upgraded {name}" for name in ("resumable", "limited", "import", "child")]
    until(lambda: unfinished() >= stored and all(map(trace.notes, gates)))
    until(lambda: db.value("SELECT count(*) FROM django_q_schedule") == 2)
    worker.kill()
    db.execute("UPDATE django_q_schedule SET next_run = '2020-01-01 04:00:00'")
    db.execute("UPDATE django_q_schedule SET repeats = 0 WHERE cron = '0 3 1 1 *'")

    new.run("migrate")
    new.call("resume_work")
    trace.open_gate(f"{topic} upgraded")
    new.start_worker()
    fired = WorkItem.objects.filter(name="shop.Nightly")
    # The day's one start of the rate was used before the upgrade, and still counts.
    until(lambda: fired.exists() and unfinished() == {"Version cancelled": 1, "Rated blocked": 1})
    new.call("check_results")
    assert [item.input_json for item in fired] == ['"due"']
    assert Schedule.objects.get(paused=True).expression == "0 3 1 1 *"
    assert set(WorkflowRun.objects.values_list("state", flat=True)) == {"succeeded"}
    lines = [f"row {number}" for number in range(12)] + ["imported"]
    lines += [f"child {word}" for word in ("first", "waits", "last", "fails")]
    assert sorted(db.column("SELECT line FROM ledger")) == sorted(lines)


def test_an_old_web_process_still_enqueues_and_an_old_supervisor_takes_no_more(old, new, topic):
    old.run("shell", "-c", f"from {SHOP}.workflows import Resumable; Resumable.enqueue()")
    left_over = old.start_worker()
    until(lambda: trace.notes(f"{topic} upgraded resumable"))

    new.run("migrate")
    until(lambda: REFUSAL in left_over.output)
    Queue("paused").pause()
    restarted = old.start_worker()
    old.call("enqueue_in_every_way")
    assert restarted.wait(120) == 1 and REFUSAL in restarted.output
    Queue("paused").resume()

    # The old supervisor does not even rescue what a new one has left.
    killed = new.start_worker()
    until(lambda: trace.notes(f"{topic} upgraded limited"))
    until(lambda: "Could not rescue lost work" in left_over.output)
    # A rescue would not give back the day's one start of the rate.
    until(WorkItem.objects.filter(name="shop.Rated", state="succeeded").exists)
    killed.kill()
    trace.open_gate(f"{topic} upgraded")
    new.start_worker()
    until(lambda: not unfinished())
    results = Counter(WorkItem.objects.filter(run=None).values_list("result_json", flat=True))
    assert results == {'"new"': 8, '["old","new"]': 1}
    assert WorkflowRun.objects.get().state == "succeeded"
    assert database().value("SELECT count(*) FROM ledger") == 8
    assert left_over.process.poll() is None
