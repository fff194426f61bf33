"""Each of the manual's recipes runs on its own, and does what the page says."""

import io
import re
import sys
import types
from datetime import timedelta
from unittest.mock import Mock
from urllib.error import HTTPError

import pytest
from django.contrib.auth.models import User
from django.db import transaction
from django.http import Http404
from django.utils import timezone

from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.integration.test_manual import ROOT

pytestmark = pytest.mark.any_database

RECIPES = dict(
    re.findall(
        r"^## ([^\n]+).*?^```python\n(.*?)^```", (ROOT / "docs/recipes.md").read_text(), re.M | re.S
    )
)


@pytest.fixture
def recipe(db, monkeypatch, own_registry):
    def load(heading):
        page = types.ModuleType("recipe")
        monkeypatch.setitem(sys.modules, "recipe", page)
        exec(RECIPES[heading], vars(page))
        page.shop = shop = Mock()
        for name in ("gateway", "stock", "reports", "urlopen"):
            setattr(page, name, getattr(shop, name))
        own_registry.register_module(page, "shop")
        assert not own_registry.faults
        return page

    return load


def test_only_a_committed_user_is_welcomed(recipe, rf, mailoutbox):
    page = recipe("An e-mail after a commit")
    page.sign_up(rf.post("/", {"name": "ann", "email": "ann@example.com"}))
    with transaction.atomic():
        page.sign_up(rf.post("/", {"name": "bob", "email": "bob@example.com"}))
        transaction.set_rollback(True)
    assert mailoutbox == []
    drain()
    assert [mail.to for mail in mailoutbox] == [["ann@example.com"]]


@pytest.mark.parametrize(
    ("cents", "answer", "end"),
    [
        (500, None, "stock.ship"),
        (200_000, "yes", "stock.ship"),
        (200_000, "no", "gateway.refund"),
        (200_000, None, "gateway.refund"),
    ],
)
def test_a_paid_order_is_shipped_or_refunded_once(recipe, rf, admin_user, cents, answer, end):
    page = recipe("A webhook and an approval")
    page.mail_managers = ask = Mock(return_value=None)
    page.gateway.bill.return_value = page.gateway.refund.return_value = None
    page.stock.ship.return_value = None
    item = page.fulfil.enqueue("A1", cents)
    drain()
    event = {"id": "e1", "payment": "p1", **page.gateway.bill.call_args.kwargs}
    page.gateway.verify = lambda request: event
    assert [page.payment_webhook(rf.post("/")).status_code for _ in range(2)] == [204, 204]
    assert item.events.count() == 1
    drain()
    if answer:
        request = rf.post("/", {"answer": answer})
        request.user = admin_user
        page.approve(request, item.pk)
    drain(skip_waits=True)
    assert [name for name, _, _ in page.shop.mock_calls] == ["gateway.bill", end]
    assert (item.wait(0).success, ask.call_count) == (True, cents > 500)
    event["id"] = "late"
    assert page.payment_webhook(rf.post("/")).status_code == 204


def test_a_backfill_reaches_the_rows_at_the_edges_of_its_spans(recipe):
    page = recipe("A backfill of a large table")
    ids = [1, 999, 1000, 1001, 3000]
    User.objects.bulk_create(User(pk=pk, username=pk, email="Ann@Example.com") for pk in ids)
    run = page.LowerEmails().enqueue()
    drain()
    assert (list(run.wait(0).output["lower"]), run.output["total"]) == ([2, 2, 0, 1], 5)
    assert set(User.objects.values_list("email", flat=True)) == {"ann@example.com"}


def test_calls_past_the_rate_wait(recipe):
    page = recipe("A rate-limited API")
    page.urlopen.side_effect = lambda url: io.StringIO('{"point": [1.5, 2.5]}')
    first = page.geocode.enqueue("first")
    page.geocode.enqueue_many({"address": f"{number} High St"} for number in range(62))
    drain()
    assert (first.wait(0).result, page.urlopen.call_count) == ([1.5, 2.5], 60)
    assert WorkItem.objects.filter(state="blocked").count() == 3


def test_a_429_is_retried_when_it_asks_and_a_404_is_not(recipe):
    page = recipe("A rate-limited API")
    page.urlopen.side_effect = [
        HTTPError("", 429, "Too Many Requests", {"Retry-After": "900"}, None),
        HTTPError("", 404, "Not Found", {}, None),
    ]
    throttled, missing = page.geocode.enqueue("a"), page.geocode.enqueue("b")
    drain()
    throttled.refresh_from_db()
    assert throttled.state == "scheduled"
    assert throttled.due_at > timezone.now() + timedelta(seconds=600)
    assert DeadLetter.objects.get().pk == missing.pk


def test_a_small_tenant_does_not_wait_for_a_large_ones_backlog(recipe):
    page = recipe("Fair tenants")
    page.render_report.enqueue_many({"tenant": "large", "month": str(n)} for n in range(20))
    page.render_report.enqueue("small", "1")
    drain()
    tenants = [call.args[0] for call in page.reports.render.mock_calls]
    assert (len(tenants), "small" in tenants[:2]) == (21, True)


def test_only_the_owner_sees_the_bar_move(recipe, rf, admin_user):
    page = recipe("A progress bar in your own view")
    item = page.export.enqueue(admin_user, ["May", "June"])

    def look(user=admin_user):
        request = rf.get("/")
        request.user = user
        response = page.export_status(request, item.pk)
        return response.text, response.get("Refresh")

    seen = []
    page.reports.render.side_effect = lambda *_: seen.append(look())
    drain(raise_errors=True)
    assert [*seen, look()] == [
        ('<progress value="0" max="1"></progress> Waiting', "1"),
        ('<progress value="1" max="2"></progress> Exported May', "1"),
        ("Done.", None),
    ]
    with pytest.raises(Http404):
        look(User.objects.create_user("other"))
