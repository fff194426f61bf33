"""The dashboard's Work items section: the list, and one item with its attempts."""

from dataclasses import replace
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from fractor_django import ItemState
from fractor_django.api.reading import captured_for
from fractor_django.core.policies.limit import terms_of
from fractor_django.insights.masking import secrets_of_items
from fractor_django.insights.waits import waits_of
from fractor_django.insights.wording import label_of
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.limits.turns import given_key
from fractor_django.workflow.states import Kind

from . import consequences
from .batch_rows import batch_page
from .cancelling import CancellingSection
from .correction import CorrectionForm
from .failures import masked_failure
from .filters import Filter, ItemFilter
from .item_rows import listed_items, masked_progress, masked_wait
from .section import OPERATE, REPLAY, Route, Section
from .step_rows import history_of

ATTEMPTS = 100


def list_page(
    section: Section, request: HttpRequest, template: str, title: str, form: Filter, **facts: Any
) -> HttpResponse:
    """Render one page of the work items that `form` selects."""
    paging = form.list_page()
    items = paging.in_order(listed_items(WorkItem.objects.filter(id__in=paging.ids)))
    for item in items:
        item.match = form.search and form.search.elements.get(item.pk)
    facts.update(filter=form, paging=paging, items=items, names=sorted(registry.specs))
    return section.page(request, template, title, **facts)


def show_item(section: Section, request: HttpRequest, pk: int) -> HttpResponse:
    """Render an item's page, or say that it is gone, as a letter can be once it is replayed."""
    if item := WorkItem.objects.filter(pk=pk).first():
        return item_page(section, request, item)
    why = _("It is not stored. It may have been pruned, or its job may have started anew.")
    return section.gone(request, _("Work item #%d") % pk, why)


def item_page(
    section: Section, request: HttpRequest, item: WorkItem, form: CorrectionForm | None = None
) -> HttpResponse:
    """Render an item's page. `form` is given to show the errors of a posted correction."""
    of_cancelled_runs = WorkItem.objects.filter(consequences.OF_CANCELLED_RUNS)
    run_cancelled = item.job_id and of_cancelled_runs.filter(pk=item.pk).exists()
    replayable = item.state == ItemState.DEAD and not run_cancelled
    if form is None and replayable and request.user.has_perm(REPLAY):
        form = CorrectionForm.of(item)
    failures = list(item.failures.reverse()[: ATTEMPTS + 1])
    history = history_of(item, secrets_of_items([item.pk])[item.pk], request)
    secrets, is_batch = history.secrets, item.kind == Kind.BATCH
    succeeded = item.state == ItemState.SUCCEEDED
    keys = [item.order_key, *(terms.key for terms in terms_of(item.limits_json))]
    return section.page(
        request,
        "item",
        str(item),
        item=item,
        wait=masked_wait(waits_of([item]).get(item.pk), secrets),
        unique_key=secrets.text(item.unique_key),
        fair_key=secrets.text(given_key(item.fair_key)),
        limit_keys=[secrets.text(key) for key in dict.fromkeys(keys) if key],
        history=history,
        batch=batch_page(item, secrets, request) if is_batch else None,
        input=None if is_batch else secrets.shown(item.input_json),
        result=secrets.shown(item.result_json) if succeeded and not is_batch else None,
        captured=secrets.shown(captured_for(item)),
        checkpoint=secrets.shown(item.checkpoint_json),
        failures=[masked_failure(failure, secrets) for failure in failures[:ATTEMPTS]],
        logs=[replace(entry, message=secrets.text(entry.message)) for entry in item.logs],
        progress=item.progress and masked_progress(item.progress, secrets),
        more_failures=len(failures) > ATTEMPTS,
        run_cancelled=run_cancelled,
        form=form,
    )


class ItemSection(CancellingSection):
    """The Work items tab, where one item can be cancelled, killed or started early."""

    routes = [
        Route("<int:pk>/", "change"),
        Route("<int:pk>/cancel/", "cancel", OPERATE),
        Route("<int:pk>/run-now/", "run_now", OPERATE),
    ]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        form = ItemFilter(request.GET)
        facts = {"unexpanded": form.count_unexpanded(), "elements": form.elements()}
        return list_page(self, request, "items", _("Work items"), form, **facts)

    def change(self, request: HttpRequest, pk: int) -> HttpResponse:
        return show_item(self, request, pk)

    def _cancel_question(self, item: WorkItem) -> tuple[list[str], str]:
        return consequences.of_cancelling(item), _("Cancel the work item")

    def _cancel_answer(self, item: WorkItem, kill: bool) -> str:
        if item.state == ItemState.DEAD:
            said = [_("%s is a dead letter now.") % item]
        elif item.finished:
            said = [_("Cancelled %s.") % item]
        elif unattended := consequences.unattended([item]):
            said = [_("%s is marked as cancelled.") % item, unattended]
        else:
            stops = _("%s is being killed.") if kill else _("%s is still running, asked to stop.")
            said = [stops % item]
        if item.job_id and (run := WorkflowRun.objects.filter(pk=item.run_id).first()):
            if run.finished:
                said.append(_("Its run is now %s.") % label_of(run.state))
            elif run.undoing:
                said.append(_("Its run is being undone."))
            else:
                said += [_("Its run cannot succeed."), consequences.of_dooming(run)]
        return " ".join(said)

    def run_now(self, request: HttpRequest, pk: int) -> HttpResponse:
        item, back = self._find(pk)
        if not item.run_now():
            return self.refused(request, _("%s is not scheduled for later.") % item, back)
        wait = waits_of([item]).get(pk)
        what = f"{_('Made %s ready to run now.') % item} {wait.obstacle if wait else ''}"
        return self.done(request, (pk, item), what.strip(), back)

    def _find(self, pk: int) -> tuple[WorkItem, str]:
        return get_object_or_404(WorkItem, pk=pk), self.url("workitem_change", pk)
