"""Stands in for a warehouse's service. It has everything but unicorns."""

import logging

from fractor_django import BusinessError

logger = logging.getLogger(__name__)


def reserve(items: list[str], idempotency_key: str) -> str:
    """Return the reservation's reference, which is the same for a repeated key."""
    if "unicorn" in items:
        raise BusinessError("Unicorns are out of stock.", code="out_of_stock")
    return f"reservation-{idempotency_key[:12]}"


def release(reservation: str) -> None:
    """Put the items back. Releasing them twice does no harm."""
    logger.info("Released %s.", reservation)


def recall(parcels: list[str]) -> None:
    """Have the carrier return these parcels. Recalling them twice does no harm."""
    logger.info("Recalled %d parcel(s).", len(parcels))
