"""The dashboard's Schedules section: the list, and one schedule."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.translation import gettext as _

from fractor_django import DefinitionError, PayloadError
from fractor_django.insights.masking import secrets_of_schedules, start_of
from fractor_django.insights.status import live_supervisors
from fractor_django.models import Schedule, WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database

from .filters import ScheduleFilter
from .item_rows import listed_items
from .run_rows import add_waits, light_runs
from .section import OPERATE, Route, Section

# A supervisor looks at the schedules each second, so a slot is not late at once.
_LATE_SECONDS = 10


class ScheduleSection(Section):
    """The Schedules tab, where a schedule can be paused, resumed, run now or deleted."""

    routes = [
        Route("<int:pk>/", "change"),
        Route("<int:pk>/pause/", "pause", OPERATE),
        Route("<int:pk>/resume/", "resume", OPERATE),
        Route("<int:pk>/run-now/", "run_now", OPERATE),
        Route("<int:pk>/remove/", "remove", OPERATE),
    ]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        form = ScheduleFilter(request.GET)
        paging = form.list_page()
        rows = paging.in_order(listed_schedules(Schedule.objects.filter(id__in=paging.ids)))
        return self.page(
            request, "schedules", _("Schedules"), filter=form, paging=paging, rows=rows
        )

    def change(self, request: HttpRequest, pk: int) -> HttpResponse:
        rows = listed_schedules(Schedule.objects.filter(pk=pk))
        stored = Schedule.objects.filter(pk=pk).values_list("input_json", "captured_json").first()
        if not (rows and stored):
            return self.gone(request, _("Schedule #%d") % pk, _("It may have been deleted."))
        input, captured = map(secrets_of_schedules([pk])[pk].shown, stored)
        title = rows[0].shown_name
        return self.page(request, "schedule", title, row=rows[0], input=input, captured=captured)

    def pause(self, request: HttpRequest, pk: int) -> HttpResponse:
        done = _("Paused “%s”. Work that it has started goes on.")
        return self._act(request, pk, lambda it: it.pause() and done, _("“%s” was paused already."))

    def resume(self, request: HttpRequest, pk: int) -> HttpResponse:
        done = _("Resumed “%s”. The slots that passed meanwhile do not run.")
        return self._act(request, pk, lambda it: it.resume() and done, _("“%s” was not paused."))

    def run_now(self, request: HttpRequest, pk: int) -> HttpResponse:
        def run(schedule: Schedule) -> str:
            work = schedule.run_now()
            said = _("Enqueued %(work)s for “%%s”. Its next slot stays.")
            if work.name != schedule.target:
                said = _("Enqueued %(work)s, which starts the work of “%%s”. Its next slot stays.")
            return said % {"work": str(work).replace("%", "%%")}

        return self._act(request, pk, run, "")

    def remove(self, request: HttpRequest, pk: int) -> HttpResponse:
        schedule = get_object_or_404(Schedule, pk=pk)
        name, back = secrets_of_schedules([pk])[pk].text(schedule.name), self._page_of(pk)
        if schedule.declared:
            why = _("The code declares “%s”, so it would come back. Pause it instead.")
            return self.refused(request, why % name, back)
        if "confirmed" not in request.POST:
            said = [
                _("It fires no more, and cannot be restored. Work that it has started goes on.")
            ]
            title, verb = _("Delete “%s”?") % name, _("Delete the schedule")
            return self.confirmation(request, title, said, back, verb=verb)
        schedule.delete()
        self.done(request, (pk, name), _("Deleted “%s”.") % name)
        return HttpResponseRedirect(self.url("schedule_changelist"))

    def _act(
        self, request: HttpRequest, pk: int, act: Callable[[Schedule], Any], if_not: str
    ) -> HttpResponse:
        """`act` gives a sentence with a place for the schedule's name, or false for no change."""
        secrets, back = secrets_of_schedules([pk])[pk], self._page_of(pk)
        try:
            schedule = Schedule.objects.get(pk=pk)
            name, what = secrets.text(schedule.name), act(schedule)
        except Schedule.DoesNotExist:
            return self.refused(request, _("That schedule has been deleted."))
        except (DefinitionError, PayloadError, TypeError, ValueError) as error:
            return self.refused(request, _("Nothing was done: %s") % secrets.text(str(error)), back)
        if not what:
            return self.refused(request, if_not % name, back)
        return self.done(request, (pk, name), what % name, back)

    def _page_of(self, pk: int) -> str:
        return self.url("schedule_change", pk)


def listed_schedules(schedules: QuerySet[Any]) -> list[Any]:
    """Load these schedules. Each gets its masked texts, and its last `item` or `run`."""
    light = schedules.defer("input_json", "captured_json")
    rows = list(light.annotate(input_start=start_of("input_json", of_item=False)))
    secrets, now = secrets_of_schedules([row.pk for row in rows]), database().now()
    items = listed_items(WorkItem.objects.filter(id__in={row.last_item_id for row in rows}))
    runs = light_runs(WorkflowRun.objects.filter(id__in={row.last_run_id for row in rows}))
    add_waits(runs)
    by_id = [{each.pk: each for each in work} for work in (items, runs)]
    served = any(not each.state.only_run_id for each in live_supervisors().values())
    late_before = datetime.fromtimestamp(now - _LATE_SECONDS, UTC)
    for row in rows:
        known = secrets[row.pk]
        row.shown_name, row.shown_error = known.text(row.name), known.text(row.error)
        row.input_preview = known.preview(row.input_start)
        row.item, row.run = by_id[0].get(row.last_item_id), by_id[1].get(row.last_run_id)
        work = row.item or row.run
        row.skips = row.overlap == "skip" and work and not work.finished
        row.zone = row.tz or timezone.get_default_timezone_name()
        row.late, row.served = row.next_at < late_before, served
    return rows
