"""The examples in `project/`."""

from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

import pytest

from fractor_django.models import LimitState, WorkflowRun
from project.agent import model
from project.agent.workers import find_culprit
from project.orders import shoppers
from project.orders.workflows import Approval, PlaceOrder
from project.reports.workflows import RegionalReport
from tests.processes import until

pytestmark = pytest.mark.usefixtures("raced_db")


def order(tenant, amount=25, **changes):
    return PlaceOrder(tenant=tenant, order=7, amount=Decimal(amount), items=["a", "b"], **changes)


def test_the_report_totals_the_cells_that_have_data():
    run = RegionalReport(data_types=["sales", "refunds"]).enqueue().wait(30)
    assert run.output["report"] == {
        "americas": {"sales": Decimal("364.75"), "refunds": Decimal("25.50")},
        "asia": {"sales": Decimal("210.40")},
        "europe": {"sales": Decimal("242.60"), "refunds": Decimal("15.25")},
    }
    assert not run.jobs["total"].serial


def test_a_small_report_runs_in_order():
    run = RegionalReport(regions=["europe"]).enqueue().wait(30)
    cells = run.items.filter(name__endswith=".total", kind="work").order_by("position")
    assert len(cells) == 3
    assert all(before.finished_at <= after.due_at for before, after in pairwise(cells))


def test_an_order_is_paid_and_shipped_and_only_a_large_one_is_reviewed(topic):
    small, large = order(topic).enqueue(), order(topic, 2000).enqueue()
    assert small.wait(30).output["confirm"] == "Order 7: paid by card, 2 parcel(s) sent."
    assert small.output["ship"]["dispatch"] == ["7/1 a", "7/2 b"]
    until(large.items.waiting_for_event().exists)
    assert not large.children.exists()
    large.send("approval", Approval(ok=True, by="Ada"))
    assert (small.output["review"], large.wait(30).output["review"]) == (None, "Ada")


def undo_logs(run):
    undos = run.items.filter(kind="undo").order_by("id")
    return [entry.message for item in undos for entry in item.logs]


@pytest.mark.parametrize("end", ["failed", "cancelled"])
def test_a_large_order_that_is_refused_or_cancelled_is_refunded_and_released(topic, end):
    run = order(topic, 2000).enqueue()
    until(run.items.waiting_for_event().exists)
    run.cancel() if end == "cancelled" else shoppers.answer_approvals(timedelta(0), refusing=1)
    assert run.wait(30).state == end and not run.children.exists()
    assert [job.state for job in run.jobs[:2]] == ["undone", "undone"]
    refund, release = undo_logs(run)
    assert run.output["pay"].reference in refund and run.output["reserve"] in release


def test_the_agent_takes_as_many_steps_as_it_needs():
    near, far = (find_culprit.enqueue("slow", good=1, bad=bad) for bad in (2, 129))
    assert near.wait(30).result == "Release 2 brought it in." and near.steps.count() == 1
    blamed = int(far.wait(30).result.split()[1])
    assert far.steps.count() == 2 * 7 + 1
    bug = model.Bug("slow", 1, 129)
    assert [model.try_release(bug, n).has_bug for n in (blamed - 1, blamed)] == [False, True]


def test_a_large_unpaid_order_is_stopped_before_it_ships(topic):
    run = order(topic, 9000, card="declined").enqueue().wait(30)
    assert (run.failures["review"][0].error_code, run.children.count()) == ("credit", 0)
    assert "invoice-" in undo_logs(run)[0]


def test_a_tenants_charges_keep_to_their_rate(topic):
    PlaceOrder.enqueue_many((order(topic) for _ in range(6)), queue=topic)
    runs = [run.wait(30) for run in WorkflowRun.objects.filter(queue=topic, parent=None)]
    starts = sorted(run.items.get(name__endswith=".pay").started_at for run in runs)
    assert (starts[5] - starts[0]).total_seconds() > 0.9


def test_an_outage_falls_back_to_an_invoice_and_holds_later_charges(topic):
    run = order(topic, card="outage").enqueue().wait(30)
    assert run.output["pay"].method == "invoice"
    held = order(topic).enqueue()
    until(held.items.filter(held_by="payment gateway").exists)
    held.cancel()
    LimitState.objects.filter(key="payment gateway").delete()
