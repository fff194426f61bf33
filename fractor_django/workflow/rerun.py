"""What a rerun from a job sets going and what stays stuck, as a pure function of the jobs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fractor_django.core.exceptions import ReplayRefused

from .graph import Graph
from .states import JobState, Phase
from .unwind import Progress, redo, unwind


class Rerun(NamedTuple):
    """The names of a run's jobs, by what a rerun means for them."""

    #: The job and its dependants.
    reset: set[str]
    #: The others that a run which was undone takes up again.
    resumed: set[str]
    unstarted: set[str]
    #: Those that have ended badly and stay so, and all that depend on them.
    causes: set[str]
    stuck: set[str]


def refuse_if_undos_are_owed(run: Any, jobs: Mapping[str, Any], ancestors: Iterable[Any]) -> None:
    for ancestor in ancestors:
        if ancestor.undoing:
            raise ReplayRefused(f"{ancestor} was undone, with {run}. Replay or rerun that run.")
    if run.undoing and unwind(run.graph, jobs).progress is not Progress.DONE:
        raise ReplayRefused(
            f"{run} still owes undos. Replay or discard their dead letters, and let it end first."
        )


def plan_rerun(graph: Graph, jobs: Mapping[str, Any], name: str, undone: bool) -> Rerun:
    """Raise `ReplayRefused` if the job could not run. `jobs` has the rows of undos too."""
    reset = {name} | graph.descendants([name])
    unstarted = {n for n in graph.by_name if jobs[n].phase in (Phase.WAITING, Phase.PLANNED)}
    bad, resumed = {JobState.FAILED, JobState.CANCELLED}, set[str]()
    if undone:
        plan, bad = redo(graph, jobs), {JobState.FAILED}
        resumed = plan.anew | {n for n in plan.again if jobs[n].state != JobState.FAILED}
    causes = {n for n in graph.by_name if jobs[n].state in bad} - reset - unstarted - resumed
    if needed := causes & graph.ancestors(name):
        cause = min(needed, key=graph.places.__getitem__)
        raise ReplayRefused(
            f"“{name}” cannot run: it needs “{cause}”, which ended as {jobs[cause].state}. "
            "Rerun from that job instead."
        )
    stuck = graph.descendants(causes)
    return Rerun(reset, resumed - reset - unstarted, unstarted - reset, causes, stuck)
