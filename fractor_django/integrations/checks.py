"""System checks of the integrations' settings and libraries, and of declared schedules."""

import re
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.db import router

from fractor_django.checks import queue_connection
from fractor_django.conf import config
from fractor_django.engine.schedules.declared import declarations

from . import configured


def check_schedules(**_: Any) -> list[CheckMessage]:
    """Check that every declared schedule can fire."""
    found, faults = declarations()
    faults += [(each.cls, fault) for each in found if (fault := each.fault())]
    return [Error(fault, obj=cls, id="fractor.E101") for cls, fault in faults]


def check_django_q(**_: Any) -> list[CheckMessage]:
    """Check that django-q2 is installed where it is needed, and is in the queue's database."""
    try:
        alias, queues = config().database, configured.cluster_queues()
    except ImproperlyConfigured:
        return []
    broker = configured.broker_is_ours()
    users = ["the broker in Q_CLUSTER"] if broker else []
    if not apps.is_installed("django_q"):
        users += [f"the engine of the queue {queue!r}" for queue in queues]
        message = f"Add 'django_q' to INSTALLED_APPS, for {', '.join(dict.fromkeys(users))}."
        return [Error(message, id="fractor.E102")] if users else []
    errors: list[CheckMessage] = []
    if broker and queues:
        message = (
            f"The queue {queues[0]!r} is to be worked by a django-q2 cluster, but Q_CLUSTER has "
            "fractor_django's broker, which no cluster can read. Remove one of the two settings."
        )
        errors.append(Error(message, id="fractor.E103"))
    schedule = apps.get_app_config("django_q").get_model("Schedule")
    if users and router.db_for_write(schedule) != alias:
        message = (
            "A schedule moves on in the transaction that starts its work, so django_q's tables "
            f"must be in the queue's database. Route them to {alias!r}."
        )
        errors.append(Error(message, id="fractor.E104"))
    return errors


def check_libraries(**_: Any) -> list[CheckMessage]:
    """Check optional libraries, whose versions pip bounds only for those who install the extra."""
    errors: list[CheckMessage] = []
    if configured.task_aliases() and not configured.has_tasks_api():
        message = (
            "Before Django 6.0, TASKS needs django-tasks. Install fractor-django[tasks], "
            "and add 'django_tasks' to INSTALLED_APPS."
        )
        errors.append(Error(message, id="fractor.E105"))
    needed = []
    driver = getattr(queue_connection(), "Database", None)
    if driver and driver.__name__ == "psycopg":
        needed.append(("psycopg", (3, 2), "postgres"))
    if configured.task_aliases() and apps.is_installed("django_tasks"):
        needed.append(("django_tasks", (0, 12), "tasks"))
    for library, lowest, extra in needed:
        version = import_module(library).__version__
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < lowest:
            message = (
                f"fractor_django needs {library} {lowest[0]}.{lowest[1]} or later, and this is "
                f"{version}. Install fractor-django[{extra}]."
            )
            errors.append(Error(message, id="fractor.E107"))
    return errors


ALL = [check_schedules, check_django_q, check_libraries]
