from contextlib import suppress

from django.db import IntegrityError, connection, transaction

from fractor_django import Retry, Worker, current_context
from tests.sample.models import Entry
from tests.sample.workers.basic import Echo


class CountEntries(Worker):
    async def process(self, work):
        return [await Entry.objects.acount(), current_context().cancelled]


class BadQuery(Worker):
    retry = Retry(attempts=1)

    def process(self, work):
        with connection.cursor() as cursor:
            cursor.execute("SELECT * FROM no_such_table")


class CatchesABadWrite(Worker):
    def process(self, work):
        entry = Entry.objects.create(account="first", number=1)
        with suppress(IntegrityError):
            Entry.objects.create(pk=entry.pk, account="twin", number=2)


class EchoOnCommit(Worker):
    def process(self, work):
        transaction.on_commit(lambda: Echo.enqueue(work.input))


class WriteThenFail(Worker):
    def process(self, work):
        Entry.objects.create(account=work.input, number=1)
        raise ValueError("after the write")


class Perpetual(Worker):
    def process(self, work):
        Perpetual.enqueue(delay=60)
