"""The filters above each list, and the index that serves each choice of them."""

from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.db.models.functions import Concat
from django.db.models.lookups import IContains, IRegex
from django.utils.translation import gettext_lazy as _

from fractor_django import ErrorCategory, ItemState, RunState
from fractor_django.insights.wording import label_of
from fractor_django.models import DeadLetter, JobRun, WorkflowRun, WorkItem
from fractor_django.models.fields import LARGEST_ID
from fractor_django.models.item import DEAD_BY_ID

from .browsing import NEWEST_FIRST, ListPage, Selection, browse
from .values import SECRET_KEY_PATTERN, start_of

# For each state that has an index of its own, the order of the items in that index.
_ORDERS: dict[str, tuple[str, ...]] = {
    ItemState.READY: ("queue", "priority", "fair_key", "due_at", "id"),
    ItemState.SCHEDULED: ("due_at",),
    ItemState.BLOCKED: ("queue", "state"),
    ItemState.RUNNING: ("supervisor_id",),
    ItemState.DEAD: NEWEST_FIRST,
}


def _hidden_id(label: Any) -> forms.IntegerField:
    return forms.IntegerField(
        label=label, required=False, min_value=0, max_value=LARGEST_ID, widget=forms.HiddenInput
    )


def _text(label: Any, **attributes: Any) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput(attributes))


def _choice(label: Any, values: Any) -> forms.ChoiceField:
    choices = [("", _("Any")), *((str(value), label_of(value)) for value in values)]
    return forms.ChoiceField(label=label, required=False, choices=choices)


class Filter(forms.Form):
    """The form that reads a list page's query string."""

    cursor = _hidden_id(_("Page"))

    def selection(self) -> Selection:
        """The rows that the form selects, once it is valid."""
        raise NotImplementedError

    def list_page(self) -> ListPage:
        """The page to show: an empty one if the form is not valid."""
        if not self.is_valid():
            return ListPage([], None, bounded=False)
        return browse(self.selection(), self.cleaned_data["cursor"])

    def active_fields(self) -> list[forms.BoundField]:
        """The filter fields that the user has set."""
        return [field for field in self if field.name != "cursor" and field.value()]

    def _exactly(self, *names: str, **renamed: str) -> Q:
        columns = {name: name for name in names} | renamed
        given = {column: self.cleaned_data[name] for name, column in columns.items()}
        return Q(**{column: value for column, value in given.items() if value not in (None, "")})


class RunFilter(Filter):
    """The filter of runs. The most selective field that is set picks the index."""

    name = _text(_("Workflow"), list="fractor-names")
    state = _choice(_("State"), RunState)
    parent = _hidden_id(_("Children of run"))

    def selection(self) -> Selection:
        fields = ["parent", "name", "state"]
        best = next((name for name in fields if self._exactly(name)), "name")
        fields.remove(best)
        indexed = WorkflowRun.objects.filter(self._exactly(best))
        return Selection(indexed, rest=self._exactly(*fields))


class _WorkFilter(Filter):
    """The fields and the choice of index that the filters of items and of dead letters share."""

    q = _text(_("Search"), placeholder=_("Name, input, error or #id"), type="search")
    name = _text(_("Name"), list="fractor-names")
    queue = _text(_("Queue"))
    run = _hidden_id(_("Jobs of run"))
    job = _hidden_id(_("Job"))

    def _select(self, items: QuerySet[Any], state: str, rest: Q) -> Selection:
        run, job, text = (self.cleaned_data[name] for name in ("run", "job", "q"))
        name, queue = self._exactly("name"), self._exactly("queue")
        in_state = Q(state=state) if state else Q()
        order = _ORDERS.get(state, NEWEST_FIRST)
        if text.startswith("#") and text[1:].isdecimal() and len(text) < 19:
            rest &= name & queue & self._exactly("run", "job")
            return Selection(items.filter(in_state, id=int(text[1:])), NEWEST_FIRST, rest)
        if run is not None or job is not None:
            jobs = JobRun.objects.filter(self._exactly("run", job="id"))
            indexed = Q(job__in=list(jobs.values_list("id", flat=True))) & in_state
            order, rest = ("job_id", "state", "position"), rest & name & queue
        elif state == ItemState.DEAD:
            indexed, rest = in_state & name if name else DEAD_BY_ID, rest & queue
        elif order[0] == "queue":
            indexed, rest = in_state & queue, rest & name
        elif state in _ORDERS:
            indexed, rest = in_state, rest & name & queue
        else:
            indexed, rest = Q(), rest & in_state & name & queue
        return Selection(items.filter(indexed), order, rest & _mentioning(text))


class ItemFilter(_WorkFilter):
    """The filter of work items in any state."""

    state = _choice(_("State"), ItemState)

    def selection(self) -> Selection:
        return self._select(WorkItem.objects.all(), self.cleaned_data["state"], Q())


class LetterFilter(_WorkFilter):
    """The filter of dead letters, which can also select by their error."""

    error_category = _choice(_("Category"), ErrorCategory)
    error_code = _text(_("Code"))
    group = forms.CharField(label=_("Error group"), required=False, widget=forms.HiddenInput)

    def selection(self) -> Selection:
        rest = self._exactly("error_category", "error_code", group="last_failure__fingerprint")
        return self._select(DeadLetter.any_state.all(), ItemState.DEAD, rest)


def _mentioning(text: str) -> Q:
    if not text:
        return Q()
    start = start_of("input_json")
    given = Concat(start, start_of("run__arguments_json"))
    # Searching text that may hold a secret would let anyone guess it, a letter at a time.
    in_input = Q(IContains(start, text)) & ~Q(IRegex(start, SECRET_KEY_PATTERN))
    in_error = Q(last_failure__error_message__icontains=text, child_run=None)
    in_error &= ~Q(IRegex(given, SECRET_KEY_PATTERN))
    return Q(name__icontains=text) | Q(unique_key=text) | in_input | in_error
