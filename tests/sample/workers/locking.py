from django.db import transaction

from fractor_django import Worker, current_context
from tests.sample import trace


class ReportsInTransaction(Worker):
    """Reports progress inside a transaction, which it keeps open until the topic's gate opens."""

    def process(self, work):
        with transaction.atomic():
            current_context().progress(1, 2, "half")
            trace.pass_gate(work.input)
        current_context().progress(2, 2, "all")
