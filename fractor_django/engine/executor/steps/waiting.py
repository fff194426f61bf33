"""`ctx.sleep` and `ctx.wait_for`: waits whose end is stored, so that they outlast any process."""

from datetime import datetime
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.utils import timezone

from fractor_django.core.attempts.runner import raised
from fractor_django.core.exceptions import PayloadError, UnknownField
from fractor_django.core.loggers import job_logger
from fractor_django.core.options import Duration, check_within_reach, wait_seconds
from fractor_django.core.serialization.codec import Codec, leniently
from fractor_django.core.serialization.type_paths import dump_type
from fractor_django.core.steps import EventTimeout, StepState
from fractor_django.core.text import printable, storable
from fractor_django.store.items.attempts import Superseded, is_cancelled
from fractor_django.store.steps import events
from fractor_django.store.steps.handover import handed_event
from fractor_django.store.steps.records import Record

from .journal import Journal, Key

#: A length of time in seconds, or the moment at which it ends.
End = float | datetime

MAX_REFUSAL = 2000


def checked_end(value: Duration | datetime, what: str) -> End:
    if not isinstance(value, datetime):
        return wait_seconds(value, what)
    moment = value if timezone.is_aware(value) else timezone.make_aware(value)
    check_within_reach(moment.timestamp() - timezone.now().timestamp(), what, value)
    return moment


def sleep(journal: Journal, key: Key, end: End) -> None:
    before = journal.find("sleep", key)
    if before and before.state == StepState.SUCCEEDED:
        return
    with journal.guarded():
        record, is_due = _timed(journal, key, before, end)
        if is_due:
            journal.save(record._replace(state=StepState.SUCCEEDED), before)
        else:
            _wait(journal, record, before)


def wait_for(journal: Journal, key: Key, codec: Codec, timeout: End | None) -> Any:
    before = journal.find("wait_for", key)
    if before and before.state == StepState.SUCCEEDED:
        return journal.decode(codec.decode, journal.text_of(before, "value_json"), key)
    if before and before.state == StepState.DELIVERED:
        with journal.guarded():
            value, why_not = _read(journal, codec, journal.text_of(before, "value_json"), key[1])
            if not why_not:
                journal.accepted.append(before)
                return value
            with journal.db.transaction():
                event_id = handed_event(journal.db, journal.claim, key[1])
                before = journal.save(before._replace(state=StepState.WAITING), before)
                _refuse(journal, event_id, why_not)
    if not (before and before.state == StepState.TIMED_OUT):
        journal.begin(is_new=before is None)
        with journal.guarded():
            type_json = dump_type(codec.annotation)
            # An event that is there wins over the timeout, however late the job has been resumed.
            if taken := _take_event(journal, key, before, codec, type_json):
                return taken[0]
            record, is_due = _timed(journal, key, before, timeout)
            if not is_due:
                _wait(journal, record, before, type_json)
            journal.save(record._replace(state=StepState.TIMED_OUT), before, 0, type_json)
    raise EventTimeout(f"The event {key[1]!r} was not sent in time.")


def _timed(
    journal: Journal, key: Key, before: Record | None, end: End | None
) -> tuple[Record, bool]:
    """The record of a wait, and whether it is due. Its end is fixed the first time."""
    record = before or journal.new_record(key, StepState.WAITING)
    if (before.due_at if before else end) is None:
        return record, False
    now = journal.db.now()
    if before is None and end is not None:
        record = record._replace(due_at=end.timestamp() if isinstance(end, datetime) else now + end)
    assert record.due_at is not None
    return record, record.due_at <= now


def _wait(
    journal: Journal, record: Record, before: Record | None, type_json: str | None = None
) -> None:
    journal.save(record._replace(state=StepState.WAITING), before, 0, type_json)
    journal.suspend(record)


def _take_event(
    journal: Journal, key: Key, before: Record | None, codec: Codec, type_json: str
) -> tuple[Any] | None:
    """The value of the first event that fits, once that is recorded as taken."""
    db, claim, name = journal.db, journal.claim, key[1]
    while event := events.first_pending(db, claim, name):
        event_id, text = event
        value, why_not = _read(journal, codec, text, name)
        with db.transaction():
            if not events.take(db, claim, event_id):
                continue
            if why_not:
                if is_cancelled(db, claim):
                    raise Superseded
                _refuse(journal, event_id, why_not)
                continue
            record = before or journal.new_record(key, StepState.SUCCEEDED)
            record = record._replace(state=StepState.SUCCEEDED, value_json=text)
            journal.save(record, before, 0, type_json)
            return (value,)
    return None


def _read(journal: Journal, codec: Codec, text: str, name: str) -> tuple[Any, str]:
    """An event's value, or else why it does not fit. Raise to wait for code that may take it."""
    try:
        return codec.decode(text, f"The event {name!r}"), ""
    except (PayloadError, ObjectDoesNotExist) as error:
        if isinstance(error, UnknownField) and _may_be_newer(codec, text):
            if journal.ctx.is_snoozed_by(raised(error)):
                raise
            journal.ctx.snoozer.forget()
        return None, storable(str(error)[:MAX_REFUSAL]) or type(error).__name__


def _may_be_newer(codec: Codec, text: str) -> bool:
    """Whether a value fits but for more fields, as one does that newer code has sent."""
    try:
        leniently(codec.decode, text)
    except (PayloadError, ObjectDoesNotExist):
        return False
    return True


def _refuse(journal: Journal, event_id: int, why: str) -> None:
    events.refuse(journal.db, event_id, why)
    job_logger.warning(
        "%s #%d has refused an event, and waits on. %s",
        *(journal.claim.name, journal.claim.id, printable(why)),
    )
