"""A real browser against `manage.py serve`: DEBUG=False, whitenoise, a worker and a strict CSP."""

import os
import re
import shutil

import pytest
from django.conf import settings
from django.db import connections
from playwright.sync_api import expect, sync_playwright

from fractor_django import Queue
from fractor_django.models import DeadLetter, SupervisorState, WorkItem
from tests.integration.admin.pages import url
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.basic import Echo
from tests.sample.workers.dashboard import Outage

pytestmark = [pytest.mark.slow, pytest.mark.any_database]

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def chromium():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    return path


@pytest.fixture
def site(chromium, start):
    """Its address, and the admin's password."""
    server = start(
        "serve",
        "--port=0",
        MIDDLEWARE=["tests.integration.admin.policy.strict", *settings.MIDDLEWARE],
    )
    yield until(
        lambda: re.search(r"(http://[\d.:]+).*password (\S+) \(", server.output, re.S)
    ).groups()
    until(SupervisorState.objects.exists)
    assert server.stop() == 0
    assert not SupervisorState.objects.exists()


@pytest.fixture
def page(chromium, site, monkeypatch):
    # Playwright's synchronous API keeps an event loop on this thread, with connections of its own.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, complaints = browser.new_page(base_url=site[0]), []
        page.on("pageerror", complaints.append)
        page.on(
            "console", lambda message: complaints.append((message.text, message.location["url"]))
        )
        page.goto(url("overview_changelist"))
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(site[1])
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
        browser.close()
        connections.close_all()
    assert [each for each in complaints if "favicon" not in str(each)] == []


def test_a_queue_is_paused_by_keyboard_across_a_refresh_and_resumed(page):
    page.get_by_role("button", name="Pause default").focus()
    # Its row comes before the focused one.
    Queue("a-newcomer").pause()
    expect(page.get_by_role("button", name="Resume a-newcomer")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_text("Paused “default”")).to_be_visible()
    assert Queue("default").is_paused()

    item = Echo.enqueue("held")
    page.get_by_role("button", name="Resume default").click()
    assert item.wait(30).result == "held"


def test_a_run_is_started_and_watched_to_its_end_without_a_reload(page, topic):
    page.goto(url("workflowdefinition_show", "sample.Watched"))
    page.get_by_label("topic").fill(topic)
    page.get_by_role("button", name="Start").click()
    expect(page.locator("[data-job=middle]")).to_have_class("fr-node is-running")
    page.evaluate("window.untouched = true")

    trace.open_gate(topic)
    expect(page.locator("#fr-run-state")).to_have_text("succeeded")
    expect(page.get_by_role("progressbar", name="last")).to_have_attribute("aria-valuenow", "4")
    expect(page.get_by_text("through the gate")).to_be_visible()
    expect(page.get_by_role("button", name="Live")).to_be_hidden()
    assert page.evaluate("window.untouched")


def test_an_error_group_is_found_and_replayed_in_two_clicks(page, topic):
    Outage.enqueue_many([topic] * 30)
    letters = DeadLetter.objects.filter(name="sample.Outage")
    until(lambda: letters.count() == 30)
    trace.open_gate(topic)

    page.get_by_role("link", name="ConnectionError: the bank is away").click()
    expect(page.get_by_label("Traceback")).to_contain_text("raise ConnectionError")
    page.get_by_role("button", name="Replay this group").click()
    expect(page.get_by_text("Replayed 30 dead letters.")).to_be_visible()
    until(lambda: WorkItem.objects.filter(name="sample.Outage", state="succeeded").count() == 30)


def test_a_page_of_dead_letters_is_selected_and_discarded_on_a_phone(page, topic):
    Outage.enqueue_many([topic] * 3)
    letters = DeadLetter.objects.filter(name="sample.Outage")
    until(lambda: letters.count() == 3)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(url("deadletter_changelist") + "?name=sample.Outage")
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    expect(page.get_by_role("button", name="Discard selected")).to_be_disabled()
    page.get_by_label("Select this page").check()
    page.get_by_role("checkbox").last.uncheck()
    page.get_by_role("button", name="Discard selected").click()
    page.get_by_role("button", name="Discard", exact=True).click()
    expect(page.get_by_text("Discarded 2 dead letters.")).to_be_visible()
    assert letters.count() == 1
