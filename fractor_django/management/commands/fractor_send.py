"""The command `fractor_send`, which sends an event to a work item or a run."""

from argparse import ArgumentParser
from typing import Any

import msgspec
from django.core.management.base import CommandError

from fractor_django import AlreadyFinished
from fractor_django.management.arguments import positive_count
from fractor_django.management.readiness import await_database
from fractor_django.management.reporting import ReportingCommand
from fractor_django.models import WorkflowRun, WorkItem


class Command(ReportingCommand):
    help = "Sends an event to a work item or a run, for its ctx.wait_for."

    def add_arguments(self, parser: ArgumentParser) -> None:
        to = parser.add_mutually_exclusive_group(required=True)
        to.add_argument("--item", type=positive_count, metavar="ID")
        to.add_argument("--run", type=positive_count, metavar="ID")
        parser.add_argument("name", help="The event's name.")
        parser.add_argument("value", nargs="?", default="null", help="JSON. Default: null.")
        parser.add_argument("--key", help="A second event with this key is ignored.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            value = msgspec.json.decode(options["value"])
        except (ValueError, RecursionError) as error:
            raise CommandError(
                f"The value is not JSON: {error}. Text needs its own quotes, as in '\"yes\"'."
            ) from None
        await_database(patient=False)
        target, name, key = "item" if options["item"] else "run", options["name"], options["key"]
        model = WorkItem if target == "item" else WorkflowRun
        if (work := model.objects.filter(pk=options[target]).first()) is None:
            raise CommandError(f"There is no {target} {options[target]}.")
        try:
            sent = work.send(name, value, key)
        except (AlreadyFinished, ValueError) as error:
            raise CommandError(str(error)) from None
        said = f"Sent {name!r} to {work}." if sent else f"{work} has had the key {key!r} already."
        self.report({target: work.pk, "name": name, "sent": sent}, [said])
