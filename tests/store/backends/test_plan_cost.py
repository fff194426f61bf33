"""Recording and settling read no more rows in large tables than in small ones.

The planner's statistics are those of the small tables, as a queue's always are out of date.
"""

from contextlib import closing

import pytest
from django.db import connection

from fractor_django import Limit, Queue, Retry, Worker, Workflow, job
from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database
from tests.stepping import Stepper

MANY = 1000
# Live rows only, scanned or found by an index. Dead ones depend on what else the server is doing.
ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_fetched(oid)
                          + (relkind = 'r')::int * pg_stat_get_xact_tuples_returned(oid))
               FROM pg_class WHERE starts_with(relname, 'fractor_')"""


class Halve(Worker[int, int]):
    retry = Retry(attempts=1)

    def process(self, work):
        if work.input % 2:
            raise ValueError("odd")
        return work.input // 2


class Stages(Workflow):
    """A plan, a map, a stage of that map, a job that yields, a map of its values, and a join."""

    first = job(Halve, each=lambda ctx: [4, 8, 12])
    second = job(Halve, each=first)

    @job(needs=second)
    def evens(self, ctx):
        yield from (2, 4)

    third = job(Halve, each=evens)

    @job(needs=third)
    def join(self, ctx) -> int:
        return 0


class Serial(Workflow):
    size: int

    elements = job(Halve, each=lambda ctx: [0] * ctx.arguments.size, parallel=False)


class Limited(Workflow):
    size: int

    elements = job(
        Halve, each=lambda ctx: [0] * ctx.arguments.size, limit=Limit("a", concurrency=1)
    )


class Meter(Stepper):
    """Adds up what its records cost: rows that PostgreSQL reads, or steps of SQLite's machine."""

    cost = 0

    def record(self, completions):
        db = database()
        with db.transaction():
            if db.shared:
                self.cost -= db.value(ROWS_READ)
                super().record(completions)
                self.cost += db.value(ROWS_READ)
            else:
                connection.connection.set_progress_handler(self._count_step, 1)
                super().record(completions)
                connection.connection.set_progress_handler(None, 0)

    def _count_step(self):
        self.cost += 1


@pytest.fixture(params=["direct", "behind a pooler"])
def meter(request, transactional_db, own_registry):
    for cls in (Halve, Stages, Serial, Limited):
        own_registry.register(cls, "test")
    if request.param == "direct":
        database().dedicate()
    else:
        request.getfixturevalue("postgresql_only")
    Queue("other").pause()
    with closing(Meter()) as meter:
        yield meter
    connection.close()


def cost_of_draining(meter):
    meter.cost = 0
    meter.drain()
    return meter.cost


def add_other_work():
    """Many runs, and many items in each of the states that have an index or a long history."""
    Stages.enqueue_many([Stages()] * MANY, queue="other")
    for state in ("running", "succeeded"):
        Halve.enqueue_many([0] * MANY, queue=state)
        WorkItem.objects.filter(queue=state).update(state=state)


def test_other_work_adds_nothing_to_recording_successes_and_failures(meter, analyse):
    Halve.enqueue_many(range(20))
    small = cost_of_draining(meter)
    analyse()
    add_other_work()
    Halve.enqueue_many(range(20))
    assert cost_of_draining(meter) < 3 * small
    assert WorkItem.objects.filter(state="dead").count() == 20


def test_other_work_adds_nothing_to_settling_a_run(meter, analyse):
    Stages().enqueue()
    small = cost_of_draining(meter)
    analyse()
    add_other_work()
    run = Stages().enqueue()
    assert cost_of_draining(meter) < 3 * small
    assert run.wait(0).state == "succeeded"


@pytest.mark.parametrize("workflow", [Serial, Limited])
def test_a_maps_blocked_elements_add_nothing_to_settling_one_of_them(sqlite_only, meter, workflow):
    def cost_of_an_element(size):
        run = workflow(size=size).enqueue()
        # By then a limit has blocked all the other elements.
        while not run.jobs["elements"].succeeded > 3:
            meter.cost = 0
            meter.execute(meter.claim())
        cost = meter.cost
        run.cancel()
        return cost

    # Between indexes that look alike SQLite takes the newest, and a migration can reorder them.
    create = database().value("SELECT sql FROM sqlite_master WHERE name = 'fractor_item_of_job'")
    database().execute("DROP INDEX fractor_item_of_job")
    database().execute(create)
    small = cost_of_an_element(10)
    assert cost_of_an_element(MANY) < 3 * small


@pytest.fixture
def outgrown(postgresql_only, db):
    """A table whose statistics say that it has one row."""
    database().execute("CREATE TABLE fractor_probe (id bigint PRIMARY KEY, taken bool, pad text)")
    insert = """INSERT INTO fractor_probe SELECT n, false, repeat('x', ?)
                FROM generate_series(?::int, ?::int) AS n"""
    database().execute(insert, 1, 0, 0)
    database().execute("ANALYZE fractor_probe")
    database().execute(insert, 1, 1, 100)
    return database()


def test_in_query_runs_a_locking_query_once_and_so_keeps_its_limit(outgrown):
    take = """UPDATE fractor_probe SET taken = true WHERE id {in_query}(
                  SELECT id FROM fractor_probe WHERE NOT taken LIMIT 5 {try_lock}){end_query}"""
    assert outgrown.execute(take) == 5


def test_in_ids_looks_each_row_up_in_a_table_that_seems_small(outgrown):
    outgrown.execute("SET LOCAL enable_seqscan = off")
    before = outgrown.value(ROWS_READ)
    assert len(outgrown.rows("SELECT * FROM fractor_probe WHERE id {in_ids}", [3, 4])) == 2
    assert outgrown.value(ROWS_READ) - before == 2
