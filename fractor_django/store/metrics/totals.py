"""The counts of all attempts ever recorded, which never fall.

Each attempt is either in a supervisor's own row or, once compaction has taken that row, in a
running total. One transaction moves it and one statement reads both, so it is always counted once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fractor_django.store.backends.database import Database
from fractor_django.store.columns import table_of

from .rollup import ATTEMPTS, FAILURES, TABLES

#: The rows that no total includes yet. They have an index of their own.
NOT_IN_TOTALS = "supervisor_id > 0"


class _Totals(NamedTuple):
    """A table of running totals, and the columns that tell its rows apart."""

    table: str
    keys: tuple[str, ...]


_TOTALS = {
    ATTEMPTS: _Totals("fractor_attempt_total", ("name", "queue", "bucket")),
    FAILURES: _Totals(
        "fractor_failure_total", ("name", "queue", "error_category", "error_severity")
    ),
}


def add(db: Database, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Add to the totals these rows of `table`, which hold its keys and then its sums."""
    (kinds, sums), totals = TABLES[table], _TOTALS[table]
    keys, given = ", ".join(totals.keys), table_of(kinds | dict.fromkeys(sums, "int"))
    raised = ", ".join(f"{name} = total.{name} + excluded.{name}" for name in sums)
    # The rows are sorted, so that two supervisors lock those that they share in the same order.
    db.execute(
        f"""INSERT INTO {totals.table} AS total ({keys}, {", ".join(sums)})
            SELECT {keys}, {_added_up(sums)} FROM {given} AS r
            WHERE true GROUP BY {keys} ORDER BY {keys}
            ON CONFLICT ({keys}) DO UPDATE SET {raised}""",
        rows,
    )


def read(db: Database, table: str) -> list[Any]:
    """The keys of each total of `table`, and then its sums up to this moment."""
    sums, totals = TABLES[table][1], _TOTALS[table]
    keys, columns = ", ".join(totals.keys), ", ".join([*totals.keys, *sums])
    return db.rows(
        f"""SELECT {keys}, {_added_up(sums)} FROM (
                SELECT {columns} FROM {totals.table}
                UNION ALL SELECT {columns} FROM {table} WHERE {NOT_IN_TOTALS}) AS parts
            GROUP BY {keys}"""
    )


def _added_up(sums: Sequence[str]) -> str:
    return ", ".join(f"CAST(sum({name}) AS bigint)" for name in sums)
