"""The one place that changes the state of work items, by the table `Transition`.

The table gives each statement its guard and the columns that go with the change. The counts of
jobs, the rows of failures, signals and wake-ups follow here too. Callers add columns of their own,
as keyword arguments whose values are SQL. Parameters are those of these columns, then of `where`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from math import floor
from time import monotonic
from typing import Any, NamedTuple

from fractor_django import signals
from fractor_django.models import WorkItem
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import column_kinds, select_list, table_of
from fractor_django.workflow.states import ITEM_ENDS, BlockReason, ItemState, Kind, Transition

from .failures import FailedAttempt, add_failures
from .holding import pass_on_keys
from .outcomes import CLAIM_COLUMNS, Claim, Completion, Succeeded
from .trees import LockedRuns


def in_states(states: Iterable[ItemState]) -> str:
    """A condition on an item's state that keeps planners off the indexes of those states."""
    return f"{{unindexed:state}} IN ({', '.join(repr(state.value) for state in states)})"


WAITING = in_states(Transition.CANCEL.sources)
UNFINISHED = in_states(state for state in ItemState if state not in ITEM_ENDS)


class ItemRow(NamedTuple):
    """A work item as it was when it was locked."""

    id: int
    name: str
    queue: str
    state: str
    kind: str
    tolerated: bool
    failed_attempts: int
    run_id: Any
    job_id: Any
    child_run_id: Any
    order_key: str | None
    unique_key: str | None

    @property
    def job_name(self) -> str:
        return self.name.rpartition(".")[2]


class Move(NamedTuple):
    """Where one locked item goes. SQL reads the fields of the named tuple `values` as `r.name`."""

    item: Claim | ItemRow
    state: ItemState
    blocked_for: BlockReason | None = None
    failure: FailedAttempt | None = None
    tolerated: bool = False
    values: tuple[Any, ...] = ()


_ITEM_ROW = select_list(ItemRow)
_MOVE_KINDS = {"item": "int", "next": "text", "reason": "text"}
_ERROR_KINDS = dict.fromkeys(("error_category", "error_severity", "error_code"), "text")
_FAILURE_KINDS = {"failure": "int", "tolerated": "bool", **_ERROR_KINDS}
_MICROSECONDS = "CAST(1000000 AS double precision)"
_BATCH_SIZE = "SELECT batch_size FROM fractor_item WHERE id = ?"
_new = tuple.__new__


def lock_items(db: Database, where: str, *parameters: Any) -> list[ItemRow]:
    sql = f"SELECT {_ITEM_ROW} FROM fractor_item WHERE {where} {{lock}}"
    return list(map(ItemRow._make, db.rows(sql, *parameters)))


def move(
    locked: LockedRuns,
    transition: Transition,
    moves: Sequence[Move],
    *parameters: Any,
    **columns: str,
) -> None:
    """Apply a transition to items that this transaction has locked, in one statement."""
    if not moves:
        return
    db, may_fail = locked.db, _may_fail(transition)
    failure_ids = add_failures(db, [each.failure for each in moves if each.failure])
    rows = []
    for item, state, reason, failure, tolerated, values in moves:
        assert state in transition.targets and (state is ItemState.BLOCKED) == bool(reason)
        if may_fail:
            report = failure.report if failure and state is ItemState.DEAD else None
            error = (report.category, report.severity, report.code) if report else (None,) * 3
            values = (failure_ids.get(item.id), tolerated, *error, *values)
        rows.append((item.id, state, reason, *values))
    table = _table(may_fail, type(moves[0].values))
    sql = _statement(transition, "id = {looked_up:r.item}", table, **columns)
    if db.execute(sql, *parameters, rows) != len(rows):
        raise RuntimeError(f"A work item was in no state from which {transition.name} can start.")
    # The end of a claim passes its keys on under their locks, which no other caller may take.
    if ItemState.RUNNING not in transition.sources:
        pass_on_keys(db, [each.item for each in moves if each.state in ITEM_ENDS])
    # An item that is unclaimed was never seen to run, and a wake-up would only claim it again.
    if transition is not Transition.UNCLAIM:
        for each in moves:
            _follow(locked, transition, each)


