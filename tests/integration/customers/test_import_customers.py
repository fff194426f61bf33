import json
import os
from contextlib import suppress
from datetime import date
from io import StringIO

import psutil
import pytest
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection

from fractor_django.models import DeadLetter, JobRun, WorkflowRun
from project.customers.models import Customer
from tests.processes import until

SAMPLES = sorted((settings.BASE_DIR / "project/customers/samples").glob("*.csv"))


def row(number, name="Ada", email="ada@example.com", day="2024-01-15"):
    return f"{number},{name},{email},555-1234,{day},us"


def test_the_samples_give_the_same_customers_when_imported_twice(transactional_db, capfd):
    call_command("import_customers", *SAMPLES, "--json", "--as-of=2024-10-15")
    assert json.loads(capfd.readouterr().out) == {
        "files": 2,
        "extracted": 10,
        "loaded": 7,
        "rejected": 3,
        "processing_errors": 0,
        "success_rate": 70.0,
    }
    first = list(Customer.objects.order_by("id").values_list())
    assert [values[0] for values in first] == [101, 102, 103, 105, 201, 202, 203]
    maren = ("Maren Holt", "maren.holt@example.com", "2025550114", date(2023, 2, 11), "US")
    assert first[0][1:] == maren
    assert DeadLetter.objects.filter(error_category="validation").count() == 3

    call_command("import_customers", *SAMPLES, "--as-of=2024-10-15")
    out, err = capfd.readouterr()
    assert list(Customer.objects.order_by("id").values_list()) == first
    assert "shop.csv, line 7: name is missing; phone '0142' has fewer than 7 digits" in out
    assert out.endswith("success_rate: 70.0\nerrors by category: validation 3\n")
    assert all(stage in err for stage in ("extract", "transform", "validate", "load"))


@pytest.mark.any_database
def test_bad_files_load_nothing_and_fail_the_command_while_the_others_load(start, save, tmp_path):
    good = save(row(1, day="03/04/2024"), row(2, day="2999-01-01"), name="good.csv")
    torn = save(*map(row, range(10, 3000)), '7,"Ada', row(8), name="torn.csv")
    missing = tmp_path / "no\x1b[2Jsuch.csv"
    command = start("import_customers", missing, torn, good, "--date-order=dmy")

    assert command.wait() == 1
    assert list(Customer.objects.values_list("id", "signup_date")) == [(1, date(2024, 4, 3))]
    assert "such.csv: No such file or directory" in command.output
    assert "torn.csv: line 2992 has a quote that is never closed" in command.output
    assert "loaded: 1\nrejected: 1\nprocessing_errors: 2\n" in command.output
    assert WorkflowRun.objects.get().state == "failed"
    assert "Traceback" not in command.output
    assert "\x1b" not in command.output


def test_of_rows_with_one_id_the_last_one_given_wins(transactional_db, save):
    # The long file is read last, so its rows arrive last.
    long = save(*(row(number % 50, "Early") for number in range(600)), name="long.csv")
    short = save(row(7, "Middle"), row(7, "Last"), name="short.csv")
    call_command("import_customers", long, short, stdout=(out := StringIO()), stderr=StringIO())
    assert "loaded: 50\n" in out.getvalue() and "superseded: 552\n" in out.getvalue()
    assert Customer.objects.count() == 50
    assert Customer.objects.get(id=7).name == "Last"


@pytest.mark.parametrize("option", ["--as-of=tomorrow", "--encoding=hex", "--date-order=ymd"])
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(CommandError, match=option.partition("=")[0]):
        call_command("import_customers", "a.csv", option)


@pytest.fixture
def second_writes_are_marked(transactional_db):
    """An upsert hides a repeat, so the database sets the country of any updated row to TWICE."""
    if connection.vendor == "sqlite":
        create = """CREATE TRIGGER twice AFTER UPDATE ON customers_customer BEGIN
                    UPDATE customers_customer SET country = 'TWICE' WHERE id = new.id; END"""
        drop = "DROP TRIGGER twice"
    else:
        create = """CREATE FUNCTION twice() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN new.country = ''TWICE''; RETURN new; END';
                    CREATE TRIGGER twice BEFORE UPDATE ON customers_customer
                    FOR EACH ROW EXECUTE FUNCTION twice()"""
        drop = "DROP FUNCTION twice CASCADE"
    with connection.cursor() as cursor:
        cursor.execute(create)
    yield
    with connection.cursor() as cursor:
        cursor.execute(drop)


def largest_process_until(command, done):
    """The most resident bytes that any of the command's processes had."""
    peak = 0

    def look():
        nonlocal peak
        with suppress(psutil.Error):
            for process in (psutil.Process(command.pid), *command.children()):
                peak = max(peak, process.memory_info().rss)
        return done() or command.process.poll() is not None

    until(look, timeout=900, every=0.25)
    return peak


def rows(first, count):
    """One in a hundred is invalid."""
    numbers = range(first, first + count)
    return (row(n, email=f"c{n}@example.com" if n % 100 else "none") for n in numbers)


@pytest.fixture
def check_import_killed_halfway(second_writes_are_marked, start, save):
    """Imports so many rows, with a kill halfway. Gives the most bytes that a process had."""

    def check(count):
        half, invalid = count // 2, count // 100
        valid = count - invalid
        files = [save(*rows(first, half), name=f"{first}.csv") for first in (0, half)]
        # The second file is a pipe that nobody writes to, so the import cannot end before the kill.
        os.rename(files[1], kept := f"{files[1]}.kept")
        os.mkfifo(files[1])
        command = start("import_customers", *files)
        halfway = JobRun.objects.filter(name="load", succeeded__gte=half // 4)
        peak = largest_process_until(command, halfway.exists)
        command.kill()
        os.replace(kept, files[1])
        loaded = Customer.objects.filter(id__lt=count)
        assert half // 4 <= loaded.count() < half

        worker = start("fractor_worker", "--burst", "--verbosity=0")
        peak = max(peak, largest_process_until(worker, lambda: False))
        assert worker.wait() == 0
        report = WorkflowRun.objects.latest("id").output["report"]
        assert (report.loaded, report.rejected, report.processing_errors) == (valid, invalid, 0)
        assert set(loaded.values_list("id", flat=True)) == {n for n in range(count) if n % 100}
        loaded.filter(id=1).update(name="Marked On Purpose")
        assert list(loaded.filter(country="TWICE").values_list("id", flat=True)) == [1]
        return peak

    return check


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.any_database
def test_an_import_killed_halfway_loads_each_valid_row_once(check_import_killed_halfway):
    check_import_killed_halfway(24_000)


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_large_import_killed_halfway_runs_in_flat_memory(
    check_import_killed_halfway, start, save
):
    small = start("import_customers", save(*rows(10**6, 10_000), name="small.csv"))
    small_peak = largest_process_until(small, lambda: False)
    assert small.wait() == 0
    assert check_import_killed_halfway(200_000) < small_peak + 30 * 2**20
