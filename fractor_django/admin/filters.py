"""The filters above each list, and the index that serves each choice of them."""

from typing import Any

from django import forms
from django.db.models import F, Q, QuerySet, Sum, TextField, Value
from django.db.models.functions import Concat
from django.utils.translation import gettext_lazy as _

from fractor_django import ErrorCategory, ItemState, RunState
from fractor_django.insights.keys import REACH
from fractor_django.insights.wording import label_of
from fractor_django.models import DeadLetter, Feed, JobRun, Schedule, Step, WorkflowRun, WorkItem
from fractor_django.models.fields import LARGEST_ID
from fractor_django.models.item import DEAD_BY_ID
from fractor_django.models.schedule import FAILING
from fractor_django.models.step import parked
from fractor_django.registry import registry

from .browsing import NEWEST_FIRST, ListPage, Selection, browse
from .search import ItemSearch, RunSearch, ScheduleSearch, Search, WaitingSearch
from .unexpanded import Elements, find_elements

# For each state that has an index of its own, the order of the items in that index.
_ORDERS: dict[str, tuple[str, ...]] = {
    ItemState.READY: ("queue", "priority", "fair_key", "due_at", "id"),
    ItemState.SCHEDULED: ("due_at",),
    ItemState.BLOCKED: ("queue", "state"),
    ItemState.RUNNING: ("supervisor_id",),
    ItemState.DEAD: NEWEST_FIRST,
}
_PAGING = ("cursor", "element", "tenants")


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
    #: The search that `list_page` has made.
    search: Search | None = None

    def selection(self) -> Selection:
        """The rows that the form selects, once it is valid."""
        raise NotImplementedError

    def list_page(self) -> ListPage:
        """The page to show: an empty one if the form is not valid."""
        if not self.is_valid():
            return ListPage([])
        selection = self.selection()
        self.search = selection.search
        return browse(selection, self.cleaned_data["cursor"])

    def active_fields(self) -> list[forms.BoundField]:
        """The filter fields that the user has set."""
        return [field for field in self if field.name not in _PAGING and field.value()]

    def _exactly(self, *names: str, **renamed: str) -> Q:
        columns = {name: name for name in names} | renamed
        given = {column: self.cleaned_data[name] for name, column in columns.items()}
        return Q(**{column: value for column, value in given.items() if value not in (None, "")})


class RunFilter(Filter):
    """The filter of runs. The most selective field that is set picks the index."""

    q = _text(_("Search"), placeholder=_("Name, arguments or #id"), type="search")
    name = _text(_("Workflow"), list="fractor-names")
    state = _choice(_("State"), RunState)
    parent = _hidden_id(_("Children of run"))

    def selection(self) -> Selection:
        name, text = self.cleaned_data["name"], self.cleaned_data["q"]
        full = [each for each in registry.workflows if name in (each, each.partition(".")[2])]
        names = [stored for each in full or [name] for stored in registry.all_names(each)]
        named = Q(name=names[0]) if len(names) == 1 else Q(name__in=names)
        terms = [_by_id(text), self._exactly("parent"), named if name else Q()]
        best, *rest = [*filter(None, [*terms, self._exactly("state")]), Q()]
        search = RunSearch(text) if text and not _by_id(text) else None
        return Selection(
            WorkflowRun.objects.filter(best), NEWEST_FIRST, Q(*filter(None, rest)), search
        )


class _WorkFilter(Filter):
    """The fields and the choice of index that the filters of items and of dead letters share."""

    q = _text(_("Search"), placeholder=_("Name, input, result, error or #id"), type="search")
    name = _text(_("Name"), list="fractor-names")
    queue = _text(_("Queue"))
    run = _hidden_id(_("Jobs of run"))
    job = _hidden_id(_("Job"))

    def _select(self, items: QuerySet[Any], state: str, rest: Q) -> Selection:
        run, job, text = (self.cleaned_data[name] for name in ("run", "job", "q"))
        name, queue = self._named(), self._exactly("queue")
        in_state = Q(state=state) if state else Q()
        order = _ORDERS.get(state, NEWEST_FIRST)
        if _by_id(text):
            rest &= name & queue & self._exactly("run", "job")
            return Selection(items.filter(in_state, _by_id(text)), NEWEST_FIRST, rest)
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
        return Selection(items.filter(indexed), order, rest, ItemSearch(text) if text else None)

    def _named(self) -> Q:
        """The name is a stored one, or any shorter one that stands for a worker or for jobs."""
        name = self.cleaned_data["name"]
        names = registry.stored_names(name) if name else []
        return Q(name__in=names) if names else Q()


