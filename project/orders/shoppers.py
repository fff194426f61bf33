"""Pretend customers who place orders, and a pretend clerk who approves the large ones."""

import random
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from fractor_django import AlreadyFinished
from fractor_django.models import WorkItem

from .workflows import Approval, PlaceOrder

#: Long enough for a visitor of the dashboard to answer first.
CLERK_TAKES = timedelta(seconds=30)


def place_order(number: int) -> None:
    """One order in three is large."""
    amount = random.choice([25, 180, 2400])
    items = random.sample(["pen", "ink", "paper", "desk"], 2)
    tenant = random.choice(["acme", "globex"])
    PlaceOrder(tenant=tenant, order=number, amount=Decimal(amount), items=items).enqueue()


def answer_approvals(after: timedelta = CLERK_TAKES, refusing: float = 0.3) -> None:
    """Answer the reviews that have waited so long. A refused order is refunded."""
    reviews = WorkItem.objects.filter(name="orders.PlaceOrder.review").waiting_for_event()
    for review in reviews.filter(created_at__lte=timezone.now() - after):
        with suppress(AlreadyFinished):
            review.run.send("approval", Approval(ok=random.random() >= refusing, by="the clerk"))
