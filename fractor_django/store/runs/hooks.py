"""Holds a run's hook back until the attempts in that run and in its descendants have ended.

Only a cancel ends a run whose attempts are still running. A hook that may have such a run at or
below it is stored as blocked, and each settling of a cancelled run checks it again.
"""

from collections.abc import Collection

from fractor_django.models import blocked
from fractor_django.store.backends.database import Database
from fractor_django.store.states.transitions import move_where
from fractor_django.store.states.trees import RunRow
from fractor_django.workflow.states import RunState, Transition

_WAITING = f"""SELECT id, run_id FROM fractor_item AS item {{index: fractor_item_blocked}}
    WHERE {blocked.FOR_OTHER_REASON} AND job_id IS NULL AND blocked_for = 'attempts'"""
_OF_TREES = """ AND (SELECT coalesce(root_id, run.id) FROM fractor_run AS run
                     WHERE run.id = {looked_up:item.run_id}) {in_ids}"""


def may_have_to_wait(run: RunRow) -> bool:
    return run.state == RunState.CANCELLED or any(node.child for node in run.graph.nodes)


def release_hooks(db: Database, runs: Collection[RunRow] = ()) -> None:
    """Ready the hooks that have nothing left to wait for: in the locked trees of `runs`, or all."""
    roots = list({run.root_id or run.id for run in runs})
    waiting = db.rows(_WAITING + _OF_TREES, roots) if roots else db.rows(_WAITING)
    busy = still_stopping(db) if waiting else set()
    if free := [item_id for item_id, run_id in waiting if run_id not in busy]:
        move_where(db, Transition.UNBLOCK, "id {in_ids}", free, due_at="{now}")


def still_stopping(db: Database) -> set[int]:
    """The cancelled runs that still have an attempt running, and all their ancestors."""
    return with_stopping_attempts(db, "state || '' = 'cancelled'")


def with_stopping_attempts(db: Database, where: str = "true") -> set[int]:
    """The runs that match and have a cancelled attempt still running, and all their ancestors."""
    level = db.rows(
        f"""SELECT id, parent_id FROM fractor_run WHERE {where} AND id {{in_query}}(
                SELECT run_id FROM fractor_item
                WHERE state = 'running' AND cancelling > 0 AND kind <> 'hook'){{end_query}}"""
    )
    found: set[int] = set()
    while level:
        found.update(run_id for run_id, _ in level)
        parents = list({parent_id for _, parent_id in level if parent_id} - found)
        level = db.rows("SELECT id, parent_id FROM fractor_run WHERE id {in_ids}", parents)
    return found
