"""The examples of the manual's page on steps run as it says."""

import sys
import types
from decimal import Decimal
from unittest.mock import Mock

import pytest

from fractor_django import BusinessError
from fractor_django.testing import drain
from tests.integration.test_manual import python_blocks

pytestmark = pytest.mark.any_database


@pytest.fixture
def page(db, monkeypatch, own_registry):
    page = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", page)
    page.shop = shop = Mock()
    page.gateway, page.stock, page.mail = shop.gateway, shop.stock, shop.mail
    shop.gateway.charge.return_value, shop.stock.reserve.return_value = "ch_1", "res_1"
    shop.mail.send.return_value = shop.gateway.credit.return_value = None
    exec("\n".join(python_blocks("docs/steps.md")), vars(page))
    own_registry.register_module(page, "page")
    assert not own_registry.faults
    return page


def done(page):
    drain(skip_waits=True)
    return [name.partition(".")[2] for name, _, _ in page.shop.mock_calls]


def test_the_card_is_charged_once_while_the_mail_is_retried(page):
    page.mail.send.side_effect = [ConnectionError, ConnectionError, None]
    item = page.renew.enqueue("bob", Decimal(5))
    assert (done(page), item.wait(0).result) == (["charge", "send", "send", "send"], "ch_1")


def test_a_declined_card_is_tried_again_after_a_reminder(page):
    page.gateway.charge.side_effect = [BusinessError("Declined."), "ch_2"]
    item = page.collect.enqueue("bob", Decimal(5))
    assert (done(page), item.wait(0).result) == (["charge", "send", "charge"], "ch_2")
    page.mail.send.assert_called_with("bob", "Declined.")


def test_only_an_approved_credit_is_given(page):
    approved, forgotten = (page.goodwill.enqueue("bob", Decimal(5)) for _ in range(2))
    drain()
    assert page.unanswered() == [("event 'approval'", page.Approval)] * 2
    page.approve(approved, "ann", "r1")
    assert done(page) == ["credit"]
    assert (approved.wait(0).result, forgotten.wait(0).result) == (True, False)


def test_each_customer_has_a_child_run(page):
    item = page.announce.enqueue(["ann", "bob"])
    assert (done(page), item.wait(0).result) == (["send", "send"], ["ann", "bob"])


@pytest.mark.parametrize("answer", [True, False, "none", "cancel"])
def test_a_large_order_is_shipped_or_else_refunded(page, answer):
    run = page.PlaceOrder(customer="bob", amount=Decimal(2000)).enqueue()
    drain()
    if answer == "cancel":
        run.cancel()
    elif answer != "none":
        run.send("approval", page.Approval(ok=answer, by="ann"))
    end = ["ship"] if answer is True else ["refund_if_charged", "release"]
    assert done(page) == ["reserve", "charge", "send", *end]


def test_a_cancel_after_a_lost_reply_refunds_the_charge(page):
    page.gateway.charge.side_effect = ConnectionError
    run = page.PlaceOrder(customer="bob", amount=Decimal(5)).enqueue()
    drain()
    run.cancel()
    assert done(page) == ["reserve", "charge", "refund_if_charged", "release"]
    refunded = page.gateway.refund_if_charged.call_args.kwargs["charge_key"]
    assert refunded == page.gateway.charge.call_args.kwargs["key"]


def test_a_cancel_during_the_shipment_recalls_it(page):
    run = page.PlaceOrder(customer="bob", amount=Decimal(5)).enqueue()
    page.stock.ship.side_effect = lambda *_, **__: run.cancel()
    assert done(page)[2:] == ["ship", "recall", "refund_if_charged", "release"]
