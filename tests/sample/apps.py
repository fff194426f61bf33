import os
import sys
import threading
import time

from django.apps import AppConfig
from django.conf import settings
from django.db import connection


class SampleConfig(AppConfig):
    """A test turns on each misbehaviour with a setting."""

    name = "tests.sample"

    def ready(self):
        if guard := getattr(settings, "WITHOUT_GUARD", None):
            _remove_guard(guard)
        if getattr(settings, "BUSY_READY", False):
            _query_and_hold_a_lock()
        if topic := getattr(settings, "CHILD_START_TOPIC", None):
            _upset_the_start_of_children(topic)
        if topic := getattr(settings, "SENTRY_TOPIC", None):
            _send_sentry_events_to_a_file(topic)
        if topic := getattr(settings, "OPENTELEMETRY_TOPIC", None):
            _send_spans_to_a_file(topic)


def _send_sentry_events_to_a_file(topic):
    import sentry_sdk

    from tests.sample.tracing import sentry_transport

    to_file = sentry_transport(topic, getattr(settings, "SENTRY_WAITS_FOR_FLUSH", False))
    sentry_sdk.init("http://key@127.0.0.1/1", transport=to_file, auto_enabling_integrations=False)
    sentry_sdk.set_tag("site", "shop")


def _send_spans_to_a_file(topic):
    from opentelemetry.trace import set_tracer_provider

    from tests.sample.tracing import tracer_provider

    set_tracer_provider(tracer_provider(topic, batched=True))


def _remove_guard(name):
    from tests.faults.chaos import guards

    guards.remove(name)


def _query_and_hold_a_lock():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    lock = threading.Lock()
    threading.Thread(target=lambda: lock.acquire() and time.sleep(600), daemon=True).start()


def _upset_the_start_of_children(topic):
    """The first child hangs, the second raises, and the rest start."""
    from fractor_django.engine.supervisor import pool_runner
    from tests.sample import trace

    pool_runner.START_SECONDS = settings.CHILD_START_SECONDS
    if "--multiprocessing-fork" in sys.orig_argv:
        trace.note(topic, os.getpid())
        if len(trace.notes(topic)) == 1:
            time.sleep(600)
        if len(trace.notes(topic)) == 2:
            raise ImportError("no module named nonsense")
