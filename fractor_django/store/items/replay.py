"""Replays and discards dead letters, and runs jobs anew."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fractor_django.core.exceptions import ReplayRefused
from fractor_django.store.backends.database import Database
from fractor_django.store.runs.children import follow_child
from fractor_django.store.runs.hooks import still_stopping
from fractor_django.store.runs.redo import await_undos, rewind
from fractor_django.store.runs.requeue import requeue
from fractor_django.store.runs.reset import children_of, reset_jobs
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.states.discard import (
    abandon,
    dead_undos,
    discard_letters,
    lock_letters,
    with_descendants,
)
from fractor_django.store.states.transitions import ItemRow, Move, move
from fractor_django.workflow.reading import needed_by_rerun
from fractor_django.workflow.rerun import plan_rerun, refuse_if_undos_are_owed
from fractor_django.workflow.states import RUN_ENDS, UNDO_KINDS, ItemState, RunState, Transition

from .cancel import runs_of
from .replay_plan import (
    letters_to_replay,
    refuse_if_ancestors_are_pruned,
    refuse_if_pruned,
    refuse_if_root_is_superseded,
)

MOST_REASONS = 3
_INPUT = "SELECT input_json FROM fractor_item WHERE id = ?"


@dataclass
class Replayed:
    """The result of a replay: how many letters were replayed, and why each other one was not."""

    count: int = 0
    refusals: list[ReplayRefused] = field(default_factory=list)

    def __iadd__(self, other: "Replayed") -> "Replayed":
        self.count += other.count
        self.refusals += other.refusals
        return self

    def why_not(self) -> str:
        """The reasons as one message, which is empty if no letter was refused."""
        reasons = list(dict.fromkeys(map(str, self.refusals)))
        if len(reasons) > MOST_REASONS:
            reasons[MOST_REASONS:] = [f"There are {len(reasons) - MOST_REASONS:,} more reasons."]
        lead = f"{len(self.refusals):,} dead letter(s) cannot be replayed."
        return " ".join([lead, *reasons]) if reasons else ""


def replay(db: Database, item_ids: list[int], input_json: str | None = None) -> Replayed:
    """Replay dead letters. A child run resumes, unless `input_json` replaces its input."""
    with Settlement(db, runs_of(db, item_ids)) as settlement:
        replayed, chosen = Replayed(), dict[int, ItemRow]()
        for letter in lock_letters(db, "id", item_ids):
            matters = letter.child_run_id or letter.unique_key
            if matters and input_json and input_json == db.value(_INPUT, letter.id):
                input_json = None
            try:
                letters = letters_to_replay(settlement, letter, corrected=input_json is not None)
            except ReplayRefused as refusal:
                replayed.refusals.append(refusal.with_traceback(None))
            else:
                chosen.update((each.id, each) for each in letters)
                replayed.count += 1
        chosen.update((e.id, e) for e in _resume_after_undos(settlement, chosen.values()))
        _undo_discards(
            settlement, [each for each in chosen.values() if each.state != ItemState.DEAD]
        )
        # An item that waits for a child run follows that run as it reopens.
        letters = [e for e in chosen.values() if e.kind not in UNDO_KINDS]
        letters = [each for each in letters if input_json or not each.child_run_id]
        abandon(settlement, [each.child_run_id for each in letters if each.child_run_id])
        requeue(settlement, Transition.REPLAY, letters, input_json)
        undos = [e for e in chosen.values() if e.kind in UNDO_KINDS and not e.child_run_id]
        requeue(settlement, Transition.REPLAY, undos)
    return replayed


def replay_under_key(db: Database, item_id: int, input_json: str, fair_key: str | None) -> Replayed:
    """Replay one letter with a corrected input, and the fair key that goes with that."""
    replayed = replay(db, [item_id], input_json)
    if replayed.count:
        db.execute("UPDATE fractor_item SET fair_key = ? WHERE id = ?", fair_key, item_id)
    return replayed


def discard(db: Database, item_ids: list[int]) -> int:
    with Settlement(db, runs_of(db, item_ids)) as settlement:
        return discard_letters(settlement, item_ids)


def rerun_from(db: Database, run_id: int, job_name: str) -> None:
    with Settlement(db, [run_id]) as settlement:
        run = settlement.runs.get(run_id)
        if run is None:
            raise ReplayRefused(f"There is no run {run_id}. It may have been pruned.")
        if job_name not in run.graph.by_name:
            raise KeyError(
                f"This run has no job {job_name!r}. Its jobs are: {', '.join(run.graph.by_name)}."
            )
        if run.state not in RUN_ENDS:
            raise ReplayRefused(
                f"Run {run_id} is still {run.state}. Wait for it or cancel it first."
            )
        refuse_if_root_is_superseded(settlement, run)
        refuse_if_undos_are_owed(run, run.jobs, settlement.lineage(run.parent_id))
        names = plan_rerun(run.graph, run.jobs, job_name, bool(run.undoing)).reset
        children = children_of(db, [run.jobs[name].id for name in names])
        if run_id in still_stopping(db) or _have_unfinished_jobs(
            db, with_descendants(db, children)
        ):
            raise ReplayRefused(
                f"Run {run_id} has ended, but some of its attempts are still running. Wait for "
                "them, or end them with cancel(kill=True)."
            )
        if run.has_pruned_jobs:
            refuse_if_pruned(run, needed_by_rerun(run.graph, run.jobs, names), anew=names)
        refuse_if_ancestors_are_pruned(settlement, run)
        if run.undoing:
            rewind(settlement, run)
        reset_jobs(settlement, run, names)
        settlement.reopen(run)


def _undo_discards(settlement: Settlement, letters: list[ItemRow]) -> None:
    moves = [Move(each, ItemState.DEAD) for each in letters]
    # The discard gave up its place in an ordered key.
    move(settlement, Transition.UNDO_DISCARD, moves, order_key="NULL")
    for letter in letters:
        # A discarded item has not followed what its child did meanwhile.
        if letter.child_run_id and settlement.runs[letter.child_run_id].state != RunState.FAILED:
            follow_child(settlement, settlement.runs[letter.child_run_id])


def _resume_after_undos(settlement: Settlement, letters: Collection[ItemRow]) -> list[ItemRow]:
    """Have runs wait for the undos in and above them. Return the dead ones among those undos."""
    run_ids = {each.run_id for each in letters if each.job_id and each.kind not in UNDO_KINDS}
    waiting = {run.id for run_id in run_ids for run in await_undos(settlement, run_id)}
    return dead_undos(settlement.db, list(waiting))


def _have_unfinished_jobs(db: Database, run_ids: list[int]) -> bool:
    sql = """SELECT 1 FROM fractor_job WHERE run_id {in_ids}
             AND total > succeeded + dead + discarded + cancelled LIMIT 1"""
    return bool(db.rows(sql, run_ids))
