"""A large input is kept beside its row on SQLite, and reads as any other does."""

import pytest
from django.urls import reverse

from fractor_django import Retry, Worker
from fractor_django.models import DeadLetter, Page, WorkItem
from fractor_django.store import prune
from fractor_django.store.backends.connect import database
from fractor_django.store.reads import unfinished
from fractor_django.store.states.large_inputs import LARGE_CHARACTERS
from fractor_django.testing import drain
from tests.sample.workers.basic import Echo

A, B = "a" * LARGE_CHARACTERS, "é\0\n" * LARGE_CHARACTERS


class Lengths(Worker[str, int]):
    batch = 10

    def process(self, work):
        return len(work.input)


class Refuses(Worker[str, str]):
    retry = Retry(attempts=1)

    def process(self, work):
        if work.input == A:
            raise ValueError("refused")
        return work.input


@pytest.fixture(autouse=True)
def _registered(db, own_registry):
    for cls in (Lengths, Refuses):
        own_registry.register(cls, "test")


def test_each_way_in_gives_each_item_its_own_input():
    assert Echo.enqueue(A).input == A
    Echo.enqueue_many(["small", B, None, A])
    assert [Echo.enqueue(text, unique_key="k").input for text in (B, A)] == [B, B]
    inputs = [A, "small", B, None, A, B]
    stored = unfinished.inputs(database(), ["sample.Echo"], migrated=True)
    assert [len(text) > LARGE_CHARACTERS for _, text, _, _ in stored] == [1, 0, 1, 0, 1, 1]
    drain()
    items = WorkItem.objects.order_by("id")
    assert [(each.input, each.result) for each in items] == list(zip(inputs, inputs, strict=True))
    assert items.defer("input_json").first().input == A


def test_a_batch_reads_them():
    Lengths.enqueue_many([A, "abc", B])
    drain()
    assert [each.result for each in WorkItem.objects.order_by("id")] == [len(A), 3, len(B)]


def test_a_replay_keeps_it_and_a_correction_replaces_it(stepper):
    item = Refuses.enqueue(A)
    stepper.drain()
    DeadLetter.objects.get().replay()
    stepper.drain()
    DeadLetter.objects.get().replay(input=B)
    stepper.drain()
    assert item.wait(0).result == item.input == B


def test_its_row_is_small_and_pruning_leaves_nothing(sqlite_only):
    Echo.enqueue(A)
    assert list(WorkItem.objects.values_list("input_json", flat=True)) == [""]
    drain()
    assert sum(prune.prune(-60)) == 1
    assert not Page.objects.exists()


def test_the_dashboard_finds_and_shows_it(admin_client):
    item = Echo.enqueue({"note": "needle", "filler": A, "password": "hunter22"})
    page = admin_client.get(reverse("admin:fractor_django_workitem_changelist"), {"q": "needle"})
    link = reverse("admin:fractor_django_workitem_change", args=[item.pk])
    assert link in page.text and "(a large value)" in page.text
    text = admin_client.get(link).text
    assert "needle" in text and "hunter22" not in text


def test_a_debounce_replaces_it_with_a_large_input_or_a_small_one():
    for text in (A, B, "small", A):
        assert Echo.enqueue(text, unique_key="k", debounce=60).input == text
    drain(skip_waits=True)
    assert WorkItem.objects.get().result == A
