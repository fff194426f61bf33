"""Celery at its defaults, with Django's settings and a Redis broker. It stores no results."""

from celery import Celery

from benchmarks.app.saving import save_customer, saved_customers
from benchmarks.stores import REDIS_URL, delete_keys
from benchmarks.trial import current

from .system import ModelRacer, in_django

app = Celery(broker=REDIS_URL, broker_transport_options={"global_keyprefix": f"{current().name}:"})
save = app.task(save_customer)


class System(ModelRacer):
    """The trial's database holds only the models."""

    def commands(self) -> list[list[str]]:
        return [in_django(work)]

    def enqueue_saves(self, numbers: range) -> None:
        for number in numbers:
            save.delay(number)

    def has_finished(self, jobs: int) -> bool:
        return saved_customers() >= jobs

    def stop(self) -> None:
        super().stop()
        delete_keys(current().name)


def work() -> None:
    """Run a worker of two processes. It has no other workers to look for."""
    app.worker_main(["worker", "--concurrency=2", "--without-mingle"])
