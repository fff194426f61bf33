"""Prepares failed attempts for a page, with the secrets of their work items masked."""

from collections.abc import Sequence

from fractor_django import WorkflowFailed
from fractor_django.insights.masking import Secrets, secrets_of_items
from fractor_django.models import Failure


def mask_messages(failures: Sequence[Failure]) -> Secrets:
    """Mask each failure's message and code in place, and return the secrets of all of them."""
    secrets = secrets_of_items({failure.item_id for failure in failures})
    for failure in failures:
        mask_message(failure, secrets[failure.item_id])
    return Secrets(others=secrets.values())


def mask_message(failure: Failure, secrets: Secrets) -> None:
    """Mask what lists show of a failure. They do not load its traceback."""
    secrets = secrets.including(failure.context_json)
    if failure.error_class == WorkflowFailed.__name__:
        # The rest of the message quotes another run's error, whose secrets are not known here.
        failure.error_message = failure.error_message.partition(": ")[0]
    failure.error_message = secrets.text(failure.error_message)
    failure.error_code = secrets.text(failure.error_code)


def masked_failure(failure: Failure, secrets: Secrets) -> tuple[Failure, str | None]:
    """Mask all of a failure in place, and pair it with its context as masked text."""
    mask_message(failure, secrets)
    failure.traceback = secrets.including(failure.context_json).text(failure.traceback)
    return failure, secrets.shown(failure.context_json)
