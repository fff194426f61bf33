import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from fractor_django import Queue
from fractor_django.models import LimitState, Schedule
from fractor_django.testing import drain
from tests.browser import browser, page, site  # noqa: F401
from tests.integration.admin.pages import dead_letters
from tests.sample.workers.basic import Echo, Raise
from tests.sample.workers.operated import Asks, Plea
from tests.sample.workflows.basic import Pipeline


@pytest.fixture
def staff(db):
    """Makes a client for a staff user with these permissions."""

    def staff(*codenames, **options):
        user = User.objects.create_user(f"user{User.objects.count()}", is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=name) for name in codenames])
        client = Client(**options)
        client.force_login(user)
        return client

    return staff


@pytest.fixture
def scene(db):
    """Something for every page to show, and for every action to change."""
    finished = Pipeline(account="a", sizes=[7]).enqueue()
    [letter] = dead_letters(Raise, "value")
    asking = Asks.enqueue(Plea("scene"))
    drain()
    Queue("resting").pause()
    stopping = Pipeline(account="c", sizes=[1]).enqueue()
    stopping.items.update(state="running", supervisor_id=0)
    stopping.cancel()
    LimitState.objects.create(key="mail server", failures_in_a_row=2, open_until=2e9)
    schedules = [Schedule.objects.set(name, Echo, "@yearly") for name in ("yearly", "resting")]
    schedules[1].pause()
    return {
        "asking": asking,
        "schedules": schedules,
        "stopping": stopping,
        "letter": letter,
        "finished": finished,
        "pending": Pipeline(account="b", sizes=[1]).enqueue(),
        "later": Echo.enqueue("later", delay=3600),
    }
