"""Finds the imports, and words what became of their files and rows, with no server's path."""

from pathlib import Path
from typing import Any, NamedTuple

from fractor_django.models import DeadLetter, WorkflowRun
from fractor_django.registry import registry
from project.customers.models import Superseded
from project.customers.report import ROW_STAGES
from project.customers.workflows import ImportCustomers


class Entry(NamedTuple):
    """A row that was not loaded: where it is in its file, why, and its dead letter if any."""

    place: str
    reasons: list[str]
    letter_id: int | None = None


def imports() -> Any:
    """The runs of the import, newest first."""
    return WorkflowRun.objects.filter(name=registry.name_of(ImportCustomers)).order_by("-id")


def file_names(run: WorkflowRun) -> list[str]:
    return [Path(path).name for path in run.arguments.paths]


def other_failures(run: WorkflowRun) -> list[str]:
    """Why each file could not be read, or the report not be made. Discarded letters count too."""
    jobs = [job.name for job in run.jobs if job.name not in ROW_STAGES]
    messages = []
    for result in (result for job in jobs for result in run.failures[job]):
        path = str(result.work and result.work.input)
        messages.append(str(result.error).replace(path, Path(path).name))
    return messages


def set_aside(run: WorkflowRun) -> Any:
    """The dead letters of a run's rows."""
    return _of_rows(DeadLetter.objects.all(), run)


def discarded(run: WorkflowRun) -> Any:
    """The letters of a run's rows that were discarded."""
    return _of_rows(DeadLetter.any_state.filter(state="cancelled", error_code="discarded"), run)


def superseded(run: WorkflowRun) -> Any:
    return Superseded.objects.filter(run_id=run.pk).order_by("file_number", "line")


def entry(row: DeadLetter | Superseded, names: list[str]) -> Entry:
    """A row of one of the three lists above. `names` are those of its run's files."""
    if isinstance(row, Superseded):
        # A correction in the dashboard can give a row any place.
        name = dict(enumerate(names)).get(row.file_number, "A file")
        reason = f"a later row or import holds the id {row.customer_id}"
        return Entry(f"{name}, line {row.line}", [reason])
    reasons = row.error_context.get("reasons") or [row.error_message]
    return Entry(str(row.input.place), reasons, row.pk)


def _of_rows(letters: Any, run: WorkflowRun) -> Any:
    stages = [job.pk for job in run.jobs if job.name in ROW_STAGES]
    rows = letters.filter(job__in=stages).select_related("last_failure")
    return rows.order_by("job_id", "position")
