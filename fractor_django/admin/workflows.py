"""The dashboard's Workflows section: the registered workflows, and starting a run of one."""

from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from fractor_django.api.placement import DEFAULT_QUEUE
from fractor_django.insights.attempts import job_metrics
from fractor_django.insights.periods import Window
from fractor_django.models import WorkflowRun
from fractor_django.models.metrics import DAY
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.reads import dashboard
from fractor_django.workflow.definition import Definition

from .diagram import Diagram
from .run_rows import add_waits, light_runs, listed_runs
from .section import START, Route, Section
from .start_form import StartForm

RECENT = 12


class WorkflowSection(Section):
    """The Workflows tab, whose rows come from the registry and not from a table."""

    routes = [Route("start/<path:name>/", "start", START), Route("show/<path:name>/", "show")]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        workflows = _summaries(sorted(registry.workflows), light_runs)
        add_waits([each["runs"][0] for each in workflows if each["runs"]])
        return self.page(request, "workflows", _("Workflows"), workflows=workflows)

    def show(self, request: HttpRequest, name: str, form: StartForm | None = None) -> HttpResponse:
        # A run's page links here by the name that the run was stored under.
        name = registry.current_name(name)
        definition = _definition(name)
        return self.page(
            request,
            "workflow",
            name,
            workflow=_summaries([name], listed_runs)[0],
            diagram=Diagram(definition.graph.text),
            jobs=job_metrics(Window.last(DAY), registry.stored_names(name)),
            form=form or StartForm(definition.cls),
        )

    def start(self, request: HttpRequest, name: str) -> HttpResponse:
        form = StartForm(_definition(name).cls, request.POST)
        if not form.is_valid():
            return self.show(request, name, form)
        run = form.instance.enqueue()
        self.done(request, (run.pk, run), _("Started %s.") % run)
        return HttpResponseRedirect(self.url("workflowrun_change", run.pk))


def _definition(name: str) -> Definition:
    if name not in registry.workflows:
        raise Http404(_("No workflow of that name is registered on this host."))
    return registry.workflows[name]


def _summaries(names: list[str], load: Callable[[Any], list[Any]]) -> list[dict[str, Any]]:
    ids, runs = dashboard.newest_runs(database(), names, RECENT), defaultdict(list)
    for run in load(WorkflowRun.objects.filter(id__in=ids).order_by("-id")):
        runs[run.name].append(run)
    return [_summary(name, runs[name]) for name in names]


def _summary(name: str, runs: list[Any]) -> dict[str, Any]:
    definition = registry.workflows[name]
    times = [run.seconds for run in runs if run.seconds is not None]
    longest = max(times, default=0) or 1
    return {
        "name": name,
        "description": (definition.cls.__doc__ or "").strip().partition("\n\n")[0],
        "job_count": len(definition.graph.nodes),
        "queue": definition.queue or DEFAULT_QUEUE,
        "runs": runs,
        "typical": median(times) if times else None,
        "bars": [(run, round(20 + 80 * (run.seconds or 0) / longest)) for run in reversed(runs)],
    }
