from fractor_django import Limit, Priority, Queue
from fractor_django.models import Arrival, LimitState, Line, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.limits import usage
from fractor_django.store.states.holding import READY_AT_FIRST
from fractor_django.testing import drain
from tests.sample.workers.tenants import ForTenant, OnePerTenant, Throttled, TwoLimits

from .conftest import inputs


def count(state):
    return WorkItem.objects.filter(state=state).count()


def test_a_backlog_is_stored_as_held_and_runs_in_order(one_by_one):
    for number in range(20):
        OnePerTenant.enqueue(("a", number))
    OnePerTenant.enqueue_many(("a", number) for number in range(20, 50))
    assert count("ready") == READY_AT_FIRST
    assert [number for _, number in inputs(one_by_one())] == list(range(50))
    assert not (Line.objects.exists() or Arrival.objects.exists())


def test_a_line_that_its_other_limit_stops_leaves_the_shared_one_to_others(stepper):
    Throttled.enqueue_many([("x", 1), ("x", 2)])
    gateway_full = stepper.claim()
    TwoLimits.enqueue_many(("a", number) for number in range(2000))
    TwoLimits.enqueue(("b", 0))
    assert not stepper.claim() and not count("ready")
    stepper.execute(gateway_full)
    assert sorted(inputs(stepper.claim())) == [("a", 0), ("b", 0)]
    stepper.execute(stepper.held)
    stepper.claim()
    assert [line.key for line in Line.objects.all()] == ["a"] and not count("ready")


def test_items_that_fall_due_together_are_set_aside_in_bulk(stepper):
    OnePerTenant.enqueue_many((("a", number) for number in range(1500)), delay=600)
    WorkItem.objects.update(due_at=0)
    ForTenant.enqueue(("x", 0))
    for _ in range(5):
        stepper.claim(1)
    assert inputs(stepper.held) == [("a", 0), ("x", 0)]


def test_a_roomy_limit_readies_no_more_than_its_room(stepper, own_registry):
    class Roomy(ForTenant):
        limit = Limit("roomy", concurrency=30)

    own_registry.register(Roomy, "test")
    Roomy.enqueue_many(("a", number) for number in range(500))
    for _ in range(25):
        stepper.execute(stepper.claim(1))
    assert count("ready") == 30


def test_urgent_work_gets_a_limits_room_first(stepper):
    OnePerTenant.enqueue_many([("a", 0), ("a", 1)])
    stepper.claim()
    OnePerTenant.enqueue(("a", 2), priority=Priority.HIGH)
    stepper.claim()
    stepper.execute(stepper.held)
    assert inputs(stepper.claim()) == [("a", 2)]


def test_held_work_goes_on_when_its_queue_is_resumed(stepper):
    OnePerTenant.enqueue_many([("a", 0), ("a", 1)])
    stepper.claim()
    Queue().pause()
    stepper.execute(stepper.held)
    Queue().resume()
    assert inputs(stepper.claim()) == [("a", 1)]


def test_retry_later_can_hold_all_work_of_a_key(db):
    Throttled.enqueue_many(("a", number) for number in range(3))
    TwoLimits.enqueue(("b", 1))
    ForTenant.enqueue(("x", 1))
    drain()
    assert (count("scheduled"), count("blocked"), count("succeeded")) == (1, 3, 1)
    assert 590 < LimitState.objects.get(pk="shared gateway").wake_at - database().now() <= 600
    drain(skip_waits=True)
    assert count("succeeded") == 5


def test_a_large_window_is_kept_exactly_without_being_counted(stepper, own_registry, monkeypatch):
    monkeypatch.setattr(usage, "LARGE_WINDOW", 5)

    class Daily(ForTenant):
        limit = Limit("daily", rate="12/d")

    own_registry.register(Daily, "test")
    Daily.enqueue_many(("a", number) for number in range(30))
    while claims := stepper.claim(3):
        stepper.execute(claims)
    assert count("succeeded") == 12
    db, before = database(), LimitState.objects.get()
    db.execute("UPDATE fractor_limit SET counted_at = counted_at - 20, wake_at = 0")
    db.execute(
        """UPDATE fractor_admission SET counts_until = {now} - 10
           WHERE id IN (SELECT id FROM fractor_admission ORDER BY id LIMIT 4)"""
    )
    stepper.drain()
    assert count("succeeded") == 16
    assert LimitState.objects.get().recounted_at == before.recounted_at


def test_quickly_freed_places_wait_to_go_with_the_rest(postgresql_only, stepper, own_registry):
    class Wide(ForTenant):
        limit = Limit("wide", concurrency=40)

    own_registry.register(Wide, "test")
    Wide.enqueue_many(("a", number) for number in range(200))
    while len(stepper.held) < 40:
        stepper.claim()
    stepper.execute(stepper.held[:10])
    assert count("ready") == 0
    stepper.execute(stepper.held)
    assert count("ready") == 40
