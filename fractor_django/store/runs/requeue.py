"""Gives finished work items fresh attempts."""

from typing import NamedTuple

from fractor_django.store.states.transitions import ItemRow, Move, move
from fractor_django.store.states.trees import LockedRuns
from fractor_django.store.steps.records import delete_steps, replay_steps
from fractor_django.workflow.states import BlockReason, ItemState, Kind, Transition


class _Place(NamedTuple):
    """The queue and the priority that an item returns to. `None` keeps its own."""

    home: str | None = None
    level: int | None = None


def requeue(
    locked: LockedRuns,
    transition: Transition,
    items: list[ItemRow],
    input_json: str | None = None,
    afresh: bool = False,
) -> None:
    """An item with a new input, or one that starts `afresh`, gets a new idempotency key.

    Only one that starts `afresh` loses its recorded steps.
    """
    if not items:
        return
    locked.include({item.run_id for item in items if item.run_id})
    moves = []
    for item in items:
        place = _Place()
        if item.kind == Kind.FALLBACK:
            # The item had moved to its fallback's queue and priority.
            run = locked.runs[item.run_id]
            new = run.new_item(run.graph.by_name[item.job_name])
            place = _Place(new.queue, new.priority)
        if item.job_id:
            # A job's items wait for what the job needs, and for room in its map's window.
            moves.append(Move(item, ItemState.BLOCKED, BlockReason.TURN, values=place))
        else:
            moves.append(Move(item, ItemState.READY, values=place))
    revised, item_ids = afresh or input_json is not None, [item.id for item in items]
    if afresh:
        delete_steps(locked.db, item_ids)
    else:
        replay_steps(locked.db, item_ids, corrected=revised)
    move(
        locked,
        transition,
        moves,
        *(input_json, int(revised), not revised),
        input_json="coalesce(?, input_json)",
        revision="revision + ?",
        # Only a dead letter has kept its place in an ordered key.
        order_key="order_key" if transition is Transition.REPLAY else "NULL",
        checkpoint_json="CASE WHEN ? THEN checkpoint_json END",
        redone="coalesce(redone, 0) + 1" if afresh else "redone",
        # What its earlier attempts did has been undone.
        duration="NULL" if afresh else "duration",
        last_failure_id="NULL" if afresh else "last_failure_id",
        due_at="{now}",
        replays="replays + 1",
        committed="false",
        kind="CASE WHEN kind = 'fallback' THEN 'work' ELSE kind END",
        queue="coalesce(r.home, queue)",
        priority="coalesce(r.level, priority)",
        **dict.fromkeys(("failed_attempts", "crashes", "rescues", "cancelling"), "0"),
        **dict.fromkeys(("limits_json", "progress_json", "child_run_id"), "NULL"),
    )
