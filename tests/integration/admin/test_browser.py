"""An operator's walks through the dashboard, in a real browser."""

import json
import re
import signal
from contextlib import closing

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from fractor_django import Queue, testing
from fractor_django.insights import errors
from fractor_django.insights.masking import MASK
from fractor_django.models import DeadLetter, SupervisorState, WorkflowRun, WorkItem
from tests.browser import in_a_thread
from tests.integration.admin import pages
from tests.integration.admin.pages import age, url
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.basic import Echo, Gated, Raise
from tests.sample.workers.dashboard import Card, Charge, Outage, Reject, Trickle
from tests.sample.workflows.dashboard import Blanks, LongNames, Payment, Watching, Wide
from tests.stepping import Stepper

pytestmark = pytest.mark.slow

drain, dead_letters = in_a_thread(testing.drain), in_a_thread(pages.dead_letters)
OVERVIEW = "overview_changelist"
# The controls that are partly outside the window or outside a box that scrolls, and the overflow.
CUT_OFF = """() => [...document.querySelectorAll(".fr :is(button, td a, th a)")].filter(each => {
    const box = each.getBoundingClientRect(), frame = each.closest(".fr-scroll:not([tabindex])");
    if (each.closest(".fr-scroll[tabindex], .fr-clip")) return false;
    return box.right > Math.min(innerWidth, frame?.getBoundingClientRect().right ?? 1e9) + 1;
}).map(each => each.textContent).concat(
    document.documentElement.scrollWidth > innerWidth ? ["the page"] : [])"""


@in_a_thread
def take_one_step():
    with closing(Stepper()) as stepper:
        stepper.execute(stepper.claim())


def press(page, name, exact=True):
    page.get_by_role("button", name=name, exact=exact).click()


def shows(page, *texts):
    for text in texts:
        expect(page.locator("#main")).to_contain_text(text)


def press_twice(page, name):
    """A double click whose first request has reached the server, and whose answer is lost."""
    sent = []

    def hold(route):
        if route.request.method != "POST" or sent:
            return route.fallback()
        sent.append(route.fetch(max_redirects=0).status)
        # This leaves the browser on its page, as it is while an answer is on its way.
        return route.fulfill(status=204)

    page.route("**", hold)
    button = page.get_by_role("button", name=name, exact=True)
    with page.expect_response(lambda response: response.status == 204):
        button.click(no_wait_after=True)
    # What was started or replayed ends, so that a second act would run it again.
    drain()
    with page.expect_event("load"):
        button.click()
    page.unroute("**")
    assert sent == [302]


def test_the_overview_follows_a_supervisor_that_freezes_and_dies(page, start_worker, client):
    def health():
        return client.get("/fractor/health/").status_code

    page.goto(url(OVERVIEW))
    banner, queue = page.locator("#fr-health"), page.locator("#queue-default")
    expect(banner).to_contain_text("No supervisor is running")
    supervisor = start_worker("--processes", 1)
    Trickle.enqueue_many(range(200))
    expect(queue).to_contain_text(re.compile(r"limited.*in line at the limit “trickle”.*195", re.S))
    expect(banner).to_contain_text("Healthy")

    pause = page.get_by_role("button", name="Pause default")
    pause.hover()
    place = pause.bounding_box()
    # Its row comes before the one under the pointer.
    Queue("a-newcomer").pause()
    supervisor.process.send_signal(signal.SIGSTOP)
    expect(banner).to_contain_text("The queue “default” has work and no live supervisor.")
    shows(page, "a-newcomer", "out of contact")
    assert health() == 503 and pause.bounding_box()["y"] == pytest.approx(place["y"], abs=1)
    supervisor.process.send_signal(signal.SIGCONT)
    until(lambda: health() == 200)

    SupervisorState.objects.update(lease=3600)
    supervisor.kill()
    assert health() == 503
    page.reload()
    shows(page, "No supervisor is running", "gone", "has work and no supervisor")
    assert "default" in page.request.get("/fractor/health/").text()
    page.context.clear_cookies()
    assert "default" not in page.request.get("/fractor/health/").text()
    assert page.request.get("/fractor/metrics/").status == 403


