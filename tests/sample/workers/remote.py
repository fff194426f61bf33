"""Jobs for supervisors whose links to the database are cut."""

from django.db import connection

from fractor_django import Retry, current_context, worker
from tests.sample import trace
from tests.sample.models import Entry

PATIENT = Retry(attempts=20, delay=0.05, backoff="constant", crashes=20)


def _book(account: str, number: int) -> None:
    Entry.objects.create(account=account, number=number)


@worker(atomic=True, retry=PATIENT)
def book_at_once(account: str, number: int = 0) -> None:
    _book(account, number)


@worker(retry=PATIENT)
def book_in_steps(account: str, number: int = 0) -> None:
    for step in range(2):
        current_context().step("book", _book, f"{account} {step}", number, atomic=True)


@worker(atomic=True, retry=PATIENT)
def book_under_lock(account: str, in_query: bool) -> None:
    """Holds a lock while it waits: at a gate, or on its first attempt in a query with no end."""
    _book(account, 0)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [account])
        trace.note(account)
        if in_query and len(trace.notes(account)) == 1:
            cursor.execute("SELECT pg_sleep(3600)")
    trace.pass_gate(account)
