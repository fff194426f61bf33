"""`manage.py import_customers FILE...`"""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError
from dataclasses import asdict
from datetime import date
from typing import Any, get_args

from django.core.management.base import BaseCommand, CommandError, OutputWrapper

from fractor_django import PayloadError, WorkerStartError, WorkflowFailed
from fractor_django.core.text import printable
from fractor_django.management.progress import run_progress
from fractor_django.management.readiness import await_database
from fractor_django.models import DeadLetter, WorkflowRun
from project.customers.dates import DateOrder
from project.customers.report import summarise
from project.customers.rules import REJECTED
from project.customers.workflows import ImportCustomers

MOST_LISTED = 20


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"must be a date as YYYY-MM-DD, not {text!r}") from None


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"{name!r} is not the name of a text encoding") from None
    return name


class Command(BaseCommand):
    """Exits 1 if a file or a stage failed. Rejected rows alone do not fail it."""

    help = "Imports customers from CSV files. A rejected row becomes a dead letter."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("files", nargs="+", metavar="FILE", help="Where ids repeat, the last row wins.")
        add("--as-of", type=_day, metavar="DATE", help="Reject later sign-ups. Default: today.")
        add("--date-order", choices=get_args(DateOrder), help="If a file's dates don't show it.")
        add("--encoding", type=_encoding, help="Such as cp1252. Default: UTF-8.")
        add("--json", action="store_true", help="Print the figures as JSON, the rest to stderr.")

    def handle(self, *args: Any, **options: Any) -> None:
        await_database(patient=False)
        run = self._import(options)
        figures = asdict(summarise(run))
        del figures["counted_at"]
        by_category = figures.pop("errors_by_category")
        asides = {name: figures.pop(name) for name in ("superseded", "discarded")}
        self.stderr.style_func = None
        prose = self.stderr if options["json"] else self.stdout
        letters = DeadLetter.objects.filter(run=run)
        _list(prose, f"Rejected rows of run {run.pk}", letters.filter(error_code=REJECTED))
        _list(self.stderr, "Processing errors", letters.exclude(error_code=REJECTED))
        if options["json"]:
            self.stdout.write(json.dumps(figures))
        else:
            for name, value in figures.items():
                self.stdout.write(f"{name}: {value}")
        for name, count in asides.items():
            if count:
                prose.write(f"{name}: {count}")
        counts = ", ".join(f"{category} {count}" for category, count in by_category.items())
        prose.write(f"errors by category: {counts or 'none'}")
        if figures["processing_errors"] or run.state != "succeeded":
            raise CommandError(f"Run {run.pk} did not import everything that it was given.")

    def _import(self, options: dict[str, Any]) -> WorkflowRun:
        try:
            workflow = ImportCustomers(
                # Any supervisor may take part in the run, from any working directory.
                paths=list(dict.fromkeys(map(os.path.abspath, options["files"]))),
                as_of=options["as_of"],
                date_order=options["date_order"],
                encoding=options["encoding"],
            )
            with run_progress(self.stderr) as watch:
                return workflow.run(watch=watch if options["verbosity"] else None)
        except WorkflowFailed as failure:
            run: WorkflowRun = failure.run
            return run
        except (PayloadError, WorkerStartError) as error:
            raise CommandError(str(error)) from None
        except KeyboardInterrupt:
            raise CommandError(
                "Interrupted. `manage.py fractor_worker --burst` finishes the import.",
                returncode=130,
            ) from None


def _list(stream: OutputWrapper, title: str, letters: Any) -> None:
    if not (count := letters.count()):
        return
    stream.write(f"{title}:")
    for letter in letters.select_related("last_failure").order_by("position")[:MOST_LISTED]:
        # A row's message has only its file's name, which two files may share.
        folder = os.path.dirname(letter.error_context.get("file", ""))
        stream.write(f"  {printable(os.path.join(folder, letter.error_message))}")
    if count > MOST_LISTED:
        stream.write(f"  and {count - MOST_LISTED:,} more, among the dead letters in the admin")
