"""Which slots of a due schedule start work. Times are seconds since 1970."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.conf import settings

from fractor_django.core.policies.cron import Cron
from fractor_django.store.schedules.firing import ScheduleRow

# What has been due for this long was missed. A django-q2 cluster looks only once a minute.
MISSED_SECONDS = 90.0
# A slot that waits for the last work looks again after a tenth of that work's age, within these.
SOONEST_RETRY, LATEST_RETRY = 0.1, 5.0


class Decision(NamedTuple):
    """The slots that start work now, and the schedule's new `next_at` and `retry_at`."""

    slots: tuple[float, ...]
    next_at: float
    retry_at: float | None = None


def decide(row: ScheduleRow, now: float, served_since: float, busy_since: float | None) -> Decision:
    """`busy_since` is when the last work was enqueued, if that has not ended."""
    times = row.expression, row.tz or settings.TIME_ZONE
    has_waited = row.retry_at and not row.error and row.retry_at > now - MISSED_SECONDS
    slots: tuple[float, ...]
    if row.overlap == "wait" and has_waited:
        slots, following = (row.next_at,), next_slot(*times, row.next_at)
    else:
        most = 1 if row.overlap == "skip" else max(row.catch_up, 1)
        slots, following = _due_slots(*times, row.next_at, now, most)
        if not row.catch_up and slots[-1] < max(served_since, now - MISSED_SECONDS):
            return Decision((), following)
    if row.overlap != "wait":
        return Decision(() if row.overlap == "skip" and busy_since else slots, following)
    if busy_since:
        pause = min(max((now - busy_since) / 10, SOONEST_RETRY), LATEST_RETRY)
        return Decision((), slots[0], now + pause)
    following = [*slots, following][1]
    return Decision(slots[:1], following, now + SOONEST_RETRY if following <= now else None)


# Schedules that are due together mostly have the same times.
@lru_cache(maxsize=1024)
def next_slot(expression: str, tz: str | None, after: float) -> float:
    return Cron(expression, tz).next_slot(_local(after)).timestamp()


@lru_cache(maxsize=64)
def _due_slots(
    expression: str, tz: str, first: float, now: float, most: int
) -> tuple[tuple[float, ...], float]:
    """The latest `most` slots from `first` to `now`, and the one that follows them."""
    if (following := next_slot(expression, tz, first)) > now:
        return (first,), following
    slots: list[float] = []
    for slot in Cron(expression, tz).slots_until(_local(now)):
        if len(slots) == most or slot.timestamp() < first:
            break
        slots.append(slot.timestamp())
    return tuple(reversed(slots)) or (first,), next_slot(expression, tz, now)


def _local(instant: float) -> datetime:
    return datetime.fromtimestamp(instant, ZoneInfo(settings.TIME_ZONE))
