"""Fires the due rows of django-q2's `Schedule` table.

A row advances in the transaction that starts its work, so it fires once however many hosts run.
"""

from datetime import datetime
from time import monotonic
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import InterfaceError, OperationalError, router
from django_q.conf import Conf
from django_q.models import Schedule

from fractor_django.conf import config
from fractor_django.core.loggers import logger
from fractor_django.engine.schedules import scheduler
from fractor_django.engine.supervisor.maintenance import Duty, extra_duties
from fractor_django.integrations.configured import broker_is_ours
from fractor_django.middleware.chain import without_enqueuer
from fractor_django.store.backends.connect import database
from fractor_django.store.schedules.legacy import CLUSTER, PREFIX

from . import schedule_rows as rows

POLL_SECONDS = 1.0
# A row that could not fire stays due, and is tried again this often or when it is edited.
RETRY_SECONDS = 60.0
MOST_AT_ONCE = 200


def start() -> None:
    """Make firing these rows a duty of every `fractor_worker`."""
    if router.db_for_write(Schedule) == config().database:
        extra_duties.append(Duty("fire django-q2's schedules", POLL_SECONDS, RowScheduler().tick))


class RowScheduler:
    """The firer of django-q2's rows, driven by repeated calls of `tick`."""

    def __init__(self) -> None:
        self._has_table = False
        self._retry_at: dict[tuple[Any, ...], float] = {}

    def tick(self) -> bool:
        """Fire the rows that are due. Return true if it stopped early to let other duties run."""
        now, fired = scheduler.database_time(), 0
        if not self._has_table:
            _require_table()
            self._has_table = True
        self._retry_at = {key: at for key, at in self._retry_at.items() if at > monotonic()}
        for row in self._due(now):
            content = tuple(getattr(row, field.attname) for field in Schedule._meta.fields)
            if content in self._retry_at:
                continue
            if fired == MOST_AT_ONCE:
                return True
            fired += 1
            try:
                self._fire(row.pk, now)
            except (OperationalError, InterfaceError):
                raise
            except Exception as error:
                logger.error("Schedule #%d (%r) cannot fire: %s", row.pk, row.func, error)
                self._retry_at[content] = monotonic() + RETRY_SECONDS
        return False

    def _due(self, now: datetime) -> Any:
        due = _table().filter(next_run__lte=rows.as_column(now)).exclude(repeats=0)
        due = due.exclude(cluster=CLUSTER, name__startswith=PREFIX)
        return due if broker_is_ours() and Conf.SCHEDULER else due.filter(cluster=CLUSTER)

    def _fire(self, row_id: int, now: datetime) -> None:
        with without_enqueuer(), database().transaction():
            row = self._due(now).filter(pk=row_id).select_for_update(skip_locked=True).first()
            if row is None:
                return
            slot, following = rows.slots_of(row, now)
            if row.cluster == CLUSTER:
                started = rows.start_registered(row, slot)
            else:
                started = rows.start_task(row, slot)
            _advance(row, following, started)
        logger.info("Schedule #%d started %s for %s.", row_id, started, slot.isoformat())


def _advance(row: Schedule, following: datetime | None, started: object) -> None:
    """Advance a fired row as django-q2 does: count `repeats` down, and delete a one-off row."""
    if following is None and row.repeats < 0:
        row.delete()
        return
    row.repeats = 0 if following is None else max(row.repeats - 1, -1)
    row.next_run = rows.as_column(following) if following else row.next_run
    row.task = str(started)[-100:]
    row.save(update_fields=["repeats", "next_run", "task"])


def _require_table() -> None:
    if Schedule._meta.db_table not in database().connection.introspection.table_names():
        raise ImproperlyConfigured(
            "django_q is in INSTALLED_APPS, but the database lacks its tables. "
            "Run `manage.py migrate`."
        )


def _table() -> Any:
    return Schedule.objects.using(config().database)
