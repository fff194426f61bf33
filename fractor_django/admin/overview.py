"""The dashboard's Overview section, and its actions on queues."""

from typing import Annotated, Any

import msgspec
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from fractor_django import Queue
from fractor_django.api.queue import clear
from fractor_django.core.errors.counts import error_rate
from fractor_django.insights import wording
from fractor_django.insights.attempts import throughput
from fractor_django.insights.errors import count_dead_letters, error_summary
from fractor_django.insights.health import notices_of, problems_of
from fractor_django.insights.status import COUNT_CAP, QueueSummary, SystemStatus, system_status
from fractor_django.models import WorkItem
from fractor_django.models.fields import LARGEST_ID
from fractor_django.store.backends.connect import database
from fractor_django.store.queues import Shown
from fractor_django.store.reads import dashboard

from .charts import Chart, chosen_window
from .failures import mask_messages
from .item_rows import listed_items
from .section import OPERATE, Route, Section

TOP_ERRORS = 4
_Id = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_ID)]


class OverviewSection(Section):
    """The Overview tab: problems, throughput, urgent errors, queues and supervisors."""

    routes = [
        Route("pause/", "pause", OPERATE),
        Route("resume/", "resume", OPERATE),
        Route("clear/", "clear", OPERATE),
    ]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        window, switch = chosen_window(request, "1h")
        now = system_status()
        succeeded, failed = (Chart(window, series) for series in throughput(window))
        dead, errors = count_dead_letters(COUNT_CAP), error_summary(window, TOP_ERRORS)
        mask_messages(errors.samples)
        return self.page(
            request,
            "overview",
            _("Overview"),
            **switch,
            system=now,
            problems=list(problems_of(now)),
            notices=list(notices_of(now)),
            queues=_queue_rows(now),
            any_live=any(each.live and not each.state.only_run_id for each in now.supervisors),
            succeeded=succeeded,
            failed=failed,
            error_rate=error_rate(failed.total, succeeded.total + failed.total),
            waiting=sum(queue.size for queue in now.queues),
            waiting_capped=any(queue.capped for queue in now.queues),
            running=sum(queue.in_hand for queue in now.queues),
            dead=dead,
            dead_capped=dead == COUNT_CAP,
            errors=errors,
        )

    def pause(self, request: HttpRequest) -> HttpResponse:
        queue = _queue(request)
        if not queue.pause():
            return self.refused(request, _("“%s” was paused already.") % queue)
        return self._done(request, queue, _("Paused “%s”. What is running is not stopped.") % queue)

    def resume(self, request: HttpRequest) -> HttpResponse:
        queue = _queue(request)
        if not queue.resume():
            return self.refused(request, _("“%s” was not paused.") % queue)
        return self._done(request, queue, _("Resumed “%s”.") % queue)

    def clear(self, request: HttpRequest) -> HttpResponse:
        queue = _queue(request)
        if "confirmed" not in request.POST:
            return self._ask_to_clear(request, queue)
        count = clear(queue.name, _shown(request.POST["confirmed"]))
        what = ngettext(
            "Cleared “%(queue)s”: cancelled %(count)s work item.",
            "Cleared “%(queue)s”: cancelled %(count)s work items.",
            count,
        )
        return self._done(request, queue, what % {"queue": queue, "count": wording.count(count)})

    def _ask_to_clear(self, request: HttpRequest, queue: Queue) -> HttpResponse:
        shown, size = dashboard.waiting_now(database(), queue.name)
        if not size:
            return self.refused(request, _("Nothing waits on “%s”.") % queue)
        title = ngettext(
            "Clear “%(queue)s” of %(count)s work item?",
            "Clear “%(queue)s” of %(count)s work items?",
            size,
        ) % {"queue": queue, "count": wording.count(size)}
        said = [
            _("This cancels the work that waits on it now, for good, and the runs that need it."),
            _("Those runs take back what has an undo. An undo that waits becomes a dead letter."),
            _("What is running is not stopped, and what is enqueued from now on stays."),
            _("A debounced run that waits behind its twin has no work yet, and stays too."),
            _("Each element of a map counts as a work item here, also in a batch."),
        ]
        token = msgspec.json.encode(shown).decode()
        return self.confirmation(request, title, said, verb=_("Clear the queue"), token=token)

    def _done(self, request: HttpRequest, queue: Queue, what: str) -> HttpResponse:
        return self.done(request, (queue.name, _("Queue “%s”") % queue), what)


def _queue(request: HttpRequest) -> Queue:
    try:
        return Queue(request.POST.get("queue", ""))
    except ValueError as error:
        raise BadRequest(str(error)) from None


def _shown(token: str) -> Shown | None:
    """What a question about clearing counted. A plain yes stands for all that waits now."""
    if not token.startswith("["):
        return None
    try:
        return Shown(*msgspec.json.decode(token, type=tuple[_Id, list[_Id], list[_Id]]))
    except msgspec.DecodeError as error:
        raise BadRequest(str(error)) from None


def _queue_rows(now: SystemStatus) -> list[tuple[QueueSummary, list[Any]]]:
    """Each queue, with a work item for each reason why its work waits."""
    items = listed_items(WorkItem.objects.filter(id__in=[each.item_id for each in now.waiters]))
    waiting = sorted((item for item in items if item.wait and item.wait.label), key=lambda i: i.pk)
    # Items that differ only in what the page does not say would repeat a sentence.
    distinct = {(item.queue, item.wait.label, item.wait.reason): item for item in waiting}.values()
    return [(each, [item for item in distinct if item.queue == each.name]) for each in now.queues]
