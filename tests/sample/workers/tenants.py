"""Workers whose input is a tenant and a number, and which take turns or keep an order."""

import os
import time
from operator import itemgetter

from django.conf import settings

from fractor_django import Limit, Retry, RetryLater, Worker, current_context
from tests.sample import trace


class ForTenant(Worker[tuple[str, int], int]):
    """A negative number fails for good."""

    def process(self, work):
        if work.input[1] < 0:
            raise ValueError("negative")
        return work.input[1]


class TakesTurns(ForTenant):
    fair_by = itemgetter(0)


class OnePerTenant(ForTenant):
    limit = Limit(itemgetter(0), concurrency=1)


class InOrder(ForTenant):
    limit = Limit(itemgetter(0), ordered=True)
    retry = Retry(attempts=3, delay=600)


class SharesAGateway(TakesTurns):
    limit = Limit("shared gateway", concurrency=2)


class TwoLimits(ForTenant):
    limit = [Limit("shared gateway", concurrency=2), Limit(itemgetter(0), rate="1/h")]


class Throttled(ForTenant):
    """The number 0 is told once by the gateway to come back later."""

    limit = Limit("shared gateway", concurrency=2)

    def process(self, work):
        if work.input[1] == 0 and current_context().claim.fencing_token == 1:
            raise RetryLater(after=600, hold="shared gateway")
        return work.input[1]


class Eventful(Worker[tuple[str, str, int, str], None]):
    """Takes a topic, a tenant, a number and what befalls its first attempt. Notes each attempt."""

    retry = Retry(attempts=9, delay=0.01, crashes=9)

    def fair_by(input):
        return input[1]

    def process(self, work):
        (topic, tenant, number, fault), first = work.input, current_context().attempt == 1
        with trace.span(f"{topic} gateway"), trace.span(f"{topic} {tenant}", number):
            time.sleep(0.001)
        if first and fault == "fails":
            raise ConnectionError("down")
        if first and fault == "crashes":
            os._exit(1)


class EventfulInOrder(Eventful):
    limit = [Limit(itemgetter(1), ordered=True), Limit(itemgetter(0), concurrency=3)]


class EventfulTwice(Eventful):
    limit = [Limit(itemgetter(0), concurrency=3), Limit(itemgetter(1), concurrency=1)]


class Redeployed(ForTenant):
    """A supervisor's settings stand in for a deploy that changes the limit."""

    limit = Limit("redeployed", rate=getattr(settings, "REDEPLOYED_RATE", "2/h"))
