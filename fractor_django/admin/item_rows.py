"""The rows of work items, as every list and the rows of a run's jobs show them."""

from dataclasses import replace
from typing import Any

from django.db.models import QuerySet

from fractor_django.insights import waits
from fractor_django.insights.masking import Secrets, first_elements, secrets_of_items, start_of
from fractor_django.workflow.states import Kind

from .failures import mask_message

_LISTED = (
    *waits.COLUMNS,
    *("batch_size", "job", "each_index", "created_at", "duration", "finished_at", "tolerated"),
    *("error_category", "error_severity", "progress_json", "last_failure__item"),
    *("last_failure__error_class", "last_failure__error_message", "last_failure__error_code"),
    "last_failure__context_json",
)


def listed_items(items: QuerySet[Any]) -> list[Any]:
    """Load these items without large values. Each gets masked previews, `wait` and `secrets`."""
    light = items.select_related("last_failure").only(*_LISTED)
    rows = list(light.annotate(input_start=start_of("input_json"), output=start_of("result_json")))
    secrets, found = secrets_of_items([row.pk for row in rows], briefly=True), waits.waits_of(rows)
    for row in rows:
        row.secrets = known = secrets[row.pk]
        if row.kind == Kind.BATCH:
            first = [known.shown(each, None) or "" for each in first_elements(row.input_start)[:3]]
            row.input_preview = ", ".join([*first, "…"] if row.batch_size > len(first) else first)
            row.output = None
        else:
            row.input_preview, row.output = map(known.preview, (row.input_start, row.output))
        row.report = row.progress and masked_progress(row.progress, known)
        row.wait = masked_wait(found.get(row.pk), known)
        if row.last_failure:
            mask_message(row.last_failure, known)
    return rows


def masked_wait(wait: waits.Wait | None, secrets: Secrets) -> waits.Wait | None:
    """A wait's reason may quote a limit's key, which is made of the item's input."""
    return wait and replace(wait, reason=secrets.text(wait.reason))


def masked_progress(progress: Any, secrets: Secrets) -> dict[str, Any]:
    """A report of progress, with its message masked."""
    message = secrets.text(progress.message)
    return {"done": progress.done, "total": progress.total, "message": message}
