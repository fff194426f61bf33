"""DBOS on a queue with a 10 ms poll. Run as a module, this is one worker."""

import os
import signal
from typing import Any

import sqlalchemy
from dbos import DBOS, DBOSClient

from benchmarks.ledger import mark
from benchmarks.trial import current

from .system import Result, StepRacer, run_steps

# With no bound, one process takes the whole backlog. With 1, it idles for a poll after each job.
CONCURRENCY = 4
NAME = "bench"

_URL = current().url.replace("postgres://", "postgresql+psycopg://")
_step = DBOS.step(name="mark")(mark)


def _program(first: int, stop: int) -> float:
    return run_steps(_step, first, stop)


DBOS.workflow(name="program")(_program)


class System(StepRacer):
    """The trial's own process makes the tables, and then is only a client."""

    def __init__(self) -> None:
        super().__init__()
        _launch()
        DBOS.register_queue(NAME, worker_concurrency=CONCURRENCY, polling_interval_sec=0.01)
        DBOS.destroy()
        self._client = DBOSClient(system_database_url=_URL)
        self._engine = sqlalchemy.create_engine(_URL, isolation_level="AUTOCOMMIT")
        if current().on_sqlite:
            # As the other systems have. It stays with the file, and each commit is still synced.
            self._value("PRAGMA journal_mode = WAL")

    def commands(self) -> list[list[str]]:
        return [["-m", __name__]] * current().processes

    def enqueue_program(self, numbers: range) -> Result:
        handle = self._client.enqueue(
            {"queue_name": NAME, "workflow_name": "program"}, numbers.start, numbers.stop
        )
        return lambda: handle.get_result()

    def has_finished(self, jobs: int) -> bool:
        return self._count("workflow_status WHERE status = 'SUCCESS'") >= jobs

    def recorded_steps(self) -> int:
        return self._count("operation_outputs")

    def _count(self, rows: str) -> int:
        schema = "" if current().on_sqlite else "dbos."
        return int(self._value(f"SELECT count(*) FROM {schema}{rows}"))

    def _value(self, sql: str) -> Any:
        with self._engine.connect() as connection:
            return connection.exec_driver_sql(sql).scalar()


def _launch() -> None:
    # Under one id, a process that starts would recover the other's running workflows.
    ids = {"application_version": "1", "executor_id": str(os.getpid())}
    DBOS(config={"name": NAME, "system_database_url": _URL, **ids})
    DBOS.launch()


if __name__ == "__main__":
    _launch()
    signal.pause()
