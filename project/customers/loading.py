"""Writes customers so that the order in which rows arrive makes no difference."""

from collections.abc import Sequence
from functools import cache
from itertools import chain, starmap
from typing import Any, NamedTuple

import msgspec
from django.db import connection

from .records import CustomerData

# SQLite takes 32,766 parameters in a statement.
ROWS_PER_STATEMENT = 5000

#: A row's turn: its run, its file's number and its line. The latest turn holds an id.
Turn = tuple[int, int, int]


class _Insert(NamedTuple):
    """An INSERT, and what it does with a row that exists."""

    table: str
    columns: tuple[str, ...]
    on_conflict: str


_TURN_OF_ID = ("customer_id", "run_id", "file_number", "line")
# The update changes nothing. It locks an id that is held already, and returns its holder.
_HOLD = _Insert(
    "customers_origin",
    _TURN_OF_ID,
    f"(customer_id) DO UPDATE SET line = held.line RETURNING {', '.join(_TURN_OF_ID)}",
)
_TAKE_OVER = _HOLD._replace(
    on_conflict="""(customer_id) DO UPDATE
    SET run_id = excluded.run_id, file_number = excluded.file_number, line = excluded.line"""
)
_WRITE = _Insert(
    "customers_customer",
    ("id", "name", "email", "phone", "signup_date", "country"),
    """(id) DO UPDATE SET name = excluded.name, email = excluded.email, phone = excluded.phone,
       signup_date = excluded.signup_date, country = excluded.country""",
)
_SUPERSEDE = _Insert("customers_superseded", _TURN_OF_ID, "DO NOTHING")


def upsert(customers: Sequence[CustomerData], run_id: int) -> None:
    """Load rows of one run, in two to four statements. Call it in a transaction.

    Of the rows with one id, the latest import's last one wins. This run's others are `Superseded`.
    """
    # Ids are locked in rising order, so that two transactions cannot deadlock.
    rows = sorted(customers, key=lambda data: (data.id, _turn(data, run_id)))
    latest = {data.id: data for data in rows}
    superseded = [(data.id, *_turn(data, run_id)) for data in rows if latest[data.id] is not data]
    turns = {id: _turn(data, run_id) for id, data in latest.items()}
    taken_over = []
    for id, *holder in _execute(_HOLD, [(id, *turn) for id, turn in turns.items()]):
        held, turn = tuple(holder), turns[id]
        if held > turn:
            superseded.append((id, *turn))
            del latest[id]
        elif held < turn:
            taken_over.append((id, *turn))
            if held[0] == run_id:
                superseded.append((id, *held))
    _execute(_TAKE_OVER, taken_over)
    _execute(_WRITE, [_values(data) for data in latest.values()])
    _execute(_SUPERSEDE, superseded)


def _turn(data: CustomerData, run_id: int) -> Turn:
    return run_id, data.place.file_number, data.place.line


def _values(data: CustomerData) -> tuple[Any, ...]:
    return data.id, data.name, data.email, data.phone, data.signup_date, data.country


def _execute(insert: _Insert, rows: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Run an insert of these rows, and give what it returns. The ORM's upsert returns no holder."""
    returned: list[tuple[Any, ...]] = []
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        source, parameters = _source(insert, rows[start : start + ROWS_PER_STATEMENT])
        with connection.cursor() as cursor:
            cursor.execute(
                f"""INSERT INTO {insert.table} AS held ({", ".join(insert.columns)}) {source}
                    ON CONFLICT {insert.on_conflict}""",
                parameters,
            )
            if cursor.description:
                returned += cursor.fetchall()
    return returned


def _source(insert: _Insert, rows: Sequence[tuple[Any, ...]]) -> tuple[str, list[Any]]:
    """The SQL that gives these rows, and its parameters."""
    table, columns, _ = insert
    if connection.vendor == "postgresql":
        # psycopg and the server both take several times longer over a parameter for each value.
        text = msgspec.json.encode(list(starmap(_record(columns), rows))).decode()
        records = f"json_populate_recordset(NULL::{table}, %s)"
        return f"SELECT {', '.join(columns)} FROM {records}", [text]
    marks = ", ".join([f"({', '.join(['%s'] * len(columns))})"] * len(rows))
    return f"VALUES {marks}", list(chain.from_iterable(rows))


@cache
def _record(columns: tuple[str, ...]) -> type[msgspec.Struct]:
    return msgspec.defstruct("Record", columns)
