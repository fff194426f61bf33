"""Waits for a work item or a run to finish. `poller.py` applies these rules for async code."""

from collections.abc import Sequence
from time import monotonic, sleep
from typing import Any

from django.db import InterfaceError, OperationalError
from django.db.models import prefetch_related_objects
from django.db.transaction import TransactionManagementError

from fractor_django import WorkResult
from fractor_django.core.context import active_context
from fractor_django.core.loggers import job_logger
from fractor_django.core.options import Duration, optional_seconds
from fractor_django.engine.executor.context import JobContext
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.workflow.states import ITEM_ENDS, RUN_ENDS, ItemState

Row = WorkItem | WorkflowRun

LONGEST_PAUSE = 0.05
STARVED_SECONDS = 2.0
_STARVED = (
    "%s #%d holds a slot while it waits for %s, which no slot has taken. If every slot waits so, "
    "they wait for ever. To wait without a slot, make the work a workflow and start it with "
    "ctx.run_child. Or give the awaited work's queue a pool of its own."
)


class Wait:
    """One caller's wait for a row: when it gives up, how often it looks, and how it ends."""

    def __init__(self, row: Row, timeout: Duration | None) -> None:
        self.row, self.state = row, row.state
        self.model: Any = row._meta.concrete_model
        self.limit = optional_seconds(timeout, "timeout")
        #: Whether the database was away at one of its looks.
        self.saw_outage = False
        self._began, self._job = monotonic(), active_context.get()

    @property
    def waited(self) -> float:
        return monotonic() - self._began

    @property
    def timed_out(self) -> bool:
        return self.limit is not None and self.waited >= self.limit

    @property
    def pause(self) -> float:
        """How long until the next look."""
        return min(max(self.waited / 20, 0.001), LONGEST_PAUSE)

    def block(self, call: str) -> None:
        """Wait in this thread, on its connection."""
        while not (ended := look([self])):
            refuse_in_transaction(call)
            if self.timed_out:
                raise self.timeout_error()
            sleep(self.pause)
        self.end(ended[self])

    def end(self, found: Row | None) -> None:
        """Reload the caller's row from what `look` found, with no query."""
        row = self.row
        if found is None:
            raise row.DoesNotExist(
                f"{row} does not exist. It was pruned after KEEP_FINISHED, or its enqueue was "
                "rolled back."
            )
        vars(row).update({f.attname: getattr(found, f.attname) for f in row._meta.concrete_fields})
        vars(row).pop("_prefetched_objects_cache", None)
        row._state.fields_cache = dict(found._state.fields_cache)

    def timeout_error(self) -> TimeoutError:
        return TimeoutError(
            f"{self.row} is still {self.state} after {self.limit:g} s. Is fractor_worker running?"
        )

    def warn_if_starved(self) -> None:
        job = self._job
        if (
            isinstance(job, JobContext)
            and self.waited > STARVED_SECONDS
            and _lacks_a_slot(self.row)
        ):
            job_logger.error(_STARVED, job.claim.name, job.claim.id, self.row)
            self._job = None


def wait(row: Row, timeout: Duration | None) -> None:
    Wait(row, timeout).block("wait()")


def look(waits: Sequence[Wait]) -> dict[Wait, Row | None]:
    """The waits that are over, each with its row or, where that is gone, `None`.

    A database that is away for a while ends none of them.
    """
    connection = database().connection
    ended: dict[Wait, Row | None] = {}
    try:
        for model in {each.model for each in waits}:
            ended |= _look_in(model, [each for each in waits if each.model is model])
    except (OperationalError, InterfaceError) as error:
        if connection.in_atomic_block or not WorkResult(error=error).retriable:
            raise
        connection.close()
        for each in waits:
            each.saw_outage = True
    return ended


def _look_in(model: Any, waits: list[Wait]) -> dict[Wait, Row | None]:
    ids = list({each.row.pk for each in waits})
    # The order keeps PostgreSQL on the primary key, even where it takes the table for empty.
    sql = f"SELECT id, state FROM {model._meta.db_table} WHERE id {{in_ids}} ORDER BY id"
    states = dict(database().rows(sql, ids))
    finished = [pk for pk, state in states.items() if state in ITEM_ENDS or state in RUN_ENDS]
    rows = model.objects.in_bulk(finished) if finished else {}
    if dead := [row for row in rows.values() if row.state == ItemState.DEAD]:
        prefetch_related_objects(dead, "last_failure")
    ended: dict[Wait, Row | None] = {}
    for each in waits:
        row = rows.get(each.row.pk)
        # A replay may have reopened it between the two reads.
        if each.row.pk not in states or (row and row.finished):
            ended[each] = row
        else:
            each.state = states[each.row.pk]
            each.warn_if_starved()
    return ended


def refuse_in_transaction(what: str) -> None:
    if database().connection.in_atomic_block:
        raise TransactionManagementError(
            f"{what} inside a transaction would hang: no other process sees the work before the "
            "commit. Call it after the transaction. In a test, use fractor_django.testing.drain()."
        )


def _lacks_a_slot(row: Row) -> bool:
    """Whether the item, or an item of the run, has been ready for `STARVED_SECONDS`."""
    items = WorkItem.objects.filter(
        state=ItemState.READY, due_at__lt=database().now() - STARVED_SECONDS
    )
    if isinstance(row, WorkItem):
        return bool(items.filter(pk=row.pk).exists())
    runs = WorkflowRun.objects.filter(root=row).values_list("id", flat=True)
    return bool(items.filter(run__in=[row.pk, *runs[:1000]]).exists())
