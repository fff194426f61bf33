"""A browser's tab on `manage.py serve`, which has DEBUG=False, whitenoise and a supervisor."""

import re

import pytest
from django.conf import settings
from playwright.sync_api import expect

from fractor_django.models import SupervisorState
from tests.browser import STRICT, tab
from tests.integration.admin.pages import url
from tests.processes import until


@pytest.fixture
def site(browser, start):
    """Its address, and the admin's password."""
    server = start("serve", "--port=0", MIDDLEWARE=[STRICT, *settings.MIDDLEWARE])
    yield until(
        lambda: re.search(r"(http://[\d.:]+).*password (\S+) \(", server.output, re.S)
    ).groups()
    until(SupervisorState.objects.exists)
    assert server.stop() == 0
    assert not SupervisorState.objects.exists()


@pytest.fixture
def page(browser, site):
    with tab(browser, site[0]) as page:
        page.goto(url("overview_changelist"))
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(site[1])
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
