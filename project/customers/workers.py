"""The two ends of the import: files in, customers out."""

from collections.abc import Iterator

from fractor_django import Work, Worker, current_context

from .loading import upsert
from .reading import read_rows
from .records import CustomerData, Row

# Each batch costs a few commits, and holds SQLite's lock while it is loaded.
ROWS_PER_BATCH = 4000


class Extract(Worker[str, Iterator[Row]]):
    """Yields a file's rows. None of them goes on unless the whole file can be read."""

    def process(self, work: Work[str]) -> Iterator[Row]:
        ctx = current_context()
        options = ctx.arguments
        yield from read_rows(work.input, ctx.each_index, options.encoding, options.date_order)


class Load(Worker[CustomerData, int]):
    """Creates or updates customers, and returns their ids."""

    atomic = True
    batch = ROWS_PER_BATCH

    def process_batch(self, works: list[Work[CustomerData]]) -> list[int]:
        customers = [work.input for work in works]
        upsert(customers, current_context().run_id or 0)
        return [customer.id for customer in customers]
