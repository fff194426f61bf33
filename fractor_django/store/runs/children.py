"""Keeps the work item that waits for a child run in step with that run."""

from typing import Any

from fractor_django.core.errors.classification import ErrorCategory, Severity
from fractor_django.core.result import WorkResult
from fractor_django.models import DeadLetter
from fractor_django.registry import registry
from fractor_django.store.states.failures import FailedAttempt
from fractor_django.store.states.outcomes import Report
from fractor_django.store.states.transitions import ItemRow, Move, lock_items, move
from fractor_django.store.states.trees import LockedRuns, RunRow
from fractor_django.workflow.reading import readers_of
from fractor_django.workflow.states import BlockReason, ItemState, RunState, Transition

MOST_CAUSES = 100
_ADVICE = "Replay the child run's dead letters, or this one, which replays them."


def follow_child(locked: LockedRuns, child: RunRow) -> None:
    where = "id = ? AND child_run_id = ? AND state <> 'cancelled'"
    for item in lock_items(locked.db, where, child.parent_item_id, child.id):
        if item.state != ItemState.BLOCKED:
            _wait_again(locked, child, item)
        if child.state == RunState.SUCCEEDED:
            end = Move(item, ItemState.SUCCEEDED)
            child.ended_stale = child.stale
            locked.job(item.job_id).stale_children += child.stale
        elif child.state == RunState.FAILED:
            report, tolerated = _cause(child, item.name)
            attempt = item.failed_attempts + 1
            failure = FailedAttempt(item.id, item.name, item.queue, attempt, 0, _ADVICE, report)
            end = Move(item, ItemState.DEAD, failure=failure, tolerated=tolerated)
        elif child.state == RunState.CANCELLED:
            end = Move(item, ItemState.CANCELLED)
        else:
            return
        columns = {"result_json": "?", "last_failure_id": "r.failure"}
        move(locked, Transition.END_WITH_CHILD, [end], str(child.id), **columns)


def _wait_again(locked: LockedRuns, child: RunRow, item: ItemRow) -> None:
    """Block a finished item whose child run has been reopened."""
    dead = item.state == ItemState.DEAD
    transition = Transition.REPLAY if dead else Transition.REOPEN_WITH_CHILD
    waiting = Move(item, ItemState.BLOCKED, BlockReason.CHILD_RUN)
    move(locked, transition, [waiting], last_failure_id="NULL")
    if not dead:
        job, parent = locked.job(item.job_id), locked.runs[item.run_id]
        # A child that went stale under 0.1.0 was never counted.
        job.stale_children = max(0, job.stale_children - child.ended_stale)
        # However the child ends now, its output is not the one that these jobs have read.
        for reader in readers_of(parent.graph, parent.jobs, item.job_name):
            parent.jobs[reader].stale = True


def report_of_child(run_id: int, name: str, state: str) -> Report:
    """The end of a child run that has not succeeded, as its parent's error."""
    if state == RunState.CANCELLED:
        category, severity = ErrorCategory.UNKNOWN.value, Severity.ERROR.value
        message = f"{name} #{run_id} was cancelled."
        return Report(category, severity, "child_cancelled", "WorkflowFailed", message)
    failures = [letter.failure for letter in _first_letters(run_id)]
    return Report(
        failures[0].error_category if failures else ErrorCategory.UNKNOWN.value,
        failures[0].error_severity if failures else Severity.ERROR.value,
        "child_failed",
        "WorkflowFailed",
        f"{name} #{run_id} failed"
        + (f" in {failures[0].name}: {failures[0]}"[:2000] if failures else "."),
    )


def _cause(child: RunRow, item_name: str) -> tuple[Report, bool]:
    """The child's failure as its parent's error, and whether the parent's map tolerates it."""
    report = report_of_child(child.id, child.name, child.state)
    spec = registry.specs.get(item_name)
    tolerate = spec.tolerate if spec else None
    causes = _root_causes(child.id) if tolerate else []
    return report, bool(tolerate and causes and all(map(tolerate.covers, causes)))


def _first_letters(run_id: int) -> list[DeadLetter]:
    """The first dead letters of a run's jobs. The tolerated ones come last."""
    dead = DeadLetter.objects.filter(run_id=run_id, job__isnull=False)
    return list(dead.select_related("last_failure").order_by("tolerated", "id")[:MOST_CAUSES])


def _root_causes(run_id: int) -> list[WorkResult[Any]]:
    """The errors of a run's dead letters. A failed child run stands for its own causes."""
    letters = _first_letters(run_id)
    causes: list[WorkResult[Any]] = []
    # Tolerated letters are the cause only where there are no others: they were too many.
    for letter in [letter for letter in letters if not letter.tolerated] or letters:
        if len(causes) >= MOST_CAUSES:
            break
        if deeper := letter.child_run_id and _root_causes(letter.child_run_id):
            causes += deeper
        else:
            causes.append(letter.failure.as_result())
            causes[-1].raised = letter.failure.error_class is not None
    return causes
