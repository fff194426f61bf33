"""chancy on its async executor, with its timers cut short. Run as a module, this is one worker."""

import asyncio
import logging
import sys
from typing import Any

import psycopg
from chancy import Chancy, Queue, Worker, job
from chancy.plugins.leadership import ImmediateLeadership, Leadership
from chancy.plugins.workflow import Workflow, WorkflowPlugin

from benchmarks.ledger import mark
from benchmarks.trial import current

from .system import JoinRacer, Result

CONCURRENCY = 500
FLUSH_SECONDS = 0.01


async def no_op(*, number: int) -> None:
    """Only marks the ledger."""
    mark(number)


def _job(number: int) -> Any:
    return job()(no_op).job.with_kwargs(number=number)


def _connect(leader: bool) -> Any:
    # Only the leader advances workflows. The election, which takes a minute, is skipped.
    leadership = ImmediateLeadership() if leader else Leadership(poll_interval=3600, timeout=7200)
    chosen, log = [WorkflowPlugin(), leadership], logging.getLogger(__name__)
    return Chancy(current().url, plugins=chosen, no_default_plugins=True, log=log)


class System(JoinRacer):
    """Its jobs have no results, so its join reads none."""

    prefetch = CONCURRENCY

    def __init__(self) -> None:
        super().__init__()
        self._run = asyncio.Runner().run
        self._app = self._run(_connect(leader=False).__aenter__())
        self._run(self._app.migrate())
        queue = Queue(
            "default",
            concurrency=CONCURRENCY,
            executor=Chancy.Executor.Async,
            polling_interval=1,
            eager_polling=True,
        )
        self._run(self._app.declare(queue))
        self._observer = psycopg.connect(current().url, autocommit=True)

    def commands(self) -> list[list[str]]:
        return [["-m", __name__, "leader"], ["-m", __name__]]

    def enqueue_many(self, numbers: range) -> None:
        async def push() -> None:
            async for _ in self._app.push_many([_job(number) for number in numbers]):
                pass

        self._run(push())

    def fan_out(self, numbers: range) -> Result:
        workflow = Workflow("fan_out").add_group([(str(n), _job(n)) for n in numbers])
        workflow.add("join", _job(numbers.stop), [str(n) for n in numbers])
        self._run(WorkflowPlugin.push(self._app, workflow))
        total = f"""SELECT sum(number) FROM (
                        SELECT (kwargs ->> 'number')::int AS number FROM chancy_jobs
                        WHERE state = 'succeeded') AS done
                    WHERE number >= {numbers.start} AND number < {numbers.stop}"""
        return lambda: None if self.waiting() else self._value(total)

    def waiting(self) -> int:
        return self._value("SELECT count(*) FROM chancy_jobs WHERE state <> 'succeeded'")

    def has_finished(self, jobs: int) -> bool:
        return not self.waiting()

    def _value(self, sql: str) -> int:
        [(value,)] = self._observer.execute(sql.encode())
        return int(value)


async def _work(leader: bool) -> None:
    async with _connect(leader) as app:
        worker = Worker(app)
        worker.send_outgoing_interval = FLUSH_SECONDS
        async with worker:
            await worker.wait_for_shutdown()


if __name__ == "__main__":
    asyncio.run(_work("leader" in sys.argv))
