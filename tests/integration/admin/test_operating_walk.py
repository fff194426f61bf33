"""An operator's walk through steps, waits, schedules and limits, on a phone and by keyboard."""

import pytest
from playwright.sync_api import expect

from fractor_django import Cron
from fractor_django.models import LimitState, Schedule
from tests.integration.admin.pages import url
from tests.integration.admin.test_browser import CUT_OFF, drain, press, press_twice, shows
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.batched import pieces
from tests.sample.workers.operated import Asks, CallsOut, Narrates, Plea, Verdict
from tests.sample.workers.tenants import InOrder, TakesTurns
from tests.sample.workflows.batched import Keyed
from tests.sample.workflows.undone import Sale

pytestmark = pytest.mark.slow


def test_an_operator_answers_schedules_resets_and_follows_a_log(page, start_worker, topic):
    item, undone = Asks.enqueue(Plea("x" * 90)), Sale(topic=topic, broken=("ship",)).enqueue()
    batched = Keyed(pieces=pieces(topic, 12, returns=[3])).enqueue()
    InOrder.enqueue_many([("y" * 90, -1), ("y" * 90, 1)])
    CallsOut.enqueue_many([Plea(topic)] * 2)
    drain()
    TakesTurns.enqueue(("z" * 90, 1), queue="unserved")
    schedule = Schedule.objects.set("n" * 90, InOrder, Cron("@yearly", input=("a", 1)))
    for route in (
        *([f"{name}_changelist"] for name in ("waitingitem", "schedule", "limitkey")),
        *([f"{name}_change", item.pk] for name in ("waitingitem", "workitem")),
        ["workitem_change", batched.items.filter(kind="batch").first().pk],
        ["workflowrun_change", undone.pk],
        ["schedule_change", schedule.pk],
    ):
        page.goto(url(*route))
        for width in (1280, 1100, 320):
            page.set_viewport_size({"width": width, "height": 600})
            assert page.evaluate(CUT_OFF) == [], (route, width)

    page.get_by_role("link", name="Waiting", exact=True).press("Enter")
    page.get_by_role("link", name=f"Answer {item}").press("Enter")
    page.get_by_label("ok", exact=True).select_option("Yes")
    page.get_by_role("button", name="Send").press("Enter")
    expect(page.get_by_label("by", exact=True)).to_be_focused()
    page.keyboard.type("ann")
    press_twice(page, "Send")
    shows(page, "Sent “verdict”", "Nothing waits for an event.")
    assert item.wait(0).result == [Verdict(True, "ann")] and item.events.count() == 1

    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("button", name="Pause n").press("Enter")
    expect(page.get_by_role("button", name="Resume n")).to_be_focused()

    page.get_by_role("link", name="Limits and tenants").click()
    press(page, "Reset the breaker of api", exact=False)
    shows(page, "Closed the breaker")
    assert not LimitState.objects.filter(open_until__gt=0).exists()

    start_worker("--queues=default", "--processes=1")
    narrating = Narrates.enqueue(topic)
    until(lambda: len(narrating.logs) == 60)
    page.goto(url("workitem_change", narrating.pk))
    trace.open_gate(topic)
    shows(page, "The last line.")
    log = page.locator("#logs pre")
    assert log.evaluate(
        "it => it.scrollTop > 0 && it.scrollHeight - it.scrollTop - it.clientHeight < 4"
    )