def test_a_run_is_watched_without_a_reload_and_a_cancelled_child_is_killed(
    page, start_worker, topic
):
    start_worker("--processes", 1)
    page.goto(url("workflowdefinition_show", "sample.Watched"))
    page.get_by_label("topic").fill(topic)
    press(page, "Start")
    expect(page.locator("[data-job=middle]")).to_have_class("fr-node is-running")
    page.evaluate("window.untouched = true")
    trace.open_gate(topic)
    expect(page.locator("#fr-run-state")).to_have_text("succeeded")
    expect(page.get_by_role("progressbar", name="last")).to_have_attribute("aria-valuenow", "4")
    expect(page.get_by_role("button", name="Live")).to_be_hidden()
    assert page.evaluate("window.untouched")

    run = Watching(topic=f"{topic}-shut").enqueue()
    until(lambda: trace.notes(f"{topic}-shut"))
    page.goto(url("workflowrun_change", run.pk))
    press(page, "Cancel…")
    press(page, "Cancel the run")
    shows(page, f"Cancelled {run}. 1 attempt is still running, asked to stop.")
    expect(page.locator("#stopping")).to_contain_text("sample.Watched.middle")
    press(page, "Kill")
    shows(page, "1 attempt is being killed.")
    until(lambda: not WorkItem.objects.filter(state="running").exists())

    item = Gated.enqueue(f"{topic}-alone")
    until(lambda: trace.notes(f"{topic}-alone"))
    item.cancel()
    page.goto(url("workitem_change", item.pk))
    shows(page, "still running, asked to stop")
    press(page, "Kill")
    assert item.wait(30).error_code == "cancelled"


def test_a_payment_retries_dies_and_is_rerun_once_however_it_is_clicked(page, topic):
    page.goto(url("workflowdefinition_show", "sample.Payment"))
    page.get_by_label("topic").fill(topic)
    press_twice(page, "Start")
    run = WorkflowRun.objects.get()
    shows(page, f"Started {run}.")
    charge = page.locator("#job-charge")
    expect(charge).to_contain_text(re.compile("retrying.*the bank is away.*It retries in", re.S))

    drain(skip_waits=True)
    page.reload()
    press(page, "Rerun from ship")
    shows(page, "“ship” cannot run: it needs “charge”")
    trace.open_gate(topic)
    press_twice(page, "Replay dead letters")
    shows(page, "Replayed 1 dead letter.")
    age(600)
    press(page, "Rerun from charge")
    shows(page, "with all their effects: charge, ship.")
    press_twice(page, "Rerun")
    drain()
    assert len(trace.notes(topic)) == 2
    page.reload()
    expect(page.locator("#fr-run-state")).to_have_text("succeeded")
    assert not re.search(r"\d min \d+ s", page.locator("#fr-live").inner_text())


def test_clearing_replaying_and_cancelling_do_what_their_questions_showed(page, topic):
    dead_letters(Outage, *[topic] * 3)
    page.goto(url("deadletter_changelist") + "?name=Outage")
    press(page, "Replay all…")
    shows(page, "Replay 3 dead letters?", "Name “Outage”")
    dead_letters(Outage, topic)
    press(page, "Replay")
    shows(page, "Replayed 3 dead letters.")

    Echo.enqueue_many(range(29))
    page.goto(url(OVERVIEW))
    press(page, "Clear default")
    shows(page, "Clear “default” of 32 work items?")
    Echo.enqueue_many(range(25))
    press(page, "Clear the queue")
    shows(page, "cancelled 32 work items")
    assert Queue().size() == 25

    trace.open_gate(topic)
    page.get_by_role("link", name="ConnectionError: the bank is away").click()
    expect(page.get_by_label("Traceback")).to_contain_text("raise ConnectionError")
    press(page, "Replay this group")
    shows(page, "Replayed 1 dead letter.")

    run = Payment(topic=topic).enqueue()
    page.goto(url("workitem_change", run.items.get().pk))
    press(page, "Cancel…")
    shows(page, f"{run} will end as cancelled", "will not finish: charge, ship.")
    press(page, "Cancel the work item")
    shows(page, "Its run is now cancelled.")


def test_a_letter_is_found_and_corrected_and_its_secret_is_never_shown(page):
    [letter] = dead_letters(Charge, Card("Émile", "hunter-a", -3456))
    Wide(size=1100).enqueue(queue="wide")
    take_one_step()
    page.goto(url("workitem_changelist") + "?q=1099")
    page.get_by_role("link", name="Search them too").click()
    expect(page.locator("#elements code")).to_have_text("1099")
    Queue("wide").pause()

    page.goto(url("deadletter_changelist"))
    for text, count in (("hunter", 0), ("émile", 1), ('"amount": -3456', 1), ("BusinessError", 1)):
        page.get_by_label("Search").fill(text)
        with page.expect_navigation():
            press(page, "Filter")
        expect(page.locator(f"#item-{letter.pk}")).to_have_count(count)
    page.get_by_role("link", name="BusinessError: negative").click()
    box = page.get_by_label("Input")
    for amount in (500, 5):
        box.fill(json.dumps(json.loads(box.input_value()) | {"amount": amount}))
        press(page, "Replay")
        shows(page, "Corrected and replayed" if amount == 5 else f"token='{MASK}'")
        assert "hunter" not in page.content()
    drain()
    page.reload()
    shows(page, f"charged 5 to {MASK}", '"author": "Émile"')
    assert "hunter" not in page.content()


