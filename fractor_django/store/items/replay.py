"""Replays and discards dead letters, and runs jobs anew."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fractor_django.core.exceptions import ReplayRefused
from fractor_django.store.backends.database import Database
from fractor_django.store.runs.children import follow_child
from fractor_django.store.runs.hooks import still_stopping
from fractor_django.store.runs.reset import children_of, reset_jobs
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.states.discard import (
    abandon,
    discard_letters,
    lock_letters,
    with_descendants,
)
from fractor_django.store.states.transitions import ItemRow, Move, move
from fractor_django.store.steps.records import replay_steps
from fractor_django.workflow.reading import needed_by_rerun
from fractor_django.workflow.states import (
    RUN_ENDS,
    BlockReason,
    ItemState,
    Kind,
    RunState,
    Transition,
)

from .cancel import runs_of
from .replay_plan import letters_to_replay, refuse_if_ancestors_are_pruned, refuse_if_pruned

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
            if letter.child_run_id and input_json and input_json == db.value(_INPUT, letter.id):
                input_json = None
            try:
                letters = letters_to_replay(settlement, letter, corrected=input_json is not None)
            except ReplayRefused as refusal:
                replayed.refusals.append(refusal.with_traceback(None))
            else:
                chosen.update((each.id, each) for each in letters)
                replayed.count += 1
        _undo_discards(
            settlement, [each for each in chosen.values() if each.state != ItemState.DEAD]
        )
        # An item that waits for a child run follows that run as it reopens.
        _requeue(
            settlement, [e for e in chosen.values() if input_json or not e.child_run_id], input_json
        )
    return replayed


def discard(db: Database, item_ids: list[int]) -> int:
    with Settlement(db, runs_of(db, item_ids)) as settlement:
        return discard_letters(settlement, item_ids)


def rerun_from(db: Database, run_id: int, job_name: str) -> None:
    with Settlement(db, [run_id]) as settlement:
        run = settlement.runs.get(run_id)
        if run is None:
            raise ReplayRefused(f"There is no run {run_id}. It may have been pruned.")
        if job_name not in run.jobs:
            raise KeyError(
                f"This run has no job {job_name!r}. Its jobs are: {', '.join(run.jobs)}."
            )
        if run.state not in RUN_ENDS:
            raise ReplayRefused(
                f"Run {run_id} is still {run.state}. Wait for it or cancel it first."
            )
        names = {job_name} | run.graph.descendants([job_name])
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
        reset_jobs(settlement, run, names)
        settlement.reopen(run)


def _undo_discards(settlement: Settlement, letters: list[ItemRow]) -> None:
    move(settlement, Transition.UNDO_DISCARD, [Move(each, ItemState.DEAD) for each in letters])
    for letter in letters:
        # A discarded item has not followed what its child did meanwhile.
        if letter.child_run_id and settlement.runs[letter.child_run_id].state != RunState.FAILED:
            follow_child(settlement, settlement.runs[letter.child_run_id])


class _Place(NamedTuple):
    """The queue and the priority that a replayed item returns to. `None` keeps its own."""

    home: str | None = None
    level: int | None = None


def _requeue(settlement: Settlement, letters: list[ItemRow], input_json: str | None) -> None:
    moves = []
    for letter in letters:
        place = _Place()
        if letter.kind == Kind.FALLBACK:
            # The item had moved to its fallback's queue and priority.
            run = settlement.runs[letter.run_id]
            item = run.new_item(run.graph.by_name[letter.job_name])
            place = _Place(item.queue, item.priority)
        if letter.job_id:
            # A job's items wait for what the job needs, and for room in its map's window.
            moves.append(Move(letter, ItemState.BLOCKED, BlockReason.TURN, values=place))
        else:
            moves.append(Move(letter, ItemState.READY, values=place))
    abandon(settlement, [each.child_run_id for each in letters if each.child_run_id])
    replay_steps(settlement.db, [each.id for each in letters])
    move(
        settlement,
        Transition.REPLAY,
        moves,
        *(input_json, int(input_json is not None), input_json is None),
        input_json="coalesce(?, input_json)",
        revision="revision + ?",
        checkpoint_json="CASE WHEN ? THEN checkpoint_json END",
        due_at="{now}",
        replays="replays + 1",
        kind="CASE WHEN kind = 'fallback' THEN 'work' ELSE kind END",
        queue="coalesce(r.home, queue)",
        priority="coalesce(r.level, priority)",
        **dict.fromkeys(("failed_attempts", "crashes", "rescues"), "0"),
        **dict.fromkeys(("limits_json", "progress_json", "child_run_id"), "NULL"),
    )


def _have_unfinished_jobs(db: Database, run_ids: list[int]) -> bool:
    sql = """SELECT 1 FROM fractor_job WHERE run_id {in_ids}
             AND total > succeeded + dead + discarded + cancelled LIMIT 1"""
    return bool(db.rows(sql, run_ids))
