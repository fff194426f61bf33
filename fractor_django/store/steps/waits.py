"""Decides whether a suspended item has to wait, and wakes those that wait for child runs."""

from collections.abc import Iterable

from fractor_django.core.steps import StepKind
from fractor_django.store.backends.database import Database
from fractor_django.store.states.outcomes import Completion, Suspended
from fractor_django.store.states.transitions import move_where
from fractor_django.store.states.trees import RunRow
from fractor_django.workflow.states import RUN_ENDS, Transition

from .events import is_pending

_UNFINISHED_CHILD = "SELECT 1 FROM fractor_run WHERE finished_at IS NULL AND parent_item_id = {}"
_CAN_GO_ON = f"""
    SELECT r.item FROM {{rows: item int, run int, kind text, name text}} AS r
    WHERE CASE WHEN r.kind = 'event'
               THEN {is_pending("r.item", "r.run", "r.name")}
               ELSE NOT EXISTS ({_UNFINISHED_CHILD.format("r.item")}) END"""
_CHILDREN_ENDED = f"""id {{in_ids}} AND blocked_for || '' = 'children'
    AND NOT EXISTS ({_UNFINISHED_CHILD.format("{looked_up:fractor_item.id}")})"""


def can_go_on(db: Database, completions: list[Completion]) -> set[int]:
    """The locked items whose event came, or whose children ended, as they were being suspended."""
    rows = [
        (claim.id, claim.run_id, outcome.kind, outcome.name)
        for claim, outcome, _, _ in completions
        if type(outcome) is Suspended and outcome.kind is not StepKind.SLEEP
    ]
    return set(db.column(_CAN_GO_ON, rows)) if rows else set()


def wake_parents(db: Database, runs: Iterable[RunRow]) -> None:
    """Ready the items in `ctx.run_child` whose last child is one of these runs, just stored."""
    ids = [run.parent_item_id for run in runs if run.parent_item_id and run.state in RUN_ENDS]
    if not ids:
        return
    if db.shared:
        # Siblings may end in other transactions, and the item may be being suspended in another.
        db.rows("SELECT 1 FROM fractor_item WHERE id {in_ids} ORDER BY id {lock}", ids)
    move_where(db, Transition.UNBLOCK, _CHILDREN_ENDED, ids, due_at="{now}")


def unfinished_children(db: Database, item_ids: list[int]) -> list[int]:
    sql = "SELECT id FROM fractor_run WHERE finished_at IS NULL AND parent_item_id {in_ids}"
    return db.column(sql, item_ids)


def end_timer(db: Database, item_id: int) -> None:
    """Have an item's sleep end now, or its wait time out."""
    db.execute(
        """UPDATE fractor_step SET due_at = {now}
           WHERE item_id = ? AND state = 'waiting' AND due_at > {now}""",
        item_id,
    )
