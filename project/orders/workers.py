"""The two ways in which an order is paid."""

from dataclasses import dataclass
from decimal import Decimal

from fractor_django import Breaker, Limit, Retry, Work, Worker, current_context

from . import gateway


@dataclass(frozen=True)
class Bill:
    """What a tenant's customer owes for an order."""

    tenant: str
    order: int
    amount: Decimal
    card: str


@dataclass(frozen=True)
class Receipt:
    """`method` is "card" or "invoice"."""

    method: str
    reference: str


class ChargeCard(Worker[Bill, Receipt]):
    """No tenant can crowd out another, and an outage holds all charges back for a while."""

    retry = Retry(attempts=3, delay=0.2)
    timeout = 10
    limit = [
        Limit(lambda bill: f"charges of {bill.tenant}", rate="5/s"),
        Limit("payment gateway", breaker=Breaker(failures=3, cooldown=30)),
    ]

    def process(self, work: Work[Bill]) -> Receipt:
        bill = work.input
        key = current_context().idempotency_key
        return Receipt("card", gateway.charge(bill.card, bill.amount, key))


class IssueInvoice(Worker[Bill, Receipt]):
    """Stands in where the card could not be charged."""

    def process(self, work: Work[Bill]) -> Receipt:
        return Receipt("invoice", f"invoice-{work.input.tenant}-{work.input.order}")
