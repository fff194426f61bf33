"""A run-time schedule whose input's row has been deleted."""

import pytest

from fractor_django import Cron, Limit, Schedule, Worker, Workflow, job
from fractor_django.engine.schedules import slot
from fractor_django.testing import drain
from tests.sample.models import Entry

pytestmark = pytest.mark.django_db


@pytest.fixture(params=["worker", "limited", "workflow"])
def schedule_for(request, own_registry):
    class Digest(Worker[Entry, None]):
        limit = Limit("mail", concurrency=1) if request.param == "limited" else None

        def process(self, work):
            Entry.objects.get(account="another")

    class DigestFlow(Workflow):
        entry: Entry

        @job
        def send(self, ctx) -> None:
            Entry.objects.get(account="another")

    target = DigestFlow if request.param == "workflow" else Digest
    own_registry.register(target, "site")
    slot.register()

    def schedule_for(entry):
        input = entry if target is Digest else {"entry": entry}
        return Schedule.objects.set("digest", target, Cron("@daily", input=input))

    return schedule_for


def error_after_a_run(schedule):
    schedule.run_now()
    drain()
    schedule.refresh_from_db()
    return schedule.error


def test_the_schedule_names_the_row_until_it_is_set_anew(schedule_for):
    gone, kept = (Entry.objects.create(account="a", number=number) for number in range(2))
    schedule = schedule_for(gone)
    Entry.objects.filter(pk=gone.pk).delete()
    assert f"The Entry with the key {gone.pk} does not exist." in error_after_a_run(schedule)
    # The job's own DoesNotExist is no fault of the schedule's.
    assert error_after_a_run(schedule_for(kept)) is None
