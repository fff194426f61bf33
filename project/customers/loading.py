"""Writes a customer so that the order in which rows arrive makes no difference."""

from django.db import connection

from .records import CustomerData

# The ORM's upsert takes no condition. On PostgreSQL this also locks the id until the commit.
_TAKE_TURN = """
    INSERT INTO customers_origin AS held (customer_id, run_id, file_number, line)
    VALUES (%s, %s, %s, %s)
    ON CONFLICT (customer_id) DO UPDATE
    SET run_id = excluded.run_id, file_number = excluded.file_number, line = excluded.line
    WHERE (held.run_id, held.file_number, held.line)
       <= (excluded.run_id, excluded.file_number, excluded.line)"""

_UPSERT = """
    INSERT INTO customers_customer (id, name, email, phone, signup_date, country)
    VALUES (%s, %s, %s, %s, %s, %s)
    ON CONFLICT (id) DO UPDATE
    SET name = excluded.name, email = excluded.email, phone = excluded.phone,
        signup_date = excluded.signup_date, country = excluded.country"""


def upsert(data: CustomerData, run_id: int) -> None:
    """Of the rows with one id, the latest import's last one wins. Call it in a transaction."""
    with connection.cursor() as cursor:
        cursor.execute(_TAKE_TURN, [data.id, run_id, data.place.file_number, data.place.line])
        if cursor.rowcount:
            values = (data.name, data.email, data.phone, data.signup_date, data.country)
            cursor.execute(_UPSERT, [data.id, *values])
