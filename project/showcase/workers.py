"""A pretend shop's workers. They only wait, and now and then fail as real ones do."""

import random
import time
from dataclasses import dataclass
from decimal import Decimal

from fractor_django import BusinessError, Retry, Work, Worker

# Importing these here registers them.
from .tenants import onboard, post_entry, render_report, sync_contacts  # noqa: F401

CARD_LIMIT = Decimal(480)


@dataclass(frozen=True)
class Order:
    """The dashboard masks `card_token`, because of its name."""

    number: int
    email: str
    amount: Decimal
    card_token: str


class ChargeCard(Worker[Order, str]):
    """An order past the card's limit stays dead until its amount is corrected."""

    def process(self, work: Work[Order]) -> str:
        time.sleep(random.uniform(0.02, 0.12))
        if work.input.amount > CARD_LIMIT:
            raise BusinessError(
                f"The card was declined: {work.input.amount} is over its limit of {CARD_LIMIT}.",
                code="card_declined",
                context={"order": work.input.number},
            )
        return f"charge-{work.input.number}"


class SendReceipt(Worker[Order, None]):
    """Its mail server is unreliable, so a replay is likely to succeed."""

    retry = Retry(attempts=2, delay=3)

    def process(self, work: Work[Order]) -> None:
        time.sleep(random.uniform(0.01, 0.05))
        if random.random() < 0.12:
            raise ConnectionRefusedError("The mail server refused the connection.")
