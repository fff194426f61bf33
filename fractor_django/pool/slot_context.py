"""Fills the context that each of a slot's attempts starts from a copy of."""

import decimal
import sys
from contextlib import suppress
from importlib import import_module

from .inheritance import django_is_set_up


def prepare_slot() -> None:
    """Make what lives in a context variable and is to be shared by the slot's attempts."""
    decimal.getcontext()
    if django_is_set_up():
        handlers = [import_module("django.core.cache").caches]
        for name in {"django.tasks", "django_tasks"} & sys.modules.keys():
            handlers.append(sys.modules[name].task_backends)
        for handler in handlers:
            for alias in handler:
                # One that is set up wrongly fails the job that uses it.
                with suppress(Exception):
                    _ = handler[alias]
