"""The customer import, and the plain script that it is compared with. Start-up is included."""

import subprocess
import sys
import time
from datetime import date

from django.db import connection

from benchmarks.row import Figures
from benchmarks.systems.fractor import System
from benchmarks.systems.system import expect
from benchmarks.trial import current
from fractor_django.models import DeadLetter
from project.customers.models import Customer

REJECTS_EVERY = 100


def command(system: System, size: int) -> Figures:
    """`manage.py import_customers`, on its own pool."""
    figures = _import(size, "manage.py", "import_customers")
    expect("dead letters", DeadLetter.objects.count(), size // REJECTS_EVERY)
    return figures


def customers(system: System, size: int) -> Figures:
    """The command's time alone."""
    return {"work": command(system, size)["s"]}


def script(system: System, size: int) -> Figures:
    """One process that calls the same rules, and then `bulk_create`."""
    return _import(size, "-m", "benchmarks.import_script")


def _import(size: int, *arguments: str) -> Figures:
    path = current().path("customers.csv")
    with path.open("w") as file:
        file.write("id,name,email,phone,signup_date,country\n")
        for n in range(1, size + 1):
            email = f"C{n}@Example.com" if n % REJECTS_EVERY else "none"
            file.write(f"{n}, ada north,{email},555-{n:07},2024-{n % 12 + 1:02}-15,us\n")
    before, began = _stored_bytes(), time.monotonic()
    subprocess.check_call([sys.executable, *arguments, str(path)])
    seconds, grown = time.monotonic() - began, _stored_bytes() - before
    wanted = [
        (n, "Ada North", f"c{n}@example.com", f"555{n:07}", date(2024, n % 12 + 1, 15), "US")
        for n in range(1, size + 1)
        if n % REJECTS_EVERY
    ]
    found = list(Customer.objects.order_by("id").values_list())
    expect("loaded rows", len(found), len(wanted))
    expect("whether their values are right", found == wanted, True)
    return {"s": seconds, "x the file stored": grown / path.stat().st_size}


def _stored_bytes() -> int:
    """The size of the database, with its free pages and without its write-ahead log."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            if current().on_sqlite
            else "SELECT pg_database_size(current_database())"
        )
        return int(cursor.fetchone()[0])
