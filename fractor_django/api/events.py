"""Sends events to work items and runs."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.db import Error as DatabaseError

from fractor_django.core.options import checked_name
from fractor_django.core.serialization.codec import encode_untyped
from fractor_django.core.steps import AlreadyFinished
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.steps import events
from fractor_django.store.steps.handover import hand_over


def send(work: WorkItem | WorkflowRun, name: str, value: Any, key: str | None) -> bool:
    target = "run" if isinstance(work, WorkflowRun) else "item"
    to = events.Address(target, work.pk, checked_name(name, "The name of an event"))
    key = None if key is None else checked_name(key, "The key of an event")
    text, db = encode_untyped(value, f"The event {name!r}"), database()
    if _store(db, to, text, key):
        return True
    if key and events.has_key(db, to, key):
        return False
    rows = type(work)._base_manager.filter(pk=work.pk)
    state = rows.values_list("state", flat=True).first()
    if state is None:
        how = "was pruned after KEEP_FINISHED, or its enqueue was rolled back"
    else:
        how = "has succeeded" if state == "succeeded" else "was cancelled"
    raise AlreadyFinished(f"{work} {how}, so nothing can take the event {name!r}.")


def _store(db: Database, to: events.Address, text: str, key: str | None) -> bool:
    if db.shared and db.in_transaction:
        # A lock that lasted as long as the caller's transaction would hold supervisors up.
        sent = events.add_event(db, to, text, key)
        if sent and db.connection.in_atomic_block:
            db.connection.on_commit(partial(_deliver, to))
        return sent
    if db.shared and hand_over(db, to, text, key):
        return True
    with db.transaction():
        if not db.shared and hand_over(db, to, text, key):
            return True
        if sent := events.add_event(db, to, text, key):
            events.deliver(db, to)
    return sent


def _deliver(to: events.Address) -> None:
    # The event is stored, and a supervisor delivers it if this fails.
    with suppress(DatabaseError):
        transact(partial(events.deliver, to=to))