class ItemFilter(_WorkFilter):
    """The filter of work items in any state."""

    state = _choice(_("State"), ItemState)
    element = _hidden_id(_("Page"))

    def selection(self) -> Selection:
        return self._select(WorkItem.objects.all(), self.cleaned_data["state"], Q())

    def count_unexpanded(self) -> int:
        """How many elements that the filters let through are not work items yet."""
        count: int = self._pending_pages().aggregate(count=Sum("size", default=0))["count"]
        return count

    def elements(self) -> Elements | None:
        """A page of those elements, if the user has asked for them."""
        if not self.is_valid() or self.cleaned_data["element"] is None:
            return None
        given = self.cleaned_data
        return find_elements(self._pending_pages(), given["q"], given["element"])

    def _pending_pages(self) -> QuerySet[Any]:
        pages: QuerySet[Any] = Feed.objects.all()
        given = self.cleaned_data if self.is_valid() else None
        waiting = ("", ItemState.READY, ItemState.BLOCKED)
        if not given or given["state"] not in waiting or _by_id(given["q"]):
            return pages.none()
        if given["name"]:
            pages = pages.alias(
                name=Concat("job__run__name", Value("."), "job__name", output_field=TextField())
            )
        return pages.filter(self._named(), self._exactly("queue", "job", run="job__run"))


class LetterFilter(_WorkFilter):
    """The filter of dead letters, which can also select by their error."""

    error_category = _choice(_("Category"), ErrorCategory)
    error_code = _text(_("Code"))
    group = forms.CharField(label=_("Error group"), required=False, widget=forms.HiddenInput)

    def selection(self) -> Selection:
        rest = self._exactly("error_category", "error_code", group="last_failure__fingerprint")
        return self._select(DeadLetter.any_state.all(), ItemState.DEAD, rest)


class WaitingFilter(_WorkFilter):
    """The filter of the items that wait for an event, the longest waiting first."""

    q = _text(_("Search"), placeholder=_("Name, event, input or #id"), type="search")
    job = None  # type: ignore[assignment]

    def selection(self) -> Selection:
        text = self.cleaned_data["q"]
        waits = Step.objects.filter(state="waiting", kind="event").annotate(id=F("item_id"))
        names = registry.stored_names(name) if (name := self.cleaned_data["name"]) else []
        rest = parked("item__") & self._exactly(queue="item__queue")
        rest &= Q(item__name__in=names) if names else Q()
        search = WaitingSearch(text) if text and not _by_id(text) else None
        return Selection(
            waits.filter(_by_id(text), self._exactly("run")), ("started_at",), rest, search
        )


class ScheduleFilter(Filter):
    """The filter of schedules, which come by name."""

    q = _text(_("Search"), placeholder=_("Name, target, input or error"), type="search")
    name = _text(_("Name starts with"))
    state = forms.ChoiceField(
        label=_("State"),
        required=False,
        choices=[("", _("Any")), ("failing", _("cannot fire")), ("paused", _("paused"))],
    )

    def selection(self) -> Selection:
        text, start, state = (self.cleaned_data[name] for name in ("q", "name", "state"))
        indexed = Q(name__gte=start, name__lt=f"{start}\U0010ffff") if start else Q()
        rows = Schedule.objects.filter(indexed, FAILING if state == "failing" else Q())
        order = ("name",) if state == "failing" else ("name", "scope")
        rest = Q(paused=True) if state == "paused" else Q()
        return Selection(rows, order, rest, ScheduleSearch(text) if text else None)


class KeyFilter(Filter):
    """The search of the keys of limits and of fair keys. Each list has a cursor of its own."""

    q = _text(_("Search"), placeholder=_("The key of a limit, or a fair key"), type="search")
    cursor, tenants = (
        forms.IntegerField(
            label=_("Page"),
            required=False,
            min_value=0,
            max_value=2 * REACH,
            widget=forms.HiddenInput,
        )
        for _list in range(2)
    )


def _by_id(text: str) -> Q:
    is_id = text.startswith("#") and text[1:].isdecimal() and len(text) < 19
    return Q(id=int(text[1:])) if is_id else Q()
