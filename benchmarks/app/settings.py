"""The demo site's settings and the benchmark's jobs. `FRACTOR` is left at its defaults."""

from importlib import import_module

import django

from benchmarks.trial import current
from project.settings import *  # noqa: F403
from project.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS += ["benchmarks.app"]

# Only where they are used, as they would slow the start of every other trial.
if current().load in ("own.prepare", "own.async_task"):
    INSTALLED_APPS += ["django_q"]
    Q_CLUSTER = {
        "broker_class": "fractor_django.integrations.django_q.Broker",
        "timeout": 50,
        "save_limit": 0,
    }
if current().load == "own.middleware":
    FRACTOR = {"MIDDLEWARE": ["benchmarks.app.middleware.Tenant"]}
if current().load == "own.tasks_api":
    INSTALLED_APPS += ["django_tasks"] if django.VERSION < (6, 0) else []
    TASKS = {"default": {"BACKEND": "fractor_django.integrations.tasks.Backend"}}
if current().load == "shared.save_model_connected":
    DATABASES["default"]["CONN_MAX_AGE"] = None
if current().system == "django_huey":
    INSTALLED_APPS += ["huey.contrib.djhuey"]
    HUEY = import_module("benchmarks.systems.huey").huey
if current().system == "django_q":
    INSTALLED_APPS += ["django_q"]
    Q_CLUSTER = {
        "orm": "default",
        "workers": 2,
        "timeout": 50,
        # It stores every result, as the others do, and keeps its processes.
        "save_limit": 0,
        "recycle": 10**9,
        "log_level": "WARNING",
    }
