"""The lower layers' access to `api/`, which they may not import, and the options of `enqueue`.

`Worker.enqueue`, `run.cancel()` and their like call the backend that `AppConfig.ready()` installs.
"""

from datetime import datetime
from typing import TYPE_CHECKING, TypedDict
from uuid import UUID

from .options import Duration
from .work import Priority

if TYPE_CHECKING:
    from fractor_django.api.backend import Backend


class BatchOptions(TypedDict, total=False):
    """The options of `enqueue_many`."""

    priority: Priority | None
    queue: str | None
    delay: Duration | None
    run_at: datetime | None
    expires: Duration | datetime | None
    fair_key: str | int | UUID | None


class EnqueueOptions(BatchOptions, total=False):
    """The options of `enqueue`."""

    unique_key: str | None
    debounce: Duration | None
    max_delay: Duration | None


_installed: "Backend | None" = None


def install(implementation: "Backend") -> None:
    global _installed
    _installed = implementation


def backend() -> "Backend":
    if _installed is None:
        raise RuntimeError(
            "Durable work needs Django: add 'fractor_django' to INSTALLED_APPS and call "
            "django.setup(). To work without a database, use Supervisor."
        )
    return _installed
