"""A schedule, as a worker or a workflow declares it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fractor_django.core.options import check_count

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def later_by(moment: datetime, elapsed: timedelta) -> datetime:
    """Add real time. `+` moves the wall clock, and forgets which of a repeated hour it is."""
    return (moment.astimezone(UTC) + elapsed).astimezone(moment.tzinfo)


@dataclass(frozen=True)
class Cron:
    """A schedule: the times of a cron `expression`, read in `tz` (default: `TIME_ZONE`).

    `input` is the worker's input or the workflow's arguments, or a function of the slot's time
    that returns them. `overlap` is what a slot does while the last one's work has not ended, and
    `catch_up` how many of the latest missed slots run after an outage.
    """

    expression: str
    tz: str | None = None
    input: Any = None
    overlap: Literal["allow", "skip", "wait"] = "allow"
    catch_up: int = 1

    def __post_init__(self) -> None:
        if self.overlap not in ("allow", "skip", "wait"):
            raise ValueError(f"overlap must be 'allow', 'skip' or 'wait', not {self.overlap!r}.")
        check_count(self.catch_up, "catch_up", least=0)

    def next_slot(self, after: datetime) -> datetime:
        """The first slot later than `after`. Without `tz`, it is read in the zone of `after`."""
        # Datetimes of one zone compare by their wall clocks, which repeat an hour in autumn.
        for slot in self._slots(after, reverse=False):
            if slot.timestamp() > after.timestamp():
                return slot
        raise ValueError(f"The cron expression {self.expression!r} matches no date.")

    def last_slot(self, until: datetime) -> datetime:
        """The last slot that is not later than `until`."""
        for slot in self.slots_until(until):
            return slot
        raise ValueError(f"The cron expression {self.expression!r} matches no date.")

    def slots_until(self, until: datetime) -> Iterator[datetime]:
        """The slots that are not later than `until`, latest first."""
        bound = later_by(until, timedelta(microseconds=1))
        for slot in self._slots(bound, reverse=True):
            if slot.timestamp() < bound.timestamp():
                yield (bound := slot)

    def _slots(self, start: datetime, reverse: bool) -> Iterator[datetime]:
        # Every child process imports this module, and none of them needs cronsim.
        from cronsim import CronSim, CronSimError

        try:
            start = start.astimezone(ZoneInfo(self.tz)) if self.tz else start
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise ValueError(f"{self.tz!r} is no time zone, such as 'Europe/Berlin'.") from None
        if reverse and start.fold:
            # A later time on the wall clock has passed once already.
            start = later_by(start, timedelta(hours=2))
        text = str(self.expression).strip().lower()
        try:
            return CronSim(_SHORTHANDS.get(text, text), start, reverse)
        except CronSimError as error:
            why = f"The shorthands are {', '.join(_SHORTHANDS)}" if text[:1] == "@" else error
            raise ValueError(f"{self.expression!r} is no cron expression: {why}.") from None
