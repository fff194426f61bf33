"""Absurd at its defaults: one task at a time in each process. As a module, this is one worker."""

from typing import Any

import psycopg
from absurd_sdk import Absurd
from absurdctl import BUNDLED_SCHEMA_SQL

from benchmarks.ledger import mark
from benchmarks.trial import current

from .system import Result, StepRacer, run_steps

_connection = psycopg.connect(current().url, autocommit=True)
app = Absurd(_connection)


def _program(numbers: list[int], ctx: Any) -> float:
    return run_steps(lambda number: ctx.step("mark", lambda: mark(number)), *numbers)


app.register_task("program")(_program)


class System(StepRacer):
    """Its schema comes from its own command-line tool."""

    def __init__(self) -> None:
        super().__init__()
        _connection.execute(BUNDLED_SCHEMA_SQL)
        app.create_queue()

    def commands(self) -> list[list[str]]:
        return [["-m", __name__]] * current().processes

    def enqueue_program(self, numbers: range) -> Result:
        task = app.spawn("program", [numbers.start, numbers.stop])["task_id"]
        return lambda: app.fetch_task_result(task).result

    def has_finished(self, jobs: int) -> bool:
        return _count("absurd.t_default WHERE state = 'completed'") >= jobs

    def recorded_steps(self) -> int:
        return _count("absurd.c_default")


def _count(rows: str) -> int:
    return int(_connection.execute(f"SELECT count(*) FROM {rows}".encode()).fetchall()[0][0])


if __name__ == "__main__":
    app.start_worker()
