"""The figures of an import."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count
from django.utils import timezone

from fractor_django.models import DeadLetter, WorkflowRun

from .models import Superseded
from .rules import REJECTED

#: The jobs whose elements are rows.
ROW_STAGES = ("transform", "validate", "load")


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
    #: Valid rows whose id a later row holds.
    superseded: int = 0
    #: Rows whose dead letters were discarded.
    discarded: int = 0
    #: When these were the figures. A later discard changes them, but reruns no job.
    counted_at: datetime | None = None


def summarise(run: WorkflowRun) -> Report:
    """The figures as they stand now, whatever the state of the run."""
    letters = DeadLetter.objects.filter(run=run)
    by_category = dict(
        letters.values_list("error_category").annotate(Count("id")).order_by("error_category")
    )
    rejected = letters.filter(error_code=REJECTED).count()
    jobs = {job.name: job for job in run.jobs}
    superseded = Superseded.objects.filter(run_id=run.pk).count()
    # A row is marked as superseded a moment before the stage counts it.
    extracted, loaded = jobs["transform"].total, max(0, jobs["load"].succeeded - superseded)
    return Report(
        files=len(run.arguments.paths),
        extracted=extracted,
        loaded=loaded,
        rejected=rejected,
        processing_errors=sum(by_category.values()) - rejected,
        success_rate=round(100 * loaded / extracted, 2) if extracted else 0.0,
        errors_by_category=by_category,
        superseded=superseded,
        discarded=sum(jobs[name].discarded for name in ROW_STAGES),
        counted_at=timezone.now(),
    )


def forget_pruned_runs() -> None:
    """Delete the superseded rows of imports that are no longer kept."""
    Superseded.objects.exclude(run_id__in=WorkflowRun.objects.values("id")).delete()
