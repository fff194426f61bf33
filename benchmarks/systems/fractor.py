"""Our side: the public API and `manage.py fractor_worker`, with no `FRACTOR` setting."""

from typing import Any

from django.db import connections

from benchmarks.app import workers, workflows
from benchmarks.trial import current
from fractor_django import Queue
from fractor_django.models import WorkflowRun, WorkItem

from .system import FlowRacer, Result, expect

# Each part matches a partial index.
_UNFINISHED = """
    SELECT EXISTS (SELECT 1 FROM fractor_item WHERE state = 'ready')
        OR EXISTS (SELECT 1 FROM fractor_item WHERE state = 'running')
        OR EXISTS (SELECT 1 FROM fractor_item WHERE state = 'scheduled' OR state = 'blocked')
        OR EXISTS (SELECT 1 FROM fractor_run WHERE state IN ('pending', 'running'))"""


class System(FlowRacer):
    """`worker` is the job that `enqueue_many` stores."""

    # A supervisor that stops by itself reaps its children, so their peak memory is counted.
    grace_seconds = 10
    worker: Any = workers.NoOp

    def __init__(self) -> None:
        super().__init__()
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
        workers.NoOp.enqueue(number)

    def enqueue_clock(self, number: int) -> Result:
        item = workers.Clock.enqueue(number)
        return lambda: item.wait(10).result

    def chain(self, first: int) -> Result:
        return self._output(workflows.Chain(first=first).enqueue(), "last")

    def fan_out(self, numbers: range) -> Result:
        run = workflows.FanOut(first=numbers.start, stop=numbers.stop).enqueue()
        return self._output(run, "join")

    def waiting(self) -> int:
        return Queue("default").size()

    def has_finished(self, jobs: int = 0) -> bool:
        self._observer.execute(_UNFINISHED)
        return not self._observer.fetchone()[0]

    def verify(self, jobs: int, state: str = "succeeded") -> None:
        super().verify(jobs)
        ended = WorkItem.objects.filter(id__gt=self._history, state=state).exclude(kind="plan")
        expect(f"{state} items", ended.count(), jobs)

    def _output(self, run: WorkflowRun, job: str) -> Result:
        return lambda: run.output[job] if self.has_finished() else None
