"""Try it with `manage.py fractor_run PlaceOrder tenant=acme order=1 amount=25 items=pen --wait`.

An amount above 1000 waits for `run.send("approval", Approval(ok=True, by="me"))`.
"""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from fractor_django import BusinessError, Context, EventTimeout, Workflow, job

from . import gateway, warehouse
from .workers import Bill, ChargeCard, IssueInvoice, Receipt

REVIEW_ABOVE = Decimal(1000)
INVOICE_AT_MOST = Decimal(5000)
REVIEW_WITHIN = timedelta(days=3)


@dataclass(frozen=True)
class Approval:
    """A clerk's answer on a large order."""

    ok: bool
    by: str


class ShipOrder(Workflow):
    """Packs a parcel for each item."""

    order: int
    items: list[str]

    @job(each=lambda ctx: ctx.arguments.items)
    def pack(self, ctx: Context[str]) -> str:
        """A parcel's label."""
        return f"{self.order}/{ctx.each_index + 1} {ctx.each_value}"

    @job(needs=pack)
    def dispatch(self, ctx: Context) -> list[str]:
        """The labels of all the parcels."""
        return list(ctx.output[ShipOrder.pack])

    @dispatch.undo
    def recall(self, ctx: Context, result: list[str]) -> None:
        """Fetch the parcels back, as a cancel may come while they leave."""
        warehouse.recall(result)


def bill_of(ctx: Context) -> Bill:
    """The input of the payment."""
    placed: PlaceOrder = ctx.arguments
    return Bill(placed.tenant, placed.order, placed.amount, placed.card)


class PlaceOrder(Workflow):
    """Reserves the items, takes the payment, has a large order approved, and ships it.

    An order that fails or is cancelled is recalled and refunded, and frees its items.
    """

    tenant: str
    order: int
    amount: Decimal
    items: list[str]
    card: str = "valid"

    class Meta:
        dead_letter_max_size = 100

    @job
    def reserve(self, ctx: Context) -> str:
        """The reservation's reference."""
        return warehouse.reserve(self.items, ctx.idempotency_key)

    @reserve.undo
    def release(self, ctx: Context, result: str) -> None:
        """Free the items."""
        warehouse.release(result)

    pay = job(ChargeCard, needs=reserve, input=bill_of, fallback=IssueInvoice)

    @pay.undo
    def refund(self, ctx: Context, result: Receipt) -> None:
        """Give the money back. It keeps to the charge's retry, rate and breaker."""
        gateway.refund(result.reference, ctx.idempotency_key)

    @job(needs=pay, when=lambda ctx: ctx.arguments.amount > REVIEW_ABOVE)
    def review(self, ctx: Context) -> str:
        """Wait for a clerk's approval, which holds no slot. Return who gave it."""
        if ctx.output[PlaceOrder.pay].method == "invoice" and self.amount > INVOICE_AT_MOST:
            raise BusinessError(f"{self.amount} is too much for an invoice.", code="credit")
        try:
            answer = ctx.wait_for("approval", Approval, timeout=REVIEW_WITHIN)
        except EventTimeout:
            raise BusinessError("Nobody has reviewed it in time.", code="unreviewed") from None
        if not answer.ok:
            raise BusinessError(f"It was refused by {answer.by}.", code="refused")
        return answer.by

    ship = job(
        ShipOrder,
        needs=[pay, review],
        input=lambda ctx: ShipOrder(order=ctx.arguments.order, items=ctx.arguments.items),
    )

    @job(needs=ship)
    def confirm(self, ctx: Context) -> str:
        """The message for the customer."""
        receipt, parcels = ctx.output[PlaceOrder.pay], ctx.output["ship"]["dispatch"]
        return f"Order {self.order}: paid by {receipt.method}, {len(parcels)} parcel(s) sent."
