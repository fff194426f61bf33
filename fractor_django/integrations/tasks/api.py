"""The Tasks API: django-tasks where that is installed as an app, and otherwise Django's own."""

from importlib import import_module
from typing import Any

import django
from django.conf import settings

_BACKPORT = django.VERSION < (6,) or any(
    app.partition(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS
)
_PACKAGE = "django_tasks" if _BACKPORT else "django.tasks"

base: Any = import_module(f"{_PACKAGE}.base")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
signals: Any = import_module(f"{_PACKAGE}.signals")
task_backends: Any = import_module(_PACKAGE).task_backends
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
normalize_json: Any = import_module(
    "django_tasks.utils" if _BACKPORT else "django.utils.json"
).normalize_json