def move_where(
    db: Database,
    transition: Transition,
    where: str,
    *parameters: Any,
    queues: Iterable[str] | None = None,
    lead: str = "",
    **columns: str,
) -> int:
    """Apply a transition between waiting states to the items that match. Return their count.

    A caller that knows the queue to wake for each item gives `queues`, and spares reading them.
    `lead` is a `WITH` clause, whose parameters come first.
    """
    assert {*transition.sources, *transition.targets}.issubset(Transition.CANCEL.sources)
    sql = lead + _statement(transition, where, **columns)
    if queues is None and ItemState.READY in transition.targets:
        queues = db.column(sql + " RETURNING queue", *parameters)
        count = len(queues)
    else:
        count = db.execute(sql, *parameters)
    db.readied.update(islice(queues or (), count))
    return count


def claim_where(
    db: Database, supervisor_id: int, where: str, *parameters: Any, **columns: str
) -> list[Claim]:
    """Claim the ready items that match. They come in the order in which they should run."""
    sql = _statement(Transition.CLAIM, where, supervisor_id="?", **columns)
    rows = db.rows(sql, supervisor_id, *parameters)
    rows.sort()
    return [_new(Claim, row) for row in rows]


def succeed(
    locked: LockedRuns, completions: list[Completion]
) -> tuple[list[Completion], list[Completion]]:
    """Record the successes whose claims still stand. Return those, and the other completions."""
    now = monotonic()
    rows = [
        (c.id, c.fencing_token, outcome.result_json, floor(took * 1e6), floor((now - ended) * 1e6))
        for c, outcome, took, ended in completions
        if type(outcome) is Succeeded
    ]
    if not rows:
        return [], completions
    recorded = locked.db.update_each(_SUCCEED, rows, keys="id, claim")
    counted, others = completions, []
    if len(recorded) < len(completions):
        counted, tokens = [], {row[0]: row[1] for row in recorded}
        for completion in completions:
            if tokens.get(completion.claim.id) == completion.claim.fencing_token:
                del tokens[completion.claim.id]
                counted.append(completion)
            else:
                others.append(completion)
    by_job: dict[int | None, list[int]] = defaultdict(list)
    for claim in [each.claim for each in counted if each.claim.job_id] if locked.runs else ():
        by_job[claim.job_id].append(claim.id)
    for job_id, item_ids in by_job.items():
        locked.succeeded(job_id, item_ids)
    if signals.item_finished.receivers:
        for completion in counted:
            _send_signals(locked.db, Move(completion.claim, ItemState.SUCCEEDED))
    return list(counted), others


def _may_fail(transition: Transition) -> bool:
    return ItemState.DEAD in transition.targets and ITEM_ENDS.isdisjoint(transition.sources)


@cache
def _table(may_fail: bool, values: type) -> str:
    return table_of(_MOVE_KINDS | (_FAILURE_KINDS if may_fail else {}) | column_kinds(values))


@cache
def _statement(transition: Transition, where: str, table: str = "", **own: str) -> str:
    columns = own | {name: sql for name, sql in _columns(transition).items() if name not in own}
    return f"""UPDATE fractor_item SET {", ".join(map(" = ".join, columns.items()))}
               {table and f"FROM {table} AS r"} WHERE {where} AND {in_states(transition.sources)}
               {f"RETURNING {CLAIM_COLUMNS}" if transition is Transition.CLAIM else ""}"""


