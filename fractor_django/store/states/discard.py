"""Discards dead letters, with those of the child runs that they stand for."""

from fractor_django.store.backends.database import Database
from fractor_django.workflow.states import UNDO_KINDS, ItemState, Kind, Transition
from fractor_django.workflow.unwind import PART

from .transitions import ItemRow, Move, lock_items, move
from .trees import LockedRuns

DEAD_OR_DISCARDED = """state IN ('dead', 'cancelled')
                       AND (state || '' = 'dead' OR error_code = 'discarded')"""
#: A condition on a row `part` of the table of jobs.
HAS_DEAD_UNDOS = f"part.dead > 0 AND replace(part.name, '{PART}', '') <> part.name"


def discard_letters(locked: LockedRuns, item_ids: list[int]) -> int:
    """Return their count. Each still counts against its job, so a failed run stays failed."""
    letters = lock_letters(locked.db, "id", item_ids)
    own = [each for each in letters if not _stands_for_undos(each)]
    # A letter that stands for a child's undos then follows that child, whose other undos go on.
    undos = with_causes(locked.db, list(filter(_stands_for_undos, letters)))
    _discard(locked, list({*own, *(each for each in undos if not _stands_for_undos(each))}))
    sql = "SELECT id FROM fractor_run WHERE parent_item_id {in_ids}"
    abandon(locked, locked.db.column(sql, [each.id for each in own]))
    return len(letters)


def abandon(locked: LockedRuns, child_ids: list[int]) -> None:
    """Discard the letters of child runs that nobody waits for, and those of their descendants.

    Their dead undos stay, as those are still owed.
    """
    if child_ids:
        letters = lock_letters(locked.db, "run_id", with_descendants(locked.db, child_ids))
        _discard(locked, [each for each in letters if each.kind not in UNDO_KINDS])


def dead_undos(db: Database, run_ids: list[int]) -> list[ItemRow]:
    """Lock the dead undos of these runs, with those of the child runs that they stand for."""
    where = f"""state = {{unestimated:'dead'}} AND job_id {{in_query}}(
        SELECT id FROM fractor_job AS part
        WHERE run_id {{in_ids}} AND {HAS_DEAD_UNDOS}){{end_query}}"""
    return with_causes(db, lock_items(db, where, run_ids)) if run_ids else []


def with_causes(db: Database, undos: list[ItemRow]) -> list[ItemRow]:
    return undos + dead_undos(db, [e.child_run_id for e in undos if _stands_for_undos(e)])


def _stands_for_undos(letter: ItemRow) -> bool:
    return letter.kind == Kind.UNDO_CHILD and letter.child_run_id is not None


def with_descendants(db: Database, run_ids: list[int]) -> list[int]:
    found = []
    while run_ids:
        found += run_ids
        run_ids = db.column("SELECT id FROM fractor_run WHERE parent_id {in_ids}", run_ids)
    return found


def lock_letters(db: Database, column: str, ids: list[int]) -> list[ItemRow]:
    """Lock the dead items that have one of `ids` in that column."""
    return lock_items(db, f"{column} {{in_ids}} AND state || '' = 'dead'", ids)


def _discard(locked: LockedRuns, letters: list[ItemRow]) -> None:
    locked.include({each.run_id for each in letters if each.run_id})
    moves = [Move(each, ItemState.CANCELLED) for each in letters]
    move(locked, Transition.DISCARD, moves, error_code="'discarded'")
