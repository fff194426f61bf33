"""The command `fractor_send`, which sends an event to a work item or a run."""

from argparse import ArgumentParser
from typing import Any

import msgspec
from django.core.exceptions import ObjectDoesNotExist
from django.core.management.base import CommandError

from fractor_django import AlreadyFinished, PayloadError
from fractor_django.core.options import checked_name
from fractor_django.core.serialization.codec import codec_for
from fractor_django.core.steps import StepState
from fractor_django.management.arguments import positive_count
from fractor_django.management.readiness import await_database
from fractor_django.management.reporting import ReportingCommand
from fractor_django.models import Step, WorkflowRun, WorkItem

MOST_NAMES = 10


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
        items = work.items if isinstance(work, WorkflowRun) else WorkItem.objects.filter(pk=work.pk)
        waits = Step.objects.filter(item__in=items.waiting_for_event(), state=StepState.WAITING)
        try:
            wait = (
                waits.filter(name=checked_name(name, "The name of an event"))
                .order_by("started_at")
                .first()
            )
            if wait and not (key and work.events.filter(key=key).exists()):
                _check_fit(wait, options["value"])
            sent = work.send(name, value, key)
        except (AlreadyFinished, ValueError) as error:
            raise CommandError(str(error)) from None
        said = f"Sent {name!r} to {work}." if sent else f"{work} has had the key {key!r} already."
        if sent and not wait:
            others = waits.order_by("name").values_list("name", flat=True).distinct()[:MOST_NAMES]
            said += " Nothing there waits for that name now, so it is kept for a later wait."
            said += f" It waits for {', '.join(map(repr, others))}." if others else ""
        self.report({target: work.pk, "name": name, "sent": sent, "awaited": bool(wait)}, [said])


def _check_fit(wait: Step, text: str) -> None:
    try:
        codec_for(wait.event_type).decode(text, f"The event {wait.name!r}")
    except (PayloadError, ObjectDoesNotExist) as error:
        raise CommandError(f"Nothing was sent, as the job would refuse it. {error}") from None
