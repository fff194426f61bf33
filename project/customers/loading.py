"""Writes customers so that the order in which rows arrive makes no difference."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db import connection

from .records import CustomerData

# SQLite takes 32,766 parameters in a statement.
ROWS_PER_STATEMENT = 5000

#: A row's turn: its run, its file's number and its line. The latest turn holds an id.
Turn = tuple[int, int, int]

_ORIGINS = "INSERT INTO customers_origin AS held (customer_id, run_id, file_number, line) VALUES {}"
# The update changes nothing. It locks an id that is held already, and returns its holder.
_HOLD = f"""{_ORIGINS} ON CONFLICT (customer_id) DO UPDATE SET line = held.line
    RETURNING customer_id, run_id, file_number, line"""
_TAKE_OVER = f"""{_ORIGINS} ON CONFLICT (customer_id) DO UPDATE
    SET run_id = excluded.run_id, file_number = excluded.file_number, line = excluded.line"""
_WRITE = """
    INSERT INTO customers_customer (id, name, email, phone, signup_date, country) VALUES {}
    ON CONFLICT (id) DO UPDATE
    SET name = excluded.name, email = excluded.email, phone = excluded.phone,
        signup_date = excluded.signup_date, country = excluded.country"""
_SUPERSEDE = """
    INSERT INTO customers_superseded (customer_id, run_id, file_number, line) VALUES {}
    ON CONFLICT DO NOTHING"""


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


def _execute(sql: str, rows: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Run an insert of these rows, and give what it returns. The ORM's upsert returns no holder."""
    returned: list[tuple[Any, ...]] = []
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        part = rows[start : start + ROWS_PER_STATEMENT]
        marks = ", ".join([f"({', '.join(['%s'] * len(part[0]))})"] * len(part))
        with connection.cursor() as cursor:
            cursor.execute(sql.format(marks), list(chain.from_iterable(part)))
            if cursor.description:
                returned += cursor.fetchall()
    return returned
