"""A claim and its record read no more beside a large backlog that is held back than a small one."""

from contextlib import closing
from itertools import count

import pytest
from django.db import connection

from fractor_django import Limit
from fractor_django.engine.supervisor.claimer import set_foreign_work_aside
from fractor_django.models import Admission
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.limits import foreign, order, usage
from fractor_django.store.states.outcomes import Completion, Succeeded
from tests.sample.workers.tenants import ForTenant, InOrder, OnePerTenant, TakesTurns, TwoLimits
from tests.stepping import Stepper
from tests.store.backends.test_plan_cost import ROWS_READ

from .conftest import inputs

SMALL, LARGE = 30, 1500


@pytest.fixture
def supervisor(transactional_db):
    database().dedicate()
    with closing(Stepper()) as stepper:
        yield stepper
    connection.close()


def cost_of(action):
    """The rows that PostgreSQL reads, or the steps of SQLite's machine."""
    db, steps = database(), count()
    with db.transaction():
        if db.shared:
            before = db.value(ROWS_READ)
            action()
            return db.value(ROWS_READ) - before
        connection.connection.set_progress_handler(lambda: not next(steps) + 1, 1)
        action()
        connection.connection.set_progress_handler(None, 0)
    return next(steps)


def cost_of_starting(supervisor, worker, tenant):
    """The cost of enqueueing and running one item, which must be among the next two claimed."""

    def start():
        worker.enqueue((tenant, 0))
        claims = supervisor.claim(2)
        assert (tenant, 0) in inputs(claims)
        supervisor.record([Completion(claim, Succeeded("0")) for claim in claims])

    return cost_of(start)


@pytest.mark.parametrize("worker", [TakesTurns, OnePerTenant, InOrder, TwoLimits])
def test_a_quiet_tenant_reads_none_of_a_noisy_ones_backlog(supervisor, worker, analyse):
    costs = []
    for size in (SMALL, LARGE):
        worker.enqueue_many(("noisy", number) for number in range(size))
        for _ in range(2):
            supervisor.execute(supervisor.claim(2))
        costs.append(cost_of_starting(supervisor, worker, f"quiet {size}"))
        analyse()
    assert costs[1] < 3 * costs[0]


def test_work_whose_code_is_not_here_is_not_read(supervisor, monkeypatch, analyse):
    monkeypatch.setattr(foreign, "HARMLESS", 0)
    costs = []
    for size in (SMALL, LARGE):
        OnePerTenant.enqueue_many((str(number), 0) for number in range(size))
        TakesTurns.enqueue_many((str(number), 0) for number in range(size))
        with monkeypatch.context() as lacking:
            for name in ("sample.OnePerTenant", "sample.TakesTurns"):
                lacking.delitem(registry.specs, name)
            assert not (supervisor.claim(2) or supervisor.claim(2))
            while set_foreign_work_aside(supervisor.registration.claimant):
                pass
            costs.append(cost_of_starting(supervisor, ForTenant, "ours"))
        analyse()
    assert costs[1] < 3 * costs[0]


def test_a_start_does_not_count_its_rates_window(supervisor, own_registry, monkeypatch, analyse):
    monkeypatch.setattr(usage, "LARGE_WINDOW", SMALL)

    class Daily(ForTenant):
        limit = Limit("daily", rate="100000/d")

    own_registry.register(Daily, "test")
    costs = []
    for size in (SMALL, LARGE):
        Daily.enqueue_many(("a", number) for number in range(size))
        supervisor.drain()
        costs.append(cost_of_starting(supervisor, Daily, "b"))
        analyse()
    assert Admission.objects.count() > LARGE and costs[1] < 3 * costs[0]


def test_finding_a_stall_reads_none_of_the_work_behind_it(supervisor, monkeypatch, analyse):
    monkeypatch.setattr(order, "MOST_COUNTED", SMALL)
    InOrder.enqueue(("a", -1))
    supervisor.drain()
    costs = []
    for size in (SMALL, LARGE):
        InOrder.enqueue_many(("a", number) for number in range(size))
        supervisor.drain()
        costs.append(cost_of(lambda: order.stalls(database(), 10)[0]))
        analyse()
    assert costs[1] < 3 * costs[0]
