"""Try it with `manage.py fractor_run PlaceOrder tenant=acme order=1 amount=25 items=pen --wait`."""

from decimal import Decimal

from fractor_django import BusinessError, Context, Workflow, job

from .workers import Bill, ChargeCard, IssueInvoice

REVIEW_ABOVE = Decimal(1000)
INVOICE_AT_MOST = Decimal(5000)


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


def bill_of(ctx: Context) -> Bill:
    """The input of the payment."""
    placed: PlaceOrder = ctx.arguments
    return Bill(placed.tenant, placed.order, placed.amount, placed.card)


class PlaceOrder(Workflow):
    """Takes the payment, reviews a large order, and ships it."""

    tenant: str
    order: int
    amount: Decimal
    items: list[str]
    card: str = "valid"

    pay = job(ChargeCard, input=bill_of, fallback=IssueInvoice)

    @job(needs=pay, when=lambda ctx: ctx.arguments.amount > REVIEW_ABOVE)
    def review(self, ctx: Context) -> str:
        """Stop an order that is too large to ship unpaid."""
        if ctx.output[PlaceOrder.pay].method == "invoice" and self.amount > INVOICE_AT_MOST:
            raise BusinessError(f"{self.amount} is too much for an invoice.", code="credit")
        return "approved"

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
