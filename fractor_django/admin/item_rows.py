"""The rows of work items, as every list and the rows of a run's jobs show them."""

from dataclasses import replace
from typing import Any

from django.db.models import QuerySet

from fractor_django.insights import waits
from fractor_django.insights.masking import Secrets, secrets_of_items, start_of

from .failures import mask_message

_LISTED = (
    *waits.COLUMNS,
    *("kind", "job", "each_index", "created_at", "duration", "finished_at", "tolerated"),
    *("error_category", "error_severity", "progress_json", "last_failure__item"),
    *("last_failure__error_class", "last_failure__error_message", "last_failure__error_code"),
    "last_failure__context_json",
)


def listed_items(items: QuerySet[Any]) -> list[Any]:
    """Load these items without their large values. Each gets masked previews, and its `wait`."""
    light = items.select_related("last_failure").only(*_LISTED)
    rows = list(light.annotate(input_start=start_of("input_json"), output=start_of("result_json")))
    secrets, found = secrets_of_items([row.pk for row in rows]), waits.waits_of(rows)
    for row in rows:
        known = secrets[row.pk]
        row.input_preview, row.output = known.preview(row.input_start), known.preview(row.output)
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
