"""Places pretend orders for as long as the demo is served."""

import random
import threading
from decimal import Decimal
from itertools import count

from django.conf import settings
from django.db import connections

from fractor_django import Queue
from project.agent.workers import find_culprit
from project.customers.models import Customer
from project.customers.workflows import ImportCustomers
from project.orders import shoppers

from .imports import imports
from .workers import ChargeCard, Order, SendReceipt
from .workflows import CloseTheDay

# With the queue paused or the supervisor gone, a demo left open must not fill the disk.
MOST_WAITING = 500


def trade(stopping: threading.Event) -> None:
    """Import the sample files, then order every second and close the day every minute."""
    import_samples()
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
        if second % 60 == 0:
            CloseTheDay().enqueue(unique_key="today")
        if stopping.wait(1):
            break
    connections.close_all()


def import_samples() -> None:
    """Start an import of the samples, but only on a new site, where it can overwrite nothing."""
    if not (Customer.objects.exists() or imports().exists()):
        samples = sorted((settings.BASE_DIR / "project/customers/samples").glob("*.csv"))
        ImportCustomers(paths=[str(path) for path in samples]).enqueue()


def _order(number: int) -> Order:
    amount = Decimal(random.randint(500, 49_000)) / 100
    return Order(number, f"buyer{number}@example.com", amount, f"tok_{random.getrandbits(48):x}")
