from datetime import datetime

import pytest
from django.conf import settings as django_settings

from fractor_django.engine.schedules import scheduler
from fractor_django.integrations.django_q.scheduler import RowScheduler
from fractor_django.testing import drain


@pytest.fixture
def with_django_q():
    """Settings for a command. `INSTALLED_APPS` holds django_q in the test's own process."""
    return {"INSTALLED_APPS": list(django_settings.INSTALLED_APPS)}


@pytest.fixture
def host(own_registry, monkeypatch):
    """Starts a scheduler that knows these classes. It is called with the time of a tick."""

    def host(*classes):
        for cls in classes:
            own_registry.register(cls, "site")
        started = [scheduler.Scheduler(), RowScheduler()]

        def tick(now, work=True):
            monkeypatch.setattr(scheduler, "database_time", lambda: datetime.fromisoformat(now))
            for each in started:
                each.tick()
            if work:
                drain()

        return tick

    return host
