"""One Chromium and one web server for all the tests of a module, which imports these fixtures."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.conf import settings
from django.db import connections
from django.test import modify_settings
from playwright.sync_api import expect, sync_playwright
from pytest_django.live_server_helper import LiveServer

STRICT = "tests.integration.admin.policy.strict"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    names = ["chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright's synchronous API keeps an event loop on this thread.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()
        connections.close_all()


@pytest.fixture(scope="module")
def site(django_db_setup):
    """The address of a server in this process, which sends a strict Content-Security-Policy."""
    with modify_settings(MIDDLEWARE={"prepend": STRICT}):
        server = LiveServer("127.0.0.1")
        yield server.url
        server.stop()


@pytest.fixture
def page(browser, site, transactional_db, admin_client):
    """A tab that is signed in as a superuser."""
    session = admin_client.cookies[settings.SESSION_COOKIE_NAME]
    with tab(browser, site) as page:
        page.context.add_cookies([{"name": session.key, "value": session.value, "url": site}])
        yield page


@contextmanager
def tab(browser, address):
    """A page with cookies of its own. Nothing may reach its console."""
    context, complaints = browser.new_context(base_url=address), []
    page = context.new_page()
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append((message.text, message.location["url"])))
    yield page
    context.close()
    assert [each for each in complaints if "favicon" not in str(each)] == []


def in_a_thread(function):
    """Wrap a function that runs jobs, whose event loop must not meet Playwright's."""

    def call(*arguments, **options):
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(function, *arguments, **options)
            pool.submit(connections.close_all)
        return result.result()

    return call
