"""Works out which items the replay of a dead letter includes, or why it cannot be done."""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise

from fractor_django.core.exceptions import ReplayRefused, child_was_cancelled
from fractor_django.store.backends.database import Database
from fractor_django.store.debounced import refuse_if_superseded
from fractor_django.store.states.discard import DEAD_OR_DISCARDED, with_causes
from fractor_django.store.states.transitions import ItemRow, lock_items
from fractor_django.store.states.trees import LockedRuns, RunRow
from fractor_django.workflow.advance import too_many_lost
from fractor_django.workflow.reading import needed_by_replay
from fractor_django.workflow.states import HOOKS, RUN_ENDS, UNDO_KINDS, ItemState, Kind, RunState
from fractor_django.workflow.unwind import PART, redo


class RunCancelled(ReplayRefused):
    """The refusal of a letter that belongs to a cancelled run, or to a descendant of one."""


def letters_to_replay(locked: LockedRuns, letter: ItemRow, corrected: bool) -> list[ItemRow]:
    """The letter, and those that its child run needs to go on. Raise `ReplayRefused` otherwise."""
    if letter.run_id is None:
        if letter.unique_key and not corrected:
            refuse_if_superseded(locked.db, "item", letter.id, letter.name)
        return [letter]
    if letter.kind == Kind.HOOK:
        run = locked.runs[letter.run_id]
        if letter.job_name == HOOKS[RunState.SUCCEEDED] and run.stale:
            raise ReplayRefused(f"{run} is stale. Its on_success runs once that has been mended.")
        return [letter]
    if letter.kind in UNDO_KINDS:
        return with_causes(locked.db, [letter])
    runs = list(locked.lineage(letter.run_id))
    for run in runs:
        if run.was_cancelled:
            raise RunCancelled(f"{run} was cancelled. Rerun it from a job, or start a new run.")
    refuse_if_root_is_superseded(locked, runs[0])
    for run, parent in pairwise(runs):
        if run.state == RunState.SUCCEEDED and parent.undoing:
            raise RunCancelled(f"{run} has succeeded, but {parent} has not. Replay that run.")
    if corrected:
        _refuse_lost_correction(locked.db, runs, letter)
    run, attempted = locked.runs[letter.run_id], letter.child_run_id is None or corrected
    if run.has_pruned_jobs:
        refuse_if_pruned(run, needed_by_replay(run.graph, run.jobs, letter.job_name, attempted))
    refuse_if_ancestors_are_pruned(locked, run)
    if attempted:
        return [letter]
    child = next(locked.lineage(letter.child_run_id), None)
    if child is None:
        raise ReplayRefused(f"A child run of {run} has been pruned. Start a new run.")
    if child.was_cancelled:
        raise child_was_cancelled(child, letter.job_name)
    # The child of a discarded letter may have been rerun since, and then needs nothing.
    causes = _causes(locked.db, child) if child.state == RunState.FAILED else []
    return [letter, *(each for c in causes for each in letters_to_replay(locked, c, False))]


def refuse_if_root_is_superseded(locked: LockedRuns, run: RunRow) -> None:
    """A tree that is still going on keeps the later call waiting, so it may be mended."""
    root = locked.runs.get(run.root_id or run.id) or [*locked.lineage(run.id)][-1]
    if root.debounced and root.state in RUN_ENDS:
        refuse_if_superseded(locked.db, "run", root.id, root.name)


def refuse_if_pruned(run: RunRow, needed: set[str], anew: Collection[str] = ()) -> None:
    """Raise if an output in `needed` is gone. The jobs in `anew` will give new outputs."""
    if gone := _pruned(run, needed):
        raise ReplayRefused(
            f"{run} would need the output of {gone}, which was pruned after "
            f"KEEP_FINISHED. {_start_over(run)}"
        )
    if (run.undoable or run.undos) and (gone := _pruned(run, run.graph.by_name.keys() - anew)):
        raise ReplayRefused(
            f"{run} could not be undone if it failed now, as the output of {gone} was pruned "
            f"after KEEP_FINISHED. {_start_over(run)}"
        )
    if HOOKS[RunState.SUCCEEDED] in run.graph.hooks and (
        gone := _pruned(run, run.graph.by_name.keys() - anew)
    ):
        raise ReplayRefused(
            f"The on_success of {run} would run again, and may read the output of {gone}, which "
            f"was pruned after KEEP_FINISHED. {_start_over(run)}"
        )


def _start_over(run: RunRow) -> str:
    first, *others = (node.name for node in run.graph.nodes if not node.needs)
    rerun = "" if others else f", or rerun this one from {first!r}"
    return f"Start a new run{rerun}. That repeats work which has finished."


def _pruned(run: RunRow, names: Collection[str]) -> str:
    return ", ".join(repr(name) for name, job in run.jobs.items() if job.pruned and name in names)


def refuse_if_ancestors_are_pruned(locked: LockedRuns, run: RunRow) -> None:
    """Raise unless the run's ancestors, which reopen with it, can take its new output."""
    for child, parent in pairwise(locked.lineage(run.id)):
        if not parent.has_pruned_jobs:
            continue
        for item_name, state in locked.db.rows(
            "SELECT name, state FROM fractor_item WHERE id = ? AND child_run_id = ?",
            *(child.parent_item_id, child.id),
        ):
            name = item_name.rpartition(".")[2]
            needed = needed_by_replay(parent.graph, parent.jobs, name, attempted=False)
            if state == ItemState.SUCCEEDED:
                # Only a stage's own items say that it has taken this child's output before.
                needed |= parent.graph.descendants([name])
            refuse_if_pruned(parent, needed)


def _refuse_lost_correction(db: Database, runs: list[RunRow], letter: ItemRow) -> None:
    """Raise if the letter's job, or one that its run descends from, is about to start anew."""
    item_id: int | None = letter.id
    for run in runs:
        if run.undoing:
            name = db.value("SELECT name FROM fractor_item WHERE id = ?", item_id) or ""
            if (job := name.rpartition(".")[2]) in redo(run.graph, run.jobs).anew:
                raise ReplayRefused(
                    f"Job {job!r} of {run} depends on a job that was undone, so a replay starts it "
                    "anew and would lose the correction. Mend the data that it comes from and "
                    "replay it as it is, or start a new run."
                )
        item_id = run.parent_item_id


def _causes(db: Database, run: RunRow) -> list[ItemRow]:
    """A failed run's dead letters, and those discarded ones that would make it fail again."""
    letters = lock_items(
        db,
        f"job_id {{in_ids}} AND {DEAD_OR_DISCARDED}",
        [
            job.id
            for name, job in run.jobs.items()
            if (job.dead or job.discarded) and PART not in name
        ],
    )
    given_up = {each for each in letters if each.state == ItemState.CANCELLED and each.tolerated}
    bearable = {
        name
        for name, count in Counter(each.job_name for each in given_up).items()
        if not too_many_lost(run.graph.by_name[name], count, run.jobs[name].total)
    }
    return [each for each in letters if not (each in given_up and each.job_name in bearable)]
