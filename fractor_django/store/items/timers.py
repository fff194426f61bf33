"""The changes that time brings to work items: they fall due, rise in priority, and expire."""

from fractor_django.core.work import Priority
from fractor_django.models import ready
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.limits import admission
from fractor_django.store.locks import locked_runs
from fractor_django.store.states.transitions import WAITING, move_where
from fractor_django.workflow.states import RunState, Transition

from . import run_limits
from .cancel import cancel_items, cancel_runs

PAGE = 2000
_AGE = f"""UPDATE fractor_item SET priority = priority - 1, aged = aged + 1
           WHERE {unlocked_page("fractor_item", "id {in_ids} AND priority + 0 = ?")}"""
_AGED = " UNION ALL ".join(
    f"""SELECT * FROM (SELECT id FROM {items} AND queue = ? AND priority = ?
        AND due_at <= {{now}} - ? AND due_at <= {{now}} - ? * (aged + 1) LIMIT ?) AS old"""
    for items, _ in ready.BY_AGE
)
# The order keeps PostgreSQL on the index. It would scan a table that it has not yet analysed.
_EXPIRED = f"""SELECT id, run_id FROM fractor_item WHERE expires_at <= {{now}} AND {WAITING}
               ORDER BY expires_at LIMIT ?"""


def seconds_until_due(db: Database) -> float | None:
    """The time until the next delayed item falls due, or the next limit needs a check."""
    [(scheduled, limit)] = db.rows(
        """SELECT (SELECT due_at FROM fractor_item WHERE state = 'scheduled'
                   ORDER BY due_at LIMIT 1) - {now}, """
        + admission.SECONDS_UNTIL_DUE
    )
    return min((wait for wait in (scheduled, limit) if wait is not None), default=None)


def promote_due(db: Database) -> None:
    admission.wake_due(db, run_limits.grant)
    where = unlocked_page("fractor_item", "state = 'scheduled' AND due_at <= {now} ORDER BY due_at")
    move_where(db, Transition.FALL_DUE, where, PAGE)


def age(queue: str, interval: float) -> None:
    """Raise ready items a level for each `interval` that they have waited, up to HIGH."""
    for priority in (Priority.BACKGROUND, Priority.LOW, Priority.NORMAL):
        while ids := database().column(
            _AGED, *(queue, int(priority), interval, interval, PAGE) * 2
        ):
            if database().execute(_AGE, ids, int(priority), PAGE) < PAGE:
                break


def expire() -> None:
    """Cancel what was not started in time. A run expires only if none of it has started."""
    while database().rows(_EXPIRED, 1):
        if not transact(_expire_unlocked):
            break


def _expire_unlocked(db: Database) -> bool:
    rows = db.rows(_EXPIRED + " {try_lock}", PAGE)
    locked = locked_runs(db, [run_id for _, run_id in rows])
    if rows := [(item_id, run_id) for item_id, run_id in rows if run_id not in locked]:
        _expire(db, rows)
    return bool(rows)


def expire_if_due(db: Database, run_id: int) -> bool:
    """Cancel a run that was not started in time, without waiting for a supervisor to do so."""
    pending = db.value("SELECT state FROM fractor_run WHERE id = ?", run_id) == RunState.PENDING
    rows = pending and db.rows(
        f"""SELECT id, run_id FROM fractor_item
            WHERE run_id = ? AND expires_at + 0 <= {{now}} AND {WAITING}""",
        run_id,
    )
    if rows:
        _expire(db, rows)
    return bool(rows)


def _expire(db: Database, rows: list[tuple[int, int | None]]) -> None:
    pending = db.column(
        """SELECT id FROM fractor_run WHERE id {in_ids} AND state || '' = 'pending'
           ORDER BY id {lock}""",
        [run_id for _, run_id in rows if run_id],
    )
    cancel_runs(db, pending, code="expired")
    spared = [item_id for item_id, run_id in rows if run_id]
    db.execute("UPDATE fractor_item SET expires_at = NULL WHERE id {in_ids}", spared)
    alone = [item_id for item_id, run_id in rows if not run_id]
    cancel_items(db, alone, spare_running=True, code="expired")
