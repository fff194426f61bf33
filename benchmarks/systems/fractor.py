"""Our side: the public API and `manage.py fractor_worker`, with no `FRACTOR` setting."""

import time
from contextlib import suppress
from typing import Any

import psutil
from django.db import connections

from benchmarks.app import workflows
from benchmarks.app.workers import plain
from benchmarks.trial import TrialFailed, current
from fractor_django import Queue
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem

from .system import FlowRacer, ModelRacer, Result, StepRacer, expect

# Each part matches a partial index.
_BUSY = """
    SELECT EXISTS (SELECT 1 FROM fractor_item WHERE state = 'ready')
        OR EXISTS (SELECT 1 FROM fractor_item WHERE state = 'running')"""
_UNFINISHED = f"""{_BUSY}
        OR EXISTS (SELECT 1 FROM fractor_item WHERE state = 'scheduled' OR state = 'blocked')
        OR EXISTS (SELECT 1 FROM fractor_run WHERE state IN ('pending', 'running'))"""

_BACKENDS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
        AND client_addr = inet_server_addr()"""


class System(FlowRacer, StepRacer, ModelRacer):
    """`worker` is the job that `enqueue_many` stores."""

    # A supervisor that stops by itself reaps its children, so their peak memory is counted.
    grace_seconds = 10
    worker: Any = plain.NoOp
    #: Whether `cpu_seconds` includes PostgreSQL's backends, if they are on this machine.
    counts_server = False
    #: Whether the load's jobs die on purpose. Otherwise a dead letter fails the trial.
    expects_dead = False

    def __init__(self) -> None:
        super().__init__()
        self._checked_at = time.monotonic()
        self._history = WorkItem.objects.order_by("id").values_list("id", flat=True).last() or 0
        self._observer = connections.create_connection("default").cursor()
        if not current().on_sqlite:
            # A new table has no statistics, and a scan of it would delay the clock.
            self._observer.execute("SET enable_seqscan = off")

    def commands(self) -> list[list[str]]:
        return [["manage.py", "fractor_worker", "--processes=2"]] * current().supervisors

    def enqueue_many(self, numbers: range) -> None:
        self.worker.enqueue_many(numbers)

    def enqueue(self, number: int) -> None:
        plain.NoOp.enqueue(number)

    def enqueue_clock(self, number: int) -> Result:
        item = plain.Clock.enqueue(number)
        return lambda: item.wait(10).result

    def chain(self, first: int) -> Result:
        return self._output(workflows.Chain(first=first).enqueue(), "last")

    def fan_out(self, numbers: range) -> Result:
        run = workflows.FanOut(first=numbers.start, stop=numbers.stop).enqueue()
        return self._output(run, "join")

    def enqueue_program(self, numbers: range) -> Result:
        from benchmarks.app.workers.programs import program

        item = program.enqueue(numbers.start, numbers.stop)
        return lambda: item.wait(10).result

    def enqueue_saves(self, numbers: range) -> None:
        plain.Save.enqueue_many(numbers)

    def recorded_steps(self) -> int:
        self._observer.execute("SELECT count(*) FROM fractor_step")
        return int(self._observer.fetchone()[0])

    def is_idle(self) -> bool:
        """Whether nothing is ready or running. Items may still sleep or wait."""
        self._observer.execute(_BUSY)
        return not self._observer.fetchone()[0]

    def cpu_seconds(self) -> float:
        seconds = super().cpu_seconds()
        if self.counts_server and not current().on_sqlite:
            self._observer.execute(_BACKENDS)
            for (pid,) in self._observer.fetchall():
                with suppress(psutil.NoSuchProcess):
                    seconds += sum(psutil.Process(pid).cpu_times()[:2])
        return seconds

    def waiting(self) -> int:
        return Queue("default").size()

    def has_finished(self, jobs: int = 0) -> bool:
        self._observer.execute(_UNFINISHED)
        return not self._observer.fetchone()[0]

    def verify(self, jobs: int, state: str = "succeeded") -> None:
        super().verify(jobs)
        ended = WorkItem.objects.filter(id__gt=self._history, state=state).exclude(kind="plan")
        expect(f"{state} items", ended.count(), jobs)

    def _check_alive(self) -> None:
        super()._check_alive()
        if not self.expects_dead and time.monotonic() > self._checked_at + 2:
            self._checked_at = time.monotonic()
            if letter := DeadLetter.objects.first():
                raise TrialFailed(f"{letter} has died: {letter.error_message}")

    def _output(self, run: WorkflowRun, job: str) -> Result:
        return lambda: run.output[job] if self.has_finished() else None
