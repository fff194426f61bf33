"""The figures of an import."""

from dataclasses import dataclass

from django.db.models import Count

from fractor_django.models import DeadLetter, WorkflowRun

from .rules import REJECTED


@dataclass(frozen=True)
class Report:
    """`processing_errors` counts unreadable files, and rows that failed through no rule."""

    files: int
    extracted: int
    loaded: int
    rejected: int
    processing_errors: int
    #: The percentage of the extracted rows that were loaded.
    success_rate: float
    errors_by_category: dict[str, int]


def summarise(run: WorkflowRun) -> Report:
    """The figures as they stand now, whatever the state of the run."""
    letters = DeadLetter.objects.filter(run=run)
    by_category = dict(
        letters.values_list("error_category").annotate(Count("id")).order_by("error_category")
    )
    rejected = letters.filter(error_code=REJECTED).count()
    extracted, loaded = run.jobs["transform"].total, run.jobs["load"].succeeded
    return Report(
        files=len(run.arguments.paths),
        extracted=extracted,
        loaded=loaded,
        rejected=rejected,
        processing_errors=sum(by_category.values()) - rejected,
        success_rate=round(100 * loaded / extracted, 2) if extracted else 0.0,
        errors_by_category=by_category,
    )
