"""Items that sleep or wait cost an idle supervisor, a claim and another's event no reads."""

from contextlib import contextmanager

import pytest
from django.db import connection

from fractor_django.store.backends.connect import database
from fractor_django.store.items import timers
from fractor_django.store.steps.events import Address, deliver_overdue
from fractor_django.store.steps.handover import hand_over
from tests.sample.workflows.programs import Ballot, follow
from tests.store.backends.test_plan_cost import ROWS_READ

CROWD = 150


@contextmanager
def metered(costs):
    """Adds what a block costs: rows that PostgreSQL reads, or steps of SQLite's machine."""
    db, steps = database(), []
    if db.shared:
        before = db.value(ROWS_READ)
        yield
        costs.append(db.value(ROWS_READ) - before)
    else:
        connection.connection.set_progress_handler(lambda: steps.append(1), 1)
        yield
        connection.connection.set_progress_handler(None, 0)
        costs.append(len(steps))


@pytest.mark.parametrize("target", ["item", "run"])
def test_a_crowd_of_waiting_items_costs_other_work_nothing(stepper, target):
    db, costs = database(), []
    if db.shared:
        # Without this, reading all of a table as small as these is the right plan.
        db.execute("SET LOCAL enable_seqscan = off")
        db.execute("SET LOCAL enable_bitmapscan = off")
    for size in (2, CROWD):
        for line in (["sleep", "a"], ["wait", "vote"], ["timeout", "a"]):
            follow.enqueue_many([{"account": "a", "lines": [line]}] * size)
        Ballot(voters=size).enqueue()
        item, run = follow.enqueue("a", [["wait", "vote"]] * 2), Ballot(voters=2).enqueue()
        stepper.drain()
        work = item if target == "item" else run
        with metered(costs):
            timers.seconds_until_due(db)
            timers.expire()
            deliver_overdue()
            assert not stepper.claim()
            assert hand_over(db, Address(target, work.pk, "vote"), "1", "key")
            stepper.drain()
            work.send("vote", 2)
            deliver_overdue(all_at_once=True)
            stepper.drain()
        work.wait(0)
        assert work.state == "succeeded"
    few, many = costs
    assert 0 < many < few + CROWD
