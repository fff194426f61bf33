import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from fractor_django import Queue
from tests.browser import browser, page, site  # noqa: F401
from tests.integration.admin.pages import dead_letters
from tests.sample.workers.basic import Echo, Raise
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
    Queue("resting").pause()
    stopping = Pipeline(account="c", sizes=[1]).enqueue()
    stopping.items.update(state="running", supervisor_id=0)
    stopping.cancel()
    return {
        "stopping": stopping,
        "letter": letter,
        "finished": finished,
        "pending": Pipeline(account="b", sizes=[1]).enqueue(),
        "later": Echo.enqueue("later", delay=3600),
    }
