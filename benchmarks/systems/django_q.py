"""django-q2's own `qcluster`, with its broker in the database. `app/settings.py` sets it up."""

from django_q.models import OrmQ, Success
from django_q.tasks import async_task

from .system import ModelRacer, expect


class System(ModelRacer):
    """A task leaves the broker's table once its result is stored."""

    def commands(self) -> list[list[str]]:
        return [["manage.py", "qcluster"]]

    def enqueue_saves(self, numbers: range) -> None:
        for number in numbers:
            async_task("benchmarks.app.saving.save_customer", number)

    def has_finished(self, jobs: int) -> bool:
        return not OrmQ.objects.exists()

    def verify(self, jobs: int) -> None:
        super().verify(jobs)
        expect("stored results", Success.objects.count(), jobs)
