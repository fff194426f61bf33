"""Jobs that set what Django and Python keep in context variables."""

import decimal
from contextvars import ContextVar

from django.db import transaction
from django.utils import timezone, translation

from fractor_django import Worker, Workflow, job
from tests.sample import trace

tenant = ContextVar("tenant", default=None)
client = ContextVar("client", default=None)


class Visit(Worker):
    """Says what it found, and then changes it."""

    def __init__(self):
        client.set("made once")

    def process(self, work):
        found = [translation.get_language(), timezone.get_current_timezone_name(), tenant.get()]
        precision, decimal.getcontext().prec = decimal.getcontext().prec, 6
        translation.activate("de")
        timezone.activate("Asia/Tokyo")
        tenant.set("acme")
        return [*found, client.get(), precision]


class NoteOnCommit(Worker):
    atomic = True

    def process(self, work):
        topic, number = work.input
        tenant.set(number)
        transaction.on_commit(lambda: trace.note(topic, [number, tenant.get()]))


class Tenanted(Workflow):
    topic: str

    @job
    def fail(self, ctx) -> None:
        tenant.set("acme")
        raise KeyError

    def around_job(self, ctx):
        try:
            yield
        finally:
            trace.note(self.topic, tenant.get())

    def on_error(self, ctx, result):
        trace.note(self.topic, tenant.get())
