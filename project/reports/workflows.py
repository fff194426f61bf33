"""Try it with `manage.py fractor_run RegionalReport regions=europe,asia --wait`."""

from collections import Counter
from dataclasses import field
from decimal import Decimal
from itertools import product

from fractor_django import Context, Retry, Workflow, job

from . import ledger


def cells_with_data(ctx: Context) -> list[tuple[str, str]]:
    """The matrix of regions and data types, without the cells that the survey found empty."""
    rows = dict(ctx.output["survey"].items())
    cells = product(rows, ctx.arguments.data_types)
    return [(region, data_type) for region, data_type in cells if data_type in rows[region]]


def is_large(ctx: Context) -> bool:
    """Whether there are enough rows to be worth more than one slot."""
    rows = sum(sum(counts.values()) for counts in ctx.output["survey"])
    return bool(rows > ctx.arguments.parallel_above)


class RegionalReport(Workflow):
    """Totals each data type in each region."""

    regions: list[str] = field(default_factory=lambda: list(ledger.FILES))
    data_types: list[str] = field(default_factory=lambda: ["sales", "refunds", "shipping"])
    parallel_above: int = 10

    @job(each=lambda ctx: ctx.arguments.regions)
    def survey(self, ctx: Context[str]) -> dict[str, int]:
        """How many rows of each data type a region has."""
        return dict(Counter(data_type for data_type, _ in ledger.entries(ctx.each_value)))

    @job(
        needs=survey,
        each=cells_with_data,
        parallel=is_large,
        concurrency=4,
        timeout=30,
        retry=Retry(attempts=3, delay=1),
    )
    def total(self, ctx: Context[tuple[str, str]]) -> Decimal:
        """The sum of one cell."""
        region, wanted = ctx.each_value
        amounts = (amount for data_type, amount in ledger.entries(region) if data_type == wanted)
        return sum(amounts, Decimal())

    @job(needs=total)
    def report(self, ctx: Context) -> dict[str, dict[str, Decimal]]:
        """The totals by region, then by data type."""
        table: dict[str, dict[str, Decimal]] = {}
        for (region, data_type), amount in ctx.output[RegionalReport.total].items():
            table.setdefault(region, {})[data_type] = amount
        return table
