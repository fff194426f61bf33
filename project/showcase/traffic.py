"""Places pretend orders for as long as the demo is served."""

import random
import threading
from datetime import timedelta
from decimal import Decimal
from itertools import count

from django.conf import settings
from django.db import connections
from django.utils import timezone

from fractor_django import Cron, Queue
from fractor_django.models import DeadLetter, Schedule
from project.agent.workers import find_culprit
from project.customers.models import Customer
from project.customers.workflows import ImportCustomers
from project.orders import shoppers
from project.orders.workflows import PlaceOrder

from . import tenants
from .imports import imports
from .workers import ChargeCard, Order, SendReceipt
from .workflows import CloseTheDay

# With the queue paused or the supervisor gone, a demo left open must not fill the disk.
MOST_WAITING = 500


def trade(stopping: threading.Event) -> None:
    """Import the sample files, set the schedules, and then bring some work every second."""
    import_samples()
    set_schedules()
    closing = CloseTheDay().enqueue(unique_key="today")
    # This one is too large for the invoice that stands in for its card, so it is undone.
    PlaceOrder(
        tenant="acme", order=1000, amount=Decimal(9000), items=["desk"], card="declined"
    ).enqueue()
    numbers = count(1001)
    for second in count():
        orders = [_order(next(numbers)) for _ in range(random.randint(0, 4) if second else 60)]
        for worker, queue in ((ChargeCard, "payments"), (SendReceipt, "mail")):
            if Queue(queue).size(MOST_WAITING) < MOST_WAITING:
                worker.enqueue_many(orders, queue=queue)
        if second % 5 == 0 and Queue("default").size(MOST_WAITING) < MOST_WAITING:
            shoppers.place_order(next(numbers))
            shoppers.answer_approvals()
            find_culprit.enqueue(f"Report {second}", good=1, bad=random.randint(2, 500))
        serve_tenants(second)
        if second == 30:
            # The day's summary has been written without these, so this makes its run stale.
            closing.replay()
        if stopping.wait(1):
            break
    connections.close_all()


def set_schedules() -> None:
    """Close the day every minute, and have each tenant's report made in its own morning."""
    Schedule.objects.set("close the day", CloseTheDay, Cron("* * * * *", overlap="skip"))
    zones = ("America/New_York", "Europe/Berlin", "Asia/Tokyo")
    for tenant, zone in zip(tenants.TENANTS, zones, strict=True):
        cron = Cron("0 8 * * mon-fri", tz=zone, input={"tenant": tenant})
        Schedule.objects.set(f"morning report of {tenant}", tenants.render_report, cron)


def serve_tenants(second: int) -> None:
    """Bring one second's work. Each minute has a burst of reports, and every other a bad entry."""
    if any(Queue(name).size(MOST_WAITING) >= MOST_WAITING for name in ("reports", "crm", "ledger")):
        return
    tenant = random.choice(tenants.TENANTS)
    tenants.render_report.using(queue="reports").enqueue(tenant)
    amount = Decimal(0 if second % 120 == 2 else random.randint(1, 900))
    tenants.post_entry.using(queue="ledger").enqueue(tenant, amount)
    if second % 2 == 0:
        tenants.sync_contacts.using(queue="crm").enqueue(tenant)
    if second % 60 == 0:
        tenants.onboard.enqueue(f"newcomer {second // 60 + 1}")
    if second % 60 == 20:
        tenants.render_report.using(queue="reports").enqueue_many([{"tenant": "acme"}] * 24)
    # A pretend bookkeeper gives a bad entry up, once a visitor has had time to see it.
    a_minute_ago = timezone.now() - timedelta(minutes=1)
    DeadLetter.objects.filter(name="showcase.post_entry", finished_at__lt=a_minute_ago).discard()


def import_samples() -> None:
    """Start an import of the samples, but only on a new site, where it can overwrite nothing."""
    if not (Customer.objects.exists() or imports().exists()):
        samples = sorted((settings.BASE_DIR / "project/customers/samples").glob("*.csv"))
        ImportCustomers(paths=[str(path) for path in samples]).enqueue()


def _order(number: int) -> Order:
    amount = Decimal(random.randint(500, 49_000)) / 100
    return Order(number, f"buyer{number}@example.com", amount, f"tok_{random.getrandbits(48):x}")
