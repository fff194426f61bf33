"""The dashboard's Runs section: the list, and one run."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from fractor_django import JobState, ReplayRefused
from fractor_django.insights.masking import secrets_of_runs
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.models.run import stale_jobs, why_not_resumable
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.workflow.states import UndoCause

from . import consequences
from .cancelling import CancellingSection
from .diagram import Diagram
from .filters import RunFilter
from .item_rows import listed_items
from .run_jobs import job_rows
from .run_rows import add_waits, listed_runs, seconds_of
from .section import OPERATE, REPLAY, Route
from .step_rows import untaken_events
from .stopping import stopping_by_run

CHILDREN = STOPPING = 20


class RunSection(CancellingSection):
    """The Runs tab, where a run can be cancelled, killed, replayed, or rerun from a job."""

    routes = [
        Route("<int:pk>/", "change"),
        Route("<int:pk>/cancel/", "cancel", OPERATE),
        Route("<int:pk>/kill/", "kill", OPERATE),
        Route("<int:pk>/replay/", "replay", REPLAY),
        Route("<int:pk>/rerun/", "rerun", REPLAY),
    ]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        form = RunFilter(request.GET)
        paging = form.list_page()
        runs = paging.in_order(listed_runs(WorkflowRun.objects.filter(id__in=paging.ids)))
        names = sorted(registry.workflows)
        return self.page(
            request, "runs", _("Runs"), filter=form, paging=paging, runs=runs, names=names
        )

    def change(self, request: HttpRequest, pk: int) -> HttpResponse:
        now = datetime.fromtimestamp(read_at := database().now(), UTC)
        run: Any = get_object_or_404(WorkflowRun, pk=pk)
        add_waits([run])
        rows = job_rows(run, now)
        undos = [undo for row in reversed(rows) for undo in row.undos]
        events, secrets = untaken_events(Q(run=pk), secrets_of_runs([pk])[pk])
        was_cancelled = run.undoing in (UndoCause.CANCELLED, UndoCause.PARENT)
        stopping = listed_items(WorkItem.objects.filter(id__in=run.stopping[:STOPPING]))
        is_stale = any(row.stale for row in rows)
        # The query is unordered, so that it can stop early however many children there are.
        children = listed_runs(run.children.order_by()[: CHILDREN + 1])
        return self.page(
            request,
            "run",
            str(run),
            run=run,
            read_at=repr(read_at),
            seconds=seconds_of(run, run.finished_at or now),
            rows=rows,
            undos=undos,
            undo_failed=any(row.job.dead for row in undos),
            in_doubt=listed_items(run.in_doubt[:STOPPING]) if run.undoing else [],
            events=events,
            fair_key=secrets.text(run.fair_key),
            held_by=not run.finished and run.due_at <= now and secrets.text(run.held_by),
            diagram=Diagram(run.graph_json, {row.job.name: row for row in rows}),
            causes=[
                row
                for row in (*rows, *undos)
                if (row.failure or row.job.discarded) and row.job.state == JobState.FAILED
            ],
            stopping=stopping,
            is_stale=is_stale,
            stale=stale_jobs(run) if is_stale else [],
            pruned=any(row.job.pruned for row in rows),
            dead=sum(row.job.dead for row in (*([] if was_cancelled else rows), *undos)),
            arguments=secrets.shown(run.arguments_json),
            children=sorted(children[:CHILDREN], key=lambda child: child.pk),
            more_children=len(children) > CHILDREN,
            dead_hooks=_dead_hooks(run),
            registered=registry.definition(run.name) is not None,
        )

    def _cancel_question(self, run: WorkflowRun) -> tuple[list[str], str]:
        return consequences.of_cancelling_run(run), _("Cancel the run")

    def _cancel_answer(self, run: WorkflowRun, kill: bool) -> str:
        what = (_("Cancelled %s.") if run.finished else _("%s ends once its undos have run.")) % run
        items = list(WorkItem.objects.filter(id__in=stopping_by_run().get(run.pk, ())))
        return f"{what} {_stopping(items, kill)}" if items else what

    def kill(self, request: HttpRequest, pk: int) -> HttpResponse:
        run, back = self._find(pk)
        items = WorkItem.objects.filter(id__in=stopping_by_run().get(pk, ()))
        stopping = list(items)
        if not items.cancel(kill=True):
            return self.refused(request, _("The attempts of %s have stopped already.") % run, back)
        return self.done(request, (pk, run), _stopping(stopping, kill=True), back)

    def replay(self, request: HttpRequest, pk: int) -> HttpResponse:
        run, back = self._find(pk)
        letters = DeadLetter.objects.filter(run_id=pk)
        if_none = str(why_not_resumable(run) or _("%s has no dead letters to replay.") % run)
        return self.replay_letters(request, [letters], (pk, run), if_none, back)

    def rerun(self, request: HttpRequest, pk: int) -> HttpResponse:
        (run, back), job = self._find(pk), request.POST.get("job", "")
        if job not in run.graph.by_name:
            return self.refused(request, _("This run has no job “%s”.") % job, back)
        try:
            said = consequences.of_rerunning(run, job, stopping=pk in stopping_by_run())
            end = str(run.finished_at)
            if "confirmed" not in request.POST:
                title = _("Rerun %(run)s from “%(job)s”?") % {"run": run, "job": job}
                return self.confirmation(request, title, said, back, verb=_("Rerun"), token=end)
            if request.POST["confirmed"] not in ("yes", end):
                why = _("%s has run again since you were asked, so nothing was rerun.") % run
                return self.refused(request, why, back)
            run.rerun_from(job)
        except ReplayRefused as error:
            return self.refused(request, str(error), back)
        what = _("Started again from “%s”.")
        if run.jobs[job].state == JobState.SKIPPED:
            what = _("Reset “%s”, and it was skipped again.")
        return self.done(request, (pk, run), what % job, back)

    def _find(self, pk: int) -> tuple[WorkflowRun, str]:
        return get_object_or_404(WorkflowRun, pk=pk), self.url("workflowrun_change", pk)


def _stopping(items: list[WorkItem], kill: bool) -> str:
    count = len(items)
    if consequences.unattended(items):
        words = ngettext(
            "%d attempt has lost its supervisor, and ends once another rescues it.",
            "%d attempts have lost their supervisor, and end once another rescues them.",
            count,
        )
    elif kill:
        words = ngettext("%d attempt is being killed.", "%d attempts are being killed.", count)
    else:
        words = ngettext(
            "%d attempt is still running, asked to stop.",
            "%d attempts are still running, asked to stop.",
            count,
        )
    return words % count


def _dead_hooks(run: WorkflowRun) -> list[Any]:
    names = [f"{run.name}.{hook}" for hook in run.graph.hooks]
    # Adding 0 keeps the planner off the index of the run's items, which may be millions.
    letters = DeadLetter.objects.filter(name__in=names).alias(owner=F("run_id") + 0)
    return listed_items(letters.filter(owner=run.pk))
