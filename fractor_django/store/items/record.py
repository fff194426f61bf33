"""Records how a batch of claims ended, in a fixed number of statements.

Every write is guarded by the fencing token, so a stale or a repeated completion changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple

from fractor_django.core.loggers import logger
from fractor_django.core.steps import StepKind
from fractor_django.registry import registry
from fractor_django.store.backends.database import RUNNING_UNINDEXED, Database
from fractor_django.store.limits import admission
from fractor_django.store.limits.current import note_keyed
from fractor_django.store.metrics.rollup import add_metrics
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.runs.start import NewRun, start_runs
from fractor_django.store.runs.stretches import drop, start_reached, unreached_among
from fractor_django.store.states.failures import FailedAttempt, add_failures
from fractor_django.store.states.insert import Placement
from fractor_django.store.states.outcomes import (
    AFTER_COMMIT,
    Claim,
    Completion,
    Failed,
    Keyed,
    Released,
    Snoozed,
    Spawned,
    Split,
    Succeeded,
    Suspended,
)
from fractor_django.store.states.transitions import Move, move, succeed
from fractor_django.store.steps.waits import can_go_on
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import BlockReason, ItemState, Kind, SnoozeReason, Transition

from .cancel import succeed_despite_cancel
from .divide import count_successes, divide
from .tracing import trace_failure


class _Changes(NamedTuple):
    """The columns that an unsuccessful attempt changes. `None` keeps one, and "" clears it."""

    wait: float | None = None
    snooze: str | None = ""
    limits: str | None = None
    child: int | None = None
    kind: str | None = None
    failed_attempts: int | None = None
    crashes: int | None = None
    rescues: int | None = None
    queue: str | None = None
    priority: int | None = None
    batch_limit: int | None = None
    until: float | None = None
    order_key: str | None = None
    fair_key: str | None = None
    took: float | None = None


_COPIED = ("kind", "failed_attempts", "crashes", "rescues", "queue", "priority", "batch_limit")
_COLUMNS = {name: f"coalesce(r.{name}, fractor_item.{name})" for name in _COPIED} | {
    "due_at": "coalesce(r.until, {now} + r.wait, due_at)",
    # A job that has come as far as a wait has started in time.
    "expires_at": """CASE WHEN r.next IN ('ready', 'scheduled')
                           AND coalesce(r.snooze, '') NOT IN ('sleep', 'event')
                          THEN expires_at END""",
    "limits_json": "nullif(coalesce(r.limits, limits_json), '')",
    "order_key": "coalesce(r.order_key, fractor_item.order_key)",
    "fair_key": """CASE WHEN r.limits IS NULL THEN fractor_item.fair_key
                        ELSE nullif(coalesce(r.fair_key, fractor_item.fair_key), '') END""",
    "child_run_id": "r.child",
    "duration": "coalesce(r.took, fractor_item.duration)",
    "snoozed_for": "nullif(coalesce(r.snooze, snoozed_for), '')",
    "snoozed_at": """CASE WHEN r.snooze IS NULL OR r.snooze = snoozed_for THEN snoozed_at
                          WHEN r.snooze <> '' THEN {now} END""",
}


def record(
    db: Database, completions: list[Completion], supervisor_id: int, unsettled: Iterable[int] = ()
) -> list[Completion]:
    """Store the completions, and return those that counted. Also settle the runs in `unsettled`."""
    run_ids = {*unsettled, *[each.claim.run_id for each in completions]}
    ending = () if unsettled else (each.claim for each in completions)
    with Settlement(db, run_ids, ending) as settlement:
        limited = admission.with_keys(completions)
        keys = admission.lock_keys(db, limited)
        successes, others = succeed(settlement, completions)
        late, others = succeed_despite_cancel(settlement, others)
        rest, committed, failures = _record_others(db, settlement, divide(settlement, others))
        successes += late + succeed(settlement, committed)[0]
        batches, left = count_successes(settlement, successes) if settlement.runs else ([], [])
        if left:
            ended, _, failed = _record_others(db, settlement, left)
            rest, failures = rest + ended, failures + failed
        start_reached(settlement, {each.claim.job_id for each in rest})
        if limited:
            admission.leave(db, keys, admission.with_keys(successes + rest))
    add_metrics(db, supervisor_id, successes, failures, batches)
    return successes + rest


def _record_others(
    db: Database, settlement: Settlement, completions: list[Completion]
) -> tuple[list[Completion], list[Completion], list[FailedAttempt]]:
    """Return the completions that counted, those whose atomic job had committed, and failures."""
    if not completions:
        return [], [], []
    current = {
        (item_id, claim): facts
        for item_id, claim, *facts in db.rows(
            f"""SELECT id, claim, committed, cancelling, duration, {{now}} - started_at
                FROM fractor_item WHERE id {{in_ids}} AND {RUNNING_UNINDEXED} {{lock}}""",
            [completion.claim.id for completion in completions],
        )
    }
    standing = [c.claim for c in completions if (c.claim.id, c.claim.fencing_token) in current]
    unreached = unreached_among(settlement, standing)
    cancelled = {item_id for (item_id, _), (_, cancelling, *_) in current.items() if cancelling}
    dropped, unreached_ids = drop(settlement, unreached, cancelled), {c.id for c in unreached}
    counted, committed, after_commit = [], [], []
    for completion in completions:
        claim, outcome = completion.claim, completion.outcome
        if (claim.id, claim.fencing_token) not in current or claim.id in dropped:
            continue
        if claim.id in unreached_ids:
            completion = Completion(claim, outcome := Released())
        has_committed, _, took, age = current.pop((claim.id, claim.fencing_token))
        if has_committed:
            # A rescue knows no times, but a stretch has stored them with its result.
            if not completion.ended and took is not None and claim.fencing_token == 1:
                completion = Completion(claim, outcome, took, monotonic() - age + took)
            ended = completion.ended or monotonic()
            committed.append(completion._replace(outcome=Succeeded(""), ended=ended))
            if not (isinstance(outcome, Failed) and outcome.decision == AFTER_COMMIT):
                logger.warning("%s #%d was cut short. %s", claim.name, claim.id, AFTER_COMMIT)
            if isinstance(outcome, Failed):
                after_commit.append(_failed_attempt(completion, outcome, AFTER_COMMIT))
            continue
        counted.append(completion)
        if not isinstance(outcome, Released):
            settlement.attempted(claim.job_id, started=not isinstance(outcome, Keyed))
    children = _start_children(settlement, [e for e in counted if e.claim.id not in cancelled])
    resumed = can_go_on(db, counted)
    moves = [
        Move(each.claim, ItemState.CANCELLED, values=_Changes())
        if each.claim.id in cancelled
        else _next_move(each, children.get(each.claim.id), each.claim.id in resumed)
        for each in counted
    ]
    move(settlement, Transition.END_ATTEMPT, list(map(_timed, moves, counted)), **_COLUMNS)
    for completion, made in zip(counted, moves, strict=True):
        if made.failure and isinstance(completion.outcome, Failed):
            trace_failure(db, completion, completion.outcome, dead=made.state is ItemState.DEAD)
    add_failures(db, after_commit)
    return counted, committed, after_commit + [each.failure for each in moves if each.failure]


def _timed(made: Move, completion: Completion) -> Move:
    """Only an attempt that has begun leaves a duration, which `run.in_doubt` goes by."""
    outcome = completion.outcome
    if isinstance(outcome, Keyed) or (isinstance(outcome, Released) and not outcome.started):
        return made
    return made._replace(values=_Changes(*made.values)._replace(took=completion.duration))


def _failed_attempt(completion: Completion, outcome: Failed, decision: str) -> FailedAttempt:
    claim, took = completion.claim, completion.duration
    attempt = outcome.step_attempt or claim.failed_attempts + claim.crashes + 1
    return FailedAttempt(claim.id, claim.name, claim.queue, attempt, took, decision, outcome.report)


def _next_move(completion: Completion, child_id: int | None, resumed: bool) -> Move:
    claim, outcome, failure = completion.claim, completion.outcome, None
    match outcome:
        case Spawned():
            changes = _Changes(child=child_id)
            return Move(claim, ItemState.BLOCKED, BlockReason.CHILD_RUN, values=changes)
        case Suspended():
            return _suspension(claim, outcome, resumed)
        case Released():
            changes = _Changes(snooze=None, rescues=claim.rescues + outcome.rescued)
        case Split():
            changes = _Changes(snooze=None, batch_limit=(outcome.claims + 1) // 2)
        case Keyed():
            note_keyed(claim, outcome)
            changes = _Changes(
                snooze=None,
                limits=outcome.limits_json,
                order_key=outcome.order_key,
                fair_key=outcome.fair_key,
            )
        case Snoozed():
            changes = _Changes(outcome.wait, outcome.reason)
        case Failed():
            failure = _failed_attempt(completion, outcome, outcome.decision)
            # A step that is tried again has used one of its own attempts, and none of the job's.
            is_free = outcome.crashed or (outcome.step_attempt and outcome.wait is not None)
            failed = claim.failed_attempts + (not is_free)
            crashes = claim.crashes + outcome.crashed
            changes = _Changes(outcome.wait, failed_attempts=failed, crashes=crashes)
            if outcome.falls_back:
                changes = _to_fallback(claim)
                claim = claim._replace(queue=changes.queue or claim.queue)
            elif outcome.wait is None:
                return Move(claim, ItemState.DEAD, None, failure, outcome.tolerated, changes)
    state = ItemState.SCHEDULED if changes.wait else ItemState.READY
    return Move(claim, state, failure=failure, values=changes)


def _suspension(claim: Claim, outcome: Suspended, resumed: bool) -> Move:
    is_sleep = outcome.kind is StepKind.SLEEP
    snooze = SnoozeReason.SLEEP if is_sleep else SnoozeReason.EVENT
    if resumed:
        return Move(claim, ItemState.READY, values=_Changes(0, snooze))
    if outcome.until is not None:
        return Move(claim, ItemState.SCHEDULED, values=_Changes(snooze=snooze, until=outcome.until))
    reason = BlockReason.EVENT if outcome.kind is StepKind.EVENT else BlockReason.CHILDREN
    return Move(claim, ItemState.BLOCKED, reason, values=_Changes())


def _to_fallback(claim: Claim) -> _Changes:
    changes = _Changes(wait=0, limits="", kind=Kind.FALLBACK, failed_attempts=0, crashes=0)
    if spec := registry.specs.get(claim.name):
        own = for_kind(spec, Kind.FALLBACK)
        priority = None if own.priority is None else int(own.priority)
        return changes._replace(queue=own.queue, priority=priority)
    return changes


def _start_children(settlement: Settlement, completions: list[Completion]) -> dict[int | None, int]:
    """Start the child runs that these completions ask for. Return their ids by item."""
    groups: dict[tuple[int, str, str], list[NewRun]] = defaultdict(list)
    for claim, outcome, _, _ in completions:
        if isinstance(outcome, Spawned) and claim.run_id:
            key = claim.run_id, claim.name, outcome.workflow
            groups[key].append(
                NewRun(outcome.arguments_json, claim.id, outcome.limits_json, outcome.fair_key)
            )
    children = {}
    for (run_id, job, name), arguments in groups.items():
        parent, definition = settlement.runs[run_id], registry.workflows[name]
        node = parent.graph.by_name[job.rpartition(".")[2]]
        priorities = (node.priority, definition.priority, parent.priority)
        placement = Placement(
            node.queue or definition.queue or parent.queue,
            next(int(priority) for priority in priorities if priority is not None),
        )
        started = start_runs(settlement, name, definition.graph, placement, arguments, parent)
        children.update({item_id: child_id for child_id, item_id in started})
    return children
