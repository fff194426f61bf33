"""Stands in for a payment provider. Like a provider's sandbox, it goes by the card's name."""

import logging
from decimal import Decimal

from fractor_django import BusinessError

logger = logging.getLogger(__name__)


def charge(card: str, amount: Decimal, idempotency_key: str) -> str:
    """Return the charge's reference, which is the same for a repeated key."""
    if card == "outage":
        raise ConnectionError("The payment gateway does not answer.")
    if card == "declined":
        raise BusinessError(f"The card was declined for {amount}.", code="declined")
    return f"charge-{idempotency_key[:12]}"


def refund(reference: str, idempotency_key: str) -> None:
    """Give a charge back, or void an invoice. A repeated key does so only once."""
    logger.info("Refunded %s under the key %s.", reference, idempotency_key)
