"""The guard on a transition, and the stored reason for being blocked."""

import pytest

from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.runs import hooks
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.states.transitions import Move, lock_items, move, move_where
from fractor_django.workflow.states import ItemState, Transition
from tests.sample.workers.basic import Echo, OneAtATime
from tests.sample.workflows.endings import Inner, Outer
from tests.sample.workflows.faulty import Capped


def reasons():
    return set(WorkItem.objects.exclude(blocked_for=None).values_list("state", "blocked_for"))


def settle(run):
    with database().transaction(), Settlement(database(), [run.pk]):
        pass


@pytest.fixture
def serial_map(stepper, topic):
    """A run whose first element is ready, with four more that wait for their turn."""
    run = Capped(topic=topic).enqueue()
    stepper.execute(stepper.claim())
    return run, run.items.filter(kind="work").order_by("position")


def test_a_locked_item_in_another_state_is_refused(db):
    item = Echo.enqueue()

    def discard(db):
        [row] = lock_items(db, "id = ?", item.pk)
        move(Settlement(db), Transition.DISCARD, [Move(row, ItemState.CANCELLED)])

    with pytest.raises(RuntimeError, match="DISCARD"):
        transact(discard)
    assert WorkItem.objects.get().state == "ready"


def test_a_condition_moves_only_the_items_in_a_source_state(db):
    Echo.enqueue(delay=600)
    Echo.enqueue(delay=600).cancel()
    assert transact(lambda db: move_where(db, Transition.FALL_DUE, "true")) == 1
    assert sorted(WorkItem.objects.values_list("state", flat=True)) == ["cancelled", "ready"]


def test_a_limit_is_the_reason_until_it_has_room(stepper, topic):
    OneAtATime.enqueue_many([[topic, 0]] * 2)
    claims = stepper.claim()
    assert reasons() == {("blocked", "limit")}
    stepper.execute(claims)
    assert reasons() == set()


def test_a_turn_is_the_reason_until_the_item_is_cancelled(serial_map):
    assert reasons() == {("blocked", "turn")}
    serial_map[0].cancel()
    assert reasons() == set()


@pytest.mark.parametrize(("workflow", "reason"), [(Outer, "child_run"), (Inner, "attempts")])
def test_a_child_run_and_a_cancelled_runs_attempts_are_reasons(stepper, topic, workflow, reason):
    run = workflow(topic=topic).enqueue()
    while stepper.claim():
        stepper.execute(
            [c for c in stepper.held if (c.name, c.kind) != ("sample.Inner.work", "work")]
        )
    if workflow is Inner:
        run.cancel()
    assert reasons() == {("blocked", reason)}
    stepper.drain()
    assert reasons() == set()


def test_a_further_reason_keeps_its_place_and_is_unblocked_by_no_other(stepper, serial_map):
    run, elements = serial_map
    waiting = [elements[0].pk, Echo.enqueue().pk]
    WorkItem.objects.filter(pk__in=waiting).update(state="blocked", blocked_for="event")
    settle(run)
    transact(hooks.release_hooks)
    assert stepper.claim() == []


@pytest.mark.parametrize("left", [None, "limit"])
def test_an_element_that_0_1_0_blocked_gets_its_turn_whatever_reason_it_left(serial_map, left):
    run, elements = serial_map
    elements.update(state="blocked", blocked_for=left)
    settle(run)
    assert [item.state for item in elements] == ["ready", *["blocked"] * 4]
