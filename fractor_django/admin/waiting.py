"""The dashboard's Waiting section: the work that waits for an event, and answering it."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from fractor_django.api.reading import in_own_schema
from fractor_django.core.serialization.mismatch import type_name
from fractor_django.core.steps import StepKind
from fractor_django.insights.masking import secrets_of_items, start_of
from fractor_django.insights.waits import waits_of
from fractor_django.models import Step, WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import transact
from fractor_django.store.steps.answers import answer

from .event_form import event_form
from .filters import WaitingFilter
from .item_rows import listed_items
from .section import SEND, Route, Section, valid
from .step_rows import history_of
from .typed_form import TypedForm


class WaitingSection(Section):
    """The Waiting tab, whose rows are the work items that are in `ctx.wait_for`."""

    routes = [Route("<int:pk>/", "change"), Route("<int:pk>/send/", "send", SEND)]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        form = WaitingFilter(request.GET)
        paging = form.list_page()
        items = paging.in_order(listed_items(WorkItem.objects.filter(id__in=paging.ids)))
        steps = Step.objects.filter(item__in=paging.ids, state="waiting")
        by_item = {each.item_id: each for each in steps.only("name", "started_at", "due_at")}
        runs = WorkflowRun.objects.filter(id__in={item.run_id for item in items})
        arguments = dict(runs.values_list("id", start_of("arguments_json")))
        rows = [
            (
                *(item, step, item.secrets.text(step.name)),
                item.input_preview or item.secrets.preview(arguments.get(item.run_id)),
            )
            for item in items
            if (step := by_item.get(item.pk))
        ]
        facts = {"filter": form, "paging": paging, "names": sorted(registry.specs)}
        return self.page(request, "waiting", _("Waiting for an event"), rows=rows, **facts)

    def change(self, request: HttpRequest, pk: int, form: TypedForm | None = None) -> HttpResponse:
        item, step = _wait_of(pk)
        if step is None:
            # The admin's log links here, and so does a page that was open before the answer.
            return self.gone(
                request, _("Work item #%d") % pk, _("It waits for no event now."), item
            )
        history = history_of(item, secrets_of_items([pk])[pk], request)
        secrets, name = history.secrets, history.secrets.text(step.name)
        runs = WorkflowRun.objects.filter(pk=item.run_id or 0)
        wait = waits_of([item]).get(pk)
        return self.page(
            request,
            "answer",
            _("%(item)s waits for “%(event)s”") % {"item": item, "event": name},
            item=item,
            step=step,
            obstacle=wait and wait.obstacle,
            type_name=None if step.event_type is Any else type_name(step.event_type),
            form=form or event_form(name, step.event_type),
            input=secrets.shown(item.input_json),
            arguments=secrets.shown(runs.values_list("arguments_json", flat=True).first()),
            history=history,
        )

    def send(self, request: HttpRequest, pk: int) -> HttpResponse:
        (item, step), shown = _wait_of(pk), valid(forms.CharField(), request.POST.get("wait"))
        late = _("Nothing was sent: that wait has been answered, or has ended.")
        # A job that is undone and done again asks anew at the same position.
        if step is None or shown != f"{step.position} {step.started_at.isoformat()}":
            return self.refused(request, late)
        name = secrets_of_items([pk])[pk].text(step.name)
        form = event_form(name, step.event_type, request.POST)
        if not in_own_schema(item)(form.is_valid):
            return self.change(request, pk, form)
        if not transact(lambda db: answer(db, pk, step.position, step.name, form.instance)):
            return self.refused(request, late)
        what = _("Sent “%(event)s” to %(item)s.") % {"event": name, "item": item}
        return self.done(request, (pk, item), what)


def _wait_of(pk: int) -> tuple[Any, Any]:
    """An item, and the record of the event that it waits for. Either may be `None`."""
    item = WorkItem.objects.filter(pk=pk).first()
    step = item and item.waiting_step
    return item, step if step and step.kind == StepKind.EVENT else None
