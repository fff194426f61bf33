"""huey inside Django, by `run_huey` and `db_task`, on the store of `huey.py`."""

from django.core.management import execute_from_command_line
from huey.contrib.djhuey import HUEY, db_task

from benchmarks.app.saving import save_customer

from .huey import OPTIONS
from .system import ModelRacer, in_django

save = db_task()(save_customer)


class System(ModelRacer):
    """`db_task` closes Django's connection after each job, unless `CONN_MAX_AGE` keeps it."""

    def commands(self) -> list[list[str]]:
        return [in_django(work)]

    def enqueue_saves(self, numbers: range) -> None:
        save.map(numbers)

    def has_finished(self, jobs: int) -> bool:
        return bool(HUEY.result_count() >= jobs)


def work() -> None:
    """Run the consumer, which knows of `save` through this module alone."""
    execute_from_command_line(["manage.py", "run_huey", "--disable-autoload", *OPTIONS])
