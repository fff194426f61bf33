"""What reading a map costs does not grow with the map, or with the number of runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from fractor_django import Workflow, job
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from fractor_django.store.reads import sequences
from tests.store.backends.test_plan_cost import ROWS_READ


class Wide(Workflow):
    size: int

    @job(each=lambda ctx: range(ctx.arguments.size))
    def mapped(self, ctx) -> int:
        return ctx.each_value

    @job(each=lambda ctx: range(ctx.arguments.size))
    def yielded(self, ctx):
        yield ctx.each_value


class Child(Workflow):
    @job
    def only(self, ctx) -> int:
        return 1


class Fed(Workflow):
    children = job(Child, each=lambda ctx: [Child()])

    @job(each=children)
    def stage(self, ctx) -> int:
        return 1


@pytest.fixture
def finished(transactional_db, stepper, own_registry):
    for cls in (Wide, Child, Fed):
        own_registry.register(cls, "test")

    def finished(workflow):
        run = workflow.enqueue()
        stepper.drain()
        return run.wait(0)

    return finished


def cost_of(read):
    """Rows that PostgreSQL reads, or steps of SQLite's machine."""
    db, steps = database(), []
    with db.transaction():
        if db.shared:
            before = db.value(ROWS_READ)
            read()
            return int(db.value(ROWS_READ) - before)
        connection.connection.set_progress_handler(lambda: steps.append(1), 1)
        read()
        connection.connection.set_progress_handler(None, 0)
    return len(steps)


@pytest.mark.parametrize("name", ["mapped", "yielded"])
def test_a_late_index_costs_no_more_than_an_early_one(finished, name):
    run = finished(Wide(size=400))
    assert [run.output[name][at] for at in (399, 0, 63, 64, 65, -16)] == [399, 0, 63, 64, 65, 384]
    early, late = (cost_of(lambda at=at: run.output[name][at]) for at in (70, 326))
    assert late <= early * 1.1
    assert early < cost_of(lambda: list(run.output[name])) / 3


def test_what_is_remembered_of_a_map_ends_with_its_rerun(finished, stepper):
    run = finished(Wide(size=70))
    assert run.output["yielded"][69] == 69
    run.rerun_from("yielded")
    stepper.drain()
    assert run.wait(0).output["yielded"][69] == 69


@pytest.mark.parametrize(
    "read", [list, lambda v: v[:], lambda v: [b for _, b in v.items()], lambda v: [*reversed(v)]]
)
def test_an_event_loop_starts_a_thread_for_many_values_at_once(finished, monkeypatch, read):
    values, threads = finished(Wide(size=100)).output["mapped"], []
    monkeypatch.setattr(sequences, "READ_AHEAD_SECONDS", 60)
    monkeypatch.setattr(
        sequences, "ThreadPoolExecutor", lambda n: threads.append(n) or ThreadPoolExecutor(n)
    )

    async def on_loop():
        return read(values)

    assert sorted(asyncio.run(on_loop())) == list(range(100))
    assert len(threads) <= 4


def test_a_stage_over_child_runs_leaves_no_statement_behind_for_each_run(finished):
    sizes = []
    for _ in range(3):
        assert finished(Fed()).state == "succeeded"
        sizes.append(Database._translate.cache_info().currsize)
    assert sizes[1] == sizes[2]
