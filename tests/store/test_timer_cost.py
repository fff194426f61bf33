"""What a supervisor reads for schedules and debounced runs does not grow with those not due."""

from datetime import timedelta

from django.db import connection
from django.utils import timezone

from fractor_django import Cron, Schedule
from fractor_django.engine.schedules.scheduler import Scheduler
from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.runs.debounce import release_successors
from tests.sample.workers.basic import Echo
from tests.sample.workflows.debounced import ReindexFlow
from tests.store.backends.test_plan_cost import MANY, ROWS_READ


def cost_of(action):
    """The rows that PostgreSQL reads, or the steps of SQLite's machine."""
    db, steps = database(), []
    with db.transaction():
        if db.shared:
            before = db.value(ROWS_READ)
            action()
            return db.value(ROWS_READ) - before
        connection.connection.set_progress_handler(lambda: steps.append(1), 1)
        action()
        connection.connection.set_progress_handler(None, 0)
    return len(steps)


def test_a_look_reads_only_the_schedules_that_are_due(transactional_db):
    def sync_and_fire():
        Schedule.objects.filter(name="due").update(next_at=timezone.now() - timedelta(seconds=1))
        return cost_of(Scheduler().tick)

    schedule = Schedule.objects.set("due", Echo, Cron("@yearly"))
    few = sync_and_fire()
    terms = Schedule.objects.values("target", "expression", "overlap", "catch_up").get()
    Schedule.objects.bulk_create(
        Schedule(name=str(n), paused=n % 2, next_at=0 if n % 2 else schedule.next_at, **terms)
        for n in range(MANY)
    )
    assert sync_and_fire() < few + MANY // 4
    assert WorkItem.objects.count() == 2


def test_a_successor_looks_at_no_run_but_its_twin(transactional_db, stepper, topic):
    ReindexFlow(topic=topic, n=1).enqueue(unique_key="k")
    stepper.claim()
    assert ReindexFlow(topic=topic, n=2).enqueue(unique_key="k", debounce=0).behind_twin
    few = cost_of(release_successors)
    ReindexFlow.enqueue_many(ReindexFlow(topic=topic, n=n) for n in range(MANY))
    stepper.claim()
    assert cost_of(release_successors) < few + MANY // 4
