"""Batches of no-ops. Each load gives the seconds of its parts."""

import time
from typing import Any

from benchmarks import ledger
from benchmarks.app.workers import batches
from benchmarks.row import Figures
from benchmarks.systems.fractor import System
from benchmarks.systems.system import expect

from .own import release
from .shared import warm_up


def batched_map(system: System, size: int, workflow: Any = batches.BatchedMap) -> Figures:
    """From enqueue to the end of a run that is one map."""
    first = warm_up(system)
    began, run = time.monotonic(), workflow(first=first, stop=first + size).enqueue()
    seconds = system.finish(first + size - 1, system.has_finished) - began
    ledger.verify(first + size)
    run.refresh_from_db()
    expect("succeeded elements", run.jobs["spread"].succeeded, size)
    outputs = list(run.output["spread"])
    expect("whether the outputs are right", outputs == list(range(first, first + size)), True)
    return {"work": seconds}


def unbatched_map(system: System, size: int) -> Figures:
    """The same map with a work item for each element."""
    return batched_map(system, size, batches.UnbatchedMap)


def batched_items(system: System, size: int) -> Figures:
    """No-ops that are enqueued apart, and run a hundred at a time."""
    return {"work": release(system, batches.Batched, warm_up(system), size)}