def _columns(transition: Transition) -> dict[str, str]:
    """The SQL of the columns that change with the state."""
    sources, targets = transition.sources, transition.targets
    columns = {"state": "r.next" if len(targets) > 1 else f"'{targets[0]}'"}
    if ItemState.BLOCKED in sources:
        columns |= dict.fromkeys(("blocked_for", "held_by", "line"), "NULL")
    if ItemState.BLOCKED in targets:
        columns["blocked_for"] = "r.reason"
    if ItemState.RUNNING in targets:
        columns["claim"] = "claim + 1"
    if _may_fail(transition):
        columns |= {name: f"r.{name}" for name in ("tolerated", *_ERROR_KINDS)}
        # An attempt that was told to stop has its reason already.
        columns["error_code"] = """CASE WHEN r.next = 'cancelled' THEN fractor_item.error_code
                                        ELSE r.error_code END"""
        columns["last_failure_id"] = "coalesce(r.failure, last_failure_id)"
    was_finished, finishes = ITEM_ENDS.issuperset(sources), not ITEM_ENDS.isdisjoint(targets)
    if was_finished and not finishes:
        columns |= dict.fromkeys(("finished_at", *_ERROR_KINDS), "NULL") | {"tolerated": "false"}
    elif finishes and not was_finished:
        columns |= {"finished_at": "{now}", "expires_at": "NULL"}
        if not ITEM_ENDS.issuperset(targets):
            columns["finished_at"] = "CASE WHEN r.next IN ('dead', 'cancelled') THEN {now} END"
            columns["expires_at"] = "CASE WHEN r.next IN ('ready', 'scheduled') THEN expires_at END"
    return columns


# A job that was told to stop may have returned early, so its result is not trusted. An atomic job
# that has committed did happen, and its result is stored already.
_SUCCEED = _statement(
    Transition.SUCCEED,
    "id = {looked_up:r.item} AND claim = r.token AND (cancelling = 0 OR committed)",
    "{rows: item int, token int, result text, took int, ago int}",
    result_json="CASE WHEN committed THEN result_json ELSE r.result END",
    duration=f"r.took / {_MICROSECONDS}",
    started_at=f"{{now}} - (r.ago + r.took) / {_MICROSECONDS}",
    finished_at=f"{{now}} - r.ago / {_MICROSECONDS}",
)


def _follow(locked: LockedRuns, transition: Transition, move: Move) -> None:
    """Bring the job's counts up to date with one move, and send its wake-up and its signals."""
    item, job = move.item, locked.job(move.item.job_id)
    if transition in (Transition.DISCARD, Transition.UNDO_DISCARD):
        # A discarded item still counts against its job, and has had its signals.
        step = 1 if transition is Transition.DISCARD else -1
        job.dead -= step
        job.discarded += step
        return
    if ItemState.DEAD in transition.sources:
        assert isinstance(item, ItemRow)
        locked.count_dead(item.job_id, item.tolerated, -1)
        locked.replayed_jobs.add(item.job_id)
    elif transition is Transition.REDO and isinstance(item, ItemRow) and item.state == "cancelled":
        job.cancelled -= _size(locked.db, item)
    elif ItemState.SUCCEEDED in transition.sources:
        job.succeeded -= _size(locked.db, item)
    match move.state:
        case ItemState.READY | ItemState.SCHEDULED:
            locked.db.readied[item.queue] += 1
        case ItemState.SUCCEEDED:
            locked.succeeded(item.job_id, [item.id])
        case ItemState.DEAD:
            locked.count_dead(item.job_id, move.tolerated, 1)
        case ItemState.CANCELLED:
            job.cancelled += _size(locked.db, item)
    _send_signals(locked.db, move)


def _size(db: Database, item: Claim | ItemRow) -> int:
    return int(db.value(_BATCH_SIZE, item.id)) if item.kind == Kind.BATCH else 1


def _send_signals(db: Database, move: Move) -> None:
    facts = {"item_id": move.item.id, "name": move.item.name, "run_id": move.item.run_id}
    if failure := move.failure:
        report, dead = failure.report, move.state is ItemState.DEAD
        error = {"error_category": report.category, "error_message": report.message}
        for signal in (signals.item_failed, signals.item_dead if dead else signals.item_retried):
            db.send(signal, WorkItem, **facts, **error, attempt=failure.attempt)
    if move.state in ITEM_ENDS:
        db.send(signals.item_finished, WorkItem, **facts, state=move.state)
