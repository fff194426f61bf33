"""What the pretend shop's tenants ask of it: work with steps, turns, an order and a breaker."""

import logging
import random
import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from fractor_django import Breaker, EventTimeout, Limit, Priority, Retry, current_context, worker

logger = logging.getLogger(__name__)

TENANTS = ("acme", "globex", "initech")


@dataclass(frozen=True)
class Terms:
    """What a person decides for a new tenant."""

    plan: Literal["free", "team", "enterprise"]
    seats: int = 5
    note: str | None = None


def create_account(tenant: str) -> dict[str, str]:
    """The dashboard masks `api_token`, because of its name."""
    time.sleep(0.8)
    return {"account": tenant, "api_token": f"tok_{random.getrandbits(48):x}"}


def copy_catalogue() -> int:
    """Its first attempt fails. The next logs as it goes."""
    if current_context().attempt == 1:
        raise ConnectionResetError("The catalogue's server hung up.")
    for page in range(1, 7):
        time.sleep(1)
        logger.info("Copied page %d of 6.", page)
    return 600


@worker(retry=Retry(attempts=3, delay=1))
def onboard(tenant: str) -> str:
    """Set a tenant up, and wait for someone to choose its terms."""
    ctx = current_context()
    ctx.step("create the account", create_account, tenant)
    ctx.step("copy the catalogue", copy_catalogue)
    ctx.sleep(3, name="let the caches fill")
    try:
        terms = ctx.wait_for("terms", Terms, timeout=600)
    except EventTimeout:
        terms = Terms("free")
    return f"{tenant} has {terms.seats} seats on the {terms.plan} plan."


@worker(priority=Priority.LOW, fair_by=lambda call: call.tenant)
def render_report(tenant: str) -> None:
    """One tenant asks for many at once, and the others still get their turns."""
    time.sleep(random.uniform(1.5, 3))


@worker(
    retry=Retry(attempts=5, delay=2),
    limit=[
        Limit("crm", concurrency=2, breaker=Breaker(failures=3, cooldown=45)),
        Limit(lambda call: f"crm calls of {call.tenant}", rate="30/m"),
    ],
)
def sync_contacts(tenant: str) -> None:
    """The CRM is down for the first 20 seconds of each minute."""
    time.sleep(0.2)
    if time.time() % 60 < 20:
        raise ConnectionError("The CRM does not answer.")


@worker(limit=Limit(lambda call: f"account {call.tenant}", ordered=True))
def post_entry(tenant: str, amount: Decimal) -> None:
    """An entry of nothing is refused, and holds back the later ones of its account."""
    time.sleep(0.1)
    if not amount:
        raise ValueError("An entry needs an amount.")
