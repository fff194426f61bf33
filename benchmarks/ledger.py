"""Counts the runs of each job outside the queue, at the same small cost for every system.

Each process has a mapped file with a byte for each job, so no count can be lost to a race.
"""

import mmap
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from .trial import TrialFailed, current

POLL_SECONDS = 0.001
START_SECONDS = 60
PATIENCE_SECONDS = 1800
#: A load may number up to this many jobs for each unit of its size, and some to warm up.
JOBS_PER_UNIT, SPARE_JOBS = 3, 2000

_opening = threading.Lock()
_counts: mmap.mmap | None = None


def mark(number: int) -> int:
    """The body of a job. A process's first call waits until every process has made its first."""
    counts = _counts or _open()
    counts[number] += 1
    return number


def started_at(check_alive: Callable[[], None] = lambda: None) -> float:
    """Wait until every process has reached its first job, and return when the last one did."""

    def all_arrived() -> bool:
        check_alive()
        return len(_files("arrived")) >= current().processes

    until(all_arrived, "a job in every process", START_SECONDS)
    return max(float(path.name.partition("-")[2]) for path in _files("arrived"))


def await_run(number: int, check_alive: Callable[[], None]) -> None:
    """Wait for that job to start. This puts no load on the store."""
    lanes = [_mapped(path) for path in _files("counts")]

    def has_run() -> bool:
        check_alive()
        return any(lane[number] for lane in lanes)

    until(has_run, f"job {number}")


def runs() -> bytes:
    """How often each job has run."""
    lanes = [path.read_bytes() for path in _files("counts")]
    # No byte's sum nears 256, so adding them as long numbers carries nothing over.
    return sum(int.from_bytes(lane) for lane in lanes).to_bytes(max(map(len, lanes), default=0))


def verify(jobs: int) -> None:
    """Raise unless jobs 0 to `jobs` - 1 each ran exactly once, and no other ran."""
    counts = runs()
    never, once = jobs - len(counts[:jobs].replace(b"\0", b"")), counts[:jobs].count(1)
    if once != jobs or any(counts[jobs:]):
        raise TrialFailed(
            f"Of {jobs:,} jobs, {never:,} never ran and {jobs - once - never:,} ran more than "
            f"once. There were {sum(counts[jobs:]):,} runs of other jobs."
        )


def until(condition: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
    """Poll until `condition()` is true. A long wait polls less, to leave the CPU to the workers."""
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        if waited > seconds:
            raise TrialFailed(f"Waited {seconds} s for {what}.")
        time.sleep(max(POLL_SECONDS, waited / 200))


def _open() -> mmap.mmap:
    global _counts
    with _opening:
        if _counts is None:
            path = current().path(f"counts-{os.getpid()}")
            path.write_bytes(bytes(JOBS_PER_UNIT * current().size + SPARE_JOBS))
            current().path(f"arrived-{time.monotonic():.9f}").touch()
            started_at()
            _counts = _mapped(path)
        return _counts


def _files(kind: str) -> list[Path]:
    return list(Path(current().directory).glob(f"{kind}-*"))


def _mapped(path: Path) -> mmap.mmap:
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)
