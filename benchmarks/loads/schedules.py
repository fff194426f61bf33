"""Many schedules, of which a few are due."""

import math
import time
from datetime import UTC, datetime, timedelta

from django.db import transaction

from benchmarks import ledger
from benchmarks.app.workers import plain
from benchmarks.cloning import clone, settle
from benchmarks.systems.fractor import System
from benchmarks.systems.system import expect
from fractor_django import Cron
from fractor_django.models import Schedule, WorkItem

from .shared import warm_up

DUE_EVERY = 100
#: Long enough for each supervisor to look again, and so for a second firing to show.
AFTERMATH_SECONDS = 1.5


def due_at_once(system: System, size: int) -> float:
    """Seconds from the slot that 1% of the schedules share until the last of their jobs starts."""
    first, much_later = warm_up(system), datetime.now(UTC) + timedelta(days=100)
    numbers, began = range(first, first + size // DUE_EVERY), time.monotonic()
    _set(numbers, much_later)
    setting_seconds = time.monotonic() - began
    clone(Schedule, f"name = 'due {first}'", size - len(numbers), name="'idle ' || n")
    settle()
    expect("schedules", Schedule.objects.count(), size)

    slot = math.ceil(time.time() + 1 + 1.5 * setting_seconds)
    _set(numbers, datetime.fromtimestamp(slot, UTC))
    due = time.monotonic() + slot - time.time()
    expect("whether the set-up ended before the slot", time.monotonic() < due, True)
    time.sleep(due - time.monotonic())
    # The store would show no work between two batches of firings, so the ledger is asked.
    ledger.until(lambda: all(ledger.runs()[first : numbers.stop]), "every due schedule", 60)
    time.sleep(AFTERMATH_SECONDS)
    system.finish(numbers[-1], system.has_finished)
    system.verify(numbers.stop)
    results = WorkItem.objects.filter(name="app.Clock").values_list("result_json", flat=True)
    starts = [float(result or 0) - due for result in results]
    expect("whether a job began before its slot", min(starts) < -0.01, False)
    return max(starts)


@transaction.atomic
def _set(numbers: range, slot: datetime) -> None:
    yearly = f"{slot.second} {slot.minute} {slot.hour} {slot.day} {slot.month} *"
    for number in numbers:
        Schedule.objects.set(f"due {number}", plain.Clock, Cron(yearly, tz="UTC", input=number))
