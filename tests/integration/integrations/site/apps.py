import os
from datetime import datetime
from importlib import import_module

from django.apps import AppConfig

from tests.sample import trace


class SiteConfig(AppConfig):
    name = "tests.integration.integrations.site"

    def ready(self):
        if topic := os.environ.get("CLOCK_TOPIC"):
            scheduler = import_module("fractor_django.engine.schedules.scheduler")
            scheduler.database_time = lambda: read_clock(topic)


def read_clock(topic):
    """The time that the test has set. Notes who has seen it."""
    now = trace.notes(f"{topic}.clock")[-1]
    trace.note(f"{topic}.seen", [now, os.getpid()])
    return datetime.fromisoformat(now)
