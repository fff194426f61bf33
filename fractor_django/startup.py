"""Joins the layers together once Django has loaded the models."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core import checks as django_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.signals import connection_created

from . import checks
from .api import django_values
from .api.backend import Backend
from .conf import config
from .core.backend import install
from .engine.logs import stamp_records
from .engine.schedules import slot
from .engine.supervisor.maintenance import Duty, extra_duties
from .insights.periods import compact
from .insights.unrunnable import check_unfinished_work
from .integrations import checks as integration_checks
from .integrations import configured
from .middleware.tenancy import tenancy
from .registry import registry
from .store.backends.keepalive import tell_server
from .store.backends.sqlite import prepare_connection


def start() -> None:
    install(Backend())
    django_values.register()
    # Now, so that it sees the tenant of the first request being set.
    tenancy()
    stamp_records()
    extra_duties.append(Duty("compact old metrics", 60, compact))
    connection_created.connect(_prepare)
    # Another app's `ready()` may have run a query already.
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None:
            _prepare(connection)
    for check in [*checks.ALL, *integration_checks.ALL]:
        django_checks.register(check, "fractor")
    django_checks.register(check_unfinished_work, django_checks.Tags.database)
    registry.discover()
    slot.register_if_needed()
    _start_integrations()


def _start_integrations() -> None:
    # Wrong settings are for the system checks to report.
    with suppress(ImproperlyConfigured):
        if apps.is_installed("django_q"):
            import_module(".integrations.django_q.scheduler", __package__).start()
            if configured.broker_is_ours():
                import_module(".integrations.django_q.task", __package__).start()
            elif configured.cluster_queues():
                import_module(".integrations.django_q.cluster", __package__).start()
    for alias in configured.task_aliases():
        if configured.has_tasks_api():
            with suppress(ImproperlyConfigured):
                import_module(".integrations.tasks.backend", __package__).worker_for(alias)


def _prepare(connection: Any, **_: Any) -> None:
    # Wrong settings are for the system checks to report.
    with suppress(ImproperlyConfigured):
        if connection.vendor == "sqlite" and connection.alias == config().database:
            prepare_connection(connection)
    if connection.vendor == "postgresql":
        with connection.wrap_database_errors:
            tell_server(connection.settings_dict, connection.connection, connection.Database)
