"""The no-op job, for Django's Tasks API."""

from importlib import import_module

import django

from benchmarks.ledger import mark


def no_op(number: int) -> int:
    """Only marks the ledger."""
    return mark(number)


task = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks").task
# A task is found again by its function's name.
no_op = task(no_op)
