"""The one door from the lower layers to the database.

`Worker.enqueue`, `run.cancel()` and their like call the backend that `AppConfig.ready()` installs.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Protocol, TypedDict

from .durations import Duration
from .work import Priority


class BatchOptions(TypedDict, total=False):
    priority: Priority | None
    queue: str | None
    delay: Duration | None
    run_at: datetime | None
    expires: Duration | datetime | None


class EnqueueOptions(BatchOptions, total=False):
    unique_key: str | None


class Backend(Protocol):
    def enqueue(self, worker: Any, input: Any, options: EnqueueOptions) -> Any: ...
    def enqueue_many(self, worker: Any, inputs: Iterable[Any], options: BatchOptions) -> int: ...
    def start_run(self, workflow: Any, options: EnqueueOptions) -> Any: ...
    def start_runs(self, cls: Any, workflows: Iterable[Any], options: BatchOptions) -> int: ...
    def run_here(self, workflow: Any, **options: Any) -> Any: ...
    def wait(self, row: Any, timeout: Duration | None) -> None: ...
    def item_input(self, item: Any) -> Any: ...
    def item_result(self, item: Any) -> Any: ...
    def run_view(self, run: Any) -> Any: ...
    def cancel_items(self, items: Any, kill: bool) -> int: ...
    def cancel_run(self, run: Any, kill: bool) -> bool: ...
    def replay(self, letters: Any) -> int: ...
    def replay_with(self, letter: Any, input: Any) -> int: ...
    def discard(self, letters: Any) -> int: ...
    def rerun_from(self, run: Any, job: Any) -> None: ...


_installed: Backend | None = None


def install(implementation: Backend) -> None:
    global _installed
    _installed = implementation


def backend() -> Backend:
    if _installed is None:
        raise RuntimeError(
            "Durable work needs Django: add 'fractor_django' to INSTALLED_APPS and call "
            "django.setup(). To work without a database, use Supervisor."
        )
    return _installed
