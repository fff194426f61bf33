"""Finds the work whose rows another transaction holds, so that a supervisor need not wait for it.

An application's transaction keeps what it has cancelled, replayed or enqueued locked to its end.
Each function here locks the rows that are free, until the caller's transaction ends.
"""

from collections.abc import Collection, Iterable
from typing import TypeVar

from .backends.database import Database
from .limits.admission import keys_used
from .states.outcomes import Claim

T = TypeVar("T")


def locked_runs(db: Database, run_ids: Iterable[int | None]) -> set[int]:
    """Those of these runs whose tree is locked."""
    if not (wanted := list({*filter(None, run_ids)})) or not db.shared:
        return set()
    roots = db.rows("SELECT id, coalesce(root_id, id) FROM fractor_run WHERE id {in_ids}", wanted)
    locked = _locked(db, "fractor_run", "id {in_ids}", {root for _, root in roots})
    return {run_id for run_id, root in roots if root in locked}


def locked_items(db: Database, item_ids: Iterable[int]) -> set[int]:
    return _locked(db, "fractor_item", "id {in_ids}", set(item_ids)) if db.shared else set()


def locked_claims(db: Database, claims: Collection[Claim]) -> set[int]:
    """The ids of the claims that cannot be recorded now, for their item, run or limit."""
    if not db.shared:
        return set()
    runs = locked_runs(db, [claim.run_id for claim in claims])
    keys = {key for claim in claims for key in keys_used(claim)}
    locked_keys = _locked(db, "fractor_limit", "key {in_texts}", keys)
    return locked_items(db, [claim.id for claim in claims]) | {
        claim.id
        for claim in claims
        if claim.run_id in runs or not locked_keys.isdisjoint(keys_used(claim))
    }


def _locked(db: Database, table: str, among: str, values: set[T]) -> set[T]:
    if not values:
        return set()
    select = f"SELECT {among.split()[0]} FROM {table} WHERE {among}"
    skipped = values.difference(db.column(select + " {try_lock}", list(values)))
    # A row that is gone is not locked.
    return set(db.column(select, list(skipped))) if skipped else set()
