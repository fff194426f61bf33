"""The customer import: extract, transform, validate, load and report."""

from datetime import date

from fractor_django import Context, Tolerate, Workflow, WorkResult, job
from fractor_django.models import WorkflowRun

from .dates import DateOrder
from .records import CustomerData, Row
from .report import Report, forget_pruned_runs, summarise
from .rules import REJECTED, RejectedRow, check
from .tidying import tidy
from .workers import ROWS_PER_BATCH, Extract, Load


class ImportCustomers(Workflow):
    """Imports CSV files. A bad row is set aside. A bad file fails the run, but the others load."""

    paths: list[str]
    #: The latest sign-up date that is accepted. Default: the day on which a row is validated.
    as_of: date | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None

    class Meta:
        queue = "imports"

    extract = job(Extract, each=lambda ctx: ctx.arguments.paths, tolerate=Tolerate(count=0))

    @job(each=extract, batch=ROWS_PER_BATCH)
    def transform(self, ctx: Context[Row]) -> Row:
        return tidy(ctx.each_value, self.date_order)

    @job(each=transform, batch=ROWS_PER_BATCH, tolerate=True)
    def validate(self, ctx: Context[Row]) -> CustomerData | WorkResult[CustomerData]:
        # A correction is replayed into this stage, so it has not been through `transform`.
        row = tidy(ctx.each_value, self.date_order) if ctx.corrected else ctx.each_value
        try:
            return check(row, self.as_of or date.today(), self.date_order)
        except RejectedRow as error:
            context = {"file": row.place.file, "line": row.place.line, "reasons": error.reasons}
            return WorkResult(error=error, error_code=REJECTED, error_context=context)

    load = job(Load, each=validate, concurrency=4)

    @job(needs=load, refresh=True)
    def report(self, ctx: Context) -> Report:
        forget_pruned_runs()
        return summarise(WorkflowRun.objects.get(pk=ctx.run_id or 0))
