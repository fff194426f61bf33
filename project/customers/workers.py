"""The two ends of the import: files in, customers out."""

from collections.abc import Iterator

from fractor_django import Work, Worker, current_context

from .loading import upsert
from .reading import read_rows
from .records import CustomerData, Row


class Extract(Worker[str, Iterator[Row]]):
    """Yields a file's rows. None of them goes on unless the whole file can be read."""

    def process(self, work: Work[str]) -> Iterator[Row]:
        ctx = current_context()
        options = ctx.arguments
        yield from read_rows(work.input, ctx.each_index, options.encoding, options.date_order)


class Load(Worker[CustomerData, int]):
    """Creates or updates a customer, and returns its id."""

    atomic = True

    def process(self, work: Work[CustomerData]) -> int:
        upsert([work.input], current_context().run_id or 0)
        return work.input.id
