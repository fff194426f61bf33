from decimal import Decimal

import pytest

from fractor_django import AlreadyFinished
from fractor_django.testing import drain
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows.programs import Answer, onboarding


def test_a_program_goes_through_its_step_sleep_event_and_child(db, topic):
    item = onboarding.enqueue(topic)
    drain(raise_errors=True)
    assert item.waiting_for.startswith("sleep until ")
    drain(skip_waits=True, raise_errors=True)
    assert item.waiting_for == "event 'approval'"
    assert item.send("approval", Answer(True, Decimal("2.50")))
    drain(raise_errors=True)
    item.refresh_from_db()
    assert (item.result, item.waiting_for, item.failed_attempts) == ("2.50 1", None, 0)
    assert [(step.kind, step.name, step.state) for step in item.steps] == [
        ("step", "open", "succeeded"),
        ("sleep", "sleep", "succeeded"),
        ("event", "approval", "succeeded"),
        ("child", "welcome", "succeeded"),
    ]
    assert Entry.objects.count() == 1
    with pytest.raises(AlreadyFinished, match="has succeeded"):
        item.send("approval", Answer(True))


def test_skipping_waits_lets_an_event_time_out(db, topic):
    item = onboarding.enqueue(topic, timeout=3600)
    drain(skip_waits=True, raise_errors=True)
    assert item.wait(0).result == "closed"


def test_a_burst_waits_for_no_sleep_and_no_event(burst, start_worker, topic):
    item = onboarding.enqueue(topic, timeout=3600)
    burst("--processes", 1)
    assert item.run_now()
    burst("--processes", 1)
    assert item.waiting_for == "event 'approval'"
    start_worker("--processes", 1)
    item.send("approval", {"ok": True})
    assert item.wait(30).result == "0 1"
    assert trace.notes(topic) == ["prepare 0 1", "0 1"]
