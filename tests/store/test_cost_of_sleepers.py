"""Neither a burst's question for more work nor pruning reads the items that sleep or wait."""

from datetime import timedelta

import pytest
from django.utils import timezone

from fractor_django.models import WorkItem
from fractor_django.store import prune
from fractor_django.store.backends.connect import database
from fractor_django.store.supervisors import has_work
from tests.sample.workflows.programs import follow
from tests.store.test_waiting_cost import CROWD, metered


def add_sleepers(stepper, size):
    for line in (["sleep", "a"], ["wait", "vote"], ["timeout", "a"]):
        follow.enqueue_many([{"account": "a", "lines": [line]}] * size)
    stepper.drain()


@pytest.fixture(autouse=True)
def plans_of_a_large_table(db):
    if database().shared:
        # A scan that cannot be avoided then looks so dear that it would be compiled.
        for setting in ("enable_seqscan", "enable_bitmapscan", "jit"):
            database().execute(f"SET LOCAL {setting} = off")


@pytest.mark.parametrize("queues", [None, ["default"]])
def test_asking_for_work_reads_no_sleeper(stepper, queues):
    costs, claimant = [], stepper.registration.claimant
    for size in (2, CROWD // 2):
        add_sleepers(stepper, size)
        with metered(costs):
            assert not has_work(database(), claimant, queues)
    assert costs[1] < costs[0] + 20
    one = WorkItem.objects.filter(pk=WorkItem.objects.filter(snoozed_for="sleep").first().pk)
    for reason in (None, "retry_later", "database", "batch", "deploy", "migration"):
        one.update(snoozed_for=reason)
        assert has_work(database(), claimant, queues) == (reason not in ("deploy", "migration"))
        assert not has_work(database(), claimant, ["other"])


def test_pruning_reads_sleepers_again_only_once_one_could_be_old_enough(stepper, monkeypatch):
    monkeypatch.setattr(prune, "PAGE", 3)
    add_sleepers(stepper, 4)
    done = follow.enqueue("a", [])
    stepper.drain()
    long_ago, resting = timezone.now() - timedelta(days=2), []
    WorkItem.objects.update(created_at=long_ago)
    WorkItem.objects.filter(pk=done.pk).update(finished_at=long_ago)
    assert list(prune.prune(3600, resting)) == [0, 0, 0, 0, 1]
    assert WorkItem.objects.first().cancel()
    assert list(prune.prune(3600, resting)) == []
    # As if the time to keep it had passed.
    assert sum(prune.prune(-60, resting)) == 1
