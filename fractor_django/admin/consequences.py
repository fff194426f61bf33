"""What an action will do, or why it cannot be done, as its question tells the user."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import Q
from django.utils.translation import gettext as _

from fractor_django import ReplayRefused
from fractor_django.insights.waits import Scene
from fractor_django.insights.wording import label_of
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.debounced import refuse_if_superseded
from fractor_django.workflow.rerun import plan_rerun, refuse_if_undos_are_owed
from fractor_django.workflow.states import UNDO_KINDS, BlockReason, ItemState, RunState, UndoCause

#: The dead letters that no replay takes, as their run was cancelled, be its undos over or not.
OF_CANCELLED_RUNS = (
    Q(run__state=RunState.CANCELLED) | Q(run__undoing__in=[UndoCause.CANCELLED, UndoCause.PARENT])
) & (Q(job__isnull=False) & ~Q(kind__in=UNDO_KINDS))


def of_cancelling(item: Any) -> list[str]:
    """What cancelling one work item does to it, and to the run that it belongs to."""
    if item.kind in UNDO_KINDS:
        return [_("It is an undo, which stays owed: it becomes a dead letter, and its run fails.")]
    said = [
        (unattended([item]) or _("It is running, and is asked to stop."))
        if item.state == ItemState.RUNNING
        else _("It is dropped for good. If it has started meanwhile, it is asked to stop.")
    ]
    if item.batch_size:
        said.append(_("It is a batch, so this is for all %d of its elements.") % item.batch_size)
    if item.child_run_id:
        said.append(_("Its child run #%d is cancelled with it.") % item.child_run_id)
    if item.blocked_for == BlockReason.CHILDREN:
        said.append(_("The child runs that it waits for are cancelled with it."))
    if item.job_id:
        run, job = item.run, item.job.name
        said += [_("%s will end as cancelled, unless its other work fails.") % run, of_dooming(run)]
        if later := _in_order(run, run.graph.descendants([job])):
            said.append(_("These jobs need it, and will not finish: %s.") % later)
        said += _of_ancestors(run)
    return said


def of_dooming(run: WorkflowRun) -> str:
    """What a run does once one of its jobs cannot succeed."""
    if not _has_undos(run):
        return _("%s goes on with its other work.") % run
    return (
        _(
            "%s goes on until all that is left of it sleeps or waits for an event. That is then "
            "stopped, and what has succeeded and has an undo is undone, in its child runs too."
        )
        % run
    )


def unattended(items: Collection[Any]) -> str:
    """Words for claimed items that no live supervisor could stop. Empty if any has one."""
    if not items or any(map(Scene(items).is_attended, items)):
        return ""
    return _("Its supervisor is gone or out of contact, so it ends only once another rescues it.")


def of_cancelling_run(run: Any) -> list[str]:
    """What cancelling a run does to it, and to its parent."""
    said = [
        _("The waiting work of its jobs is dropped, and its child runs are cancelled."),
        _("What a live supervisor is running is asked to stop."),
        _("A cancelled run cannot be replayed, only rerun from a job."),
    ]
    if _has_undos(run):
        said.append(_("What has succeeded and has an undo is undone before the run ends."))
    return said + _of_ancestors(run)


def of_rerunning(run: Any, name: str, stopping: bool) -> list[str]:
    """What rerunning from a job does. Raise `ReplayRefused` if that job would not run."""
    if not run.finished:
        facts = {"run": run, "state": label_of(run.state)}
        raise ReplayRefused(_("%(run)s is still %(state)s. Wait for it or cancel it.") % facts)
    if stopping:
        raise ReplayRefused(_("Attempts of %s are still running. Wait, or kill them.") % run)
    jobs = {job.name: job for job in (*run.jobs, *run.undos)}
    above = list(_runs_above(run))
    if (root := [run, *above][-1]).finished:
        refuse_if_superseded(database(), "run", root.pk, root.name)
    refuse_if_undos_are_owed(run, jobs, above)
    reset, resumed, unstarted, causes, stuck = plan_rerun(run.graph, jobs, name, bool(run.undoing))
    sentences = {
        _("These jobs lose their outputs and dead letters, and run with all their effects: %s."): (
            reset - stuck
        ),
        _("These jobs were undone or stopped, and will be done again: %s."): resumed - stuck,
        _("These jobs have not run yet, and will run too: %s."): unstarted - stuck,
        _("These jobs will not finish, as another that they need has not succeeded: %s."): (
            reset & stuck
        ),
        _("The run will still not succeed, because of: %s."): causes,
    }
    said = [text % _in_order(run, names) for text, names in sentences.items() if names]
    if run.graph.hooks:
        said.append(_("Its hook runs again at its end, if it has one for how it ends."))
    if any(job.pruned for job in jobs.values()):
        said.append(_("Some outputs have been pruned. If it needs those, it is refused."))
    return said


def _of_ancestors(run: Any) -> list[str]:
    said: list[str] = []
    while item := WorkItem.objects.filter(pk=run.parent_item_id or 0).first():
        if item.child_run_id != run.pk:
            catches = _("%s started it with run_child, and gets a StepFailed, which it may catch.")
            return [*said, catches % item]
        run = item.run
        ends = _("Once that has ended, %s, which started it, cannot succeed.")
        said += [ends % run, of_dooming(run)]
    return said


def _runs_above(run: Any) -> Iterator[WorkflowRun]:
    while run := run.parent_id and WorkflowRun.objects.filter(pk=run.parent_id).first():
        yield run


def _has_undos(run: Any) -> bool:
    return bool(run.undoable or any(node.undo for node in run.graph.nodes))


def _in_order(run: Any, names: Any) -> str:
    return ", ".join(name for name in run.graph.by_name if name in names)