def test_the_start_form_takes_none_and_empty_and_names_what_is_missing(page):
    page.goto(url("workflowdefinition_show", "sample.Blanks"))
    expect(page.locator(".fr-required")).to_have_count(1)
    page.get_by_label("flag").select_option(label="None")
    page.locator("[name=argument-tags-blank]").select_option(label="Empty: []")
    page.get_by_label("note").fill(" ")
    press(page, "Start")
    shows(page, "This field is required.")
    expect(page.get_by_label("title")).to_be_focused()
    page.keyboard.type("t")
    page.keyboard.press("Enter")
    shows(page, "Started sample.Blanks")
    assert WorkflowRun.objects.get().arguments == Blanks(title="t", flag=None, tags=[], note=" ")


def test_the_errors_page_has_distinct_rows_and_right_figures(page, monkeypatch):
    monkeypatch.setattr(errors, "DEAD_SAMPLE", 10)
    dead_letters(Raise, *["value"] * 13)
    dead_letters(Raise, *["business"] * 6)
    dead_letters(Reject, *(f"rule-{number}" for number in range(3)))
    Wide(size=2).enqueue()
    drain()
    page.goto(url("errorgroup_changelist"))
    rows = page.locator("tr[id^=group-] th").all_inner_texts()
    assert len(set(rows)) == len(rows) == 5
    shows(page, "22 of 25")
    expect(page.locator("tr", has_text="bad value").get_by_role("link").last).to_have_text("13")
    page.goto(url("errorgroup_changelist") + "?cursor=20")
    shows(page, "past the last page. The period has 5 groups.")


def test_a_session_that_has_ended_leads_to_signing_in_and_back(page, admin_user):
    page.goto(here := url(OVERVIEW) + "?period=7d")
    Session.objects.all().delete()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    press(page, "Pause default")
    shows(page, "You were signed out, so nothing was done.")
    page.get_by_label("Username").fill(admin_user.username)
    page.get_by_label("Password").fill("password")
    press(page, "Log in")
    expect(page).to_have_url(here)
    assert not Queue.paused()


def test_every_control_fits_a_phone_and_the_keyboard_keeps_its_place(page):
    name = "a_queue_with_a_very_long_name_" * 3
    run = LongNames().enqueue(queue=name)
    dead_letters(Raise, "value", "value", "bug")
    letter, waiting = DeadLetter.objects.get(run=run), Echo.enqueue(name, queue=name, delay=600)
    sections = ("overview", "errorgroup", "deadletter", "workflowdefinition", "workflowrun")
    for address in (
        *(url(f"{section}_changelist") for section in (*sections, "workitem")),
        url("errorgroup_change", letter.failure.fingerprint),
        url("workitem_change", waiting.pk),
        url("deadletter_change", letter.pk),
        url("workflowdefinition_show", "sample.Shipment"),
        url("workflowrun_change", run.pk),
    ):
        page.goto(address)
        for width in (1280, 1100, 800, 390, 320):
            page.set_viewport_size({"width": width, "height": 600})
            assert page.evaluate(CUT_OFF) == [], (address, width)
    assert len(set(page.locator(".fr-node-name").all_text_contents())) == 2

    page.goto(url(OVERVIEW))
    page.get_by_role("button", name="Pause default").focus()
    Queue("a-newcomer").pause()
    shows(page, "a-newcomer")
    page.keyboard.press("Enter")
    resume = page.get_by_role("button", name="Resume default")
    expect(resume).to_be_focused()
    for each in (resume, page.get_by_text("Paused “default”")):
        expect(each).to_be_in_viewport()

    page.goto(url("deadletter_changelist") + "?name=sample.Raise")
    expect(page.get_by_role("button", name="Discard selected")).to_be_disabled()
    page.get_by_label("Select this page").check()
    page.get_by_role("checkbox").last.uncheck()
    press(page, "Discard selected…")
    expect(page.get_by_role("link", name="Go back")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    shows(page, "Discarded 2 dead letters.")
