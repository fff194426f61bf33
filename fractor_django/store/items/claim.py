"""Claims ready work items for a supervisor. It never waits for a lock."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

from fractor_django import signals
from fractor_django.core.work import Priority
from fractor_django.models import JobRun, WorkflowRun
from fractor_django.registry import registry
from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.limits import admission
from fractor_django.store.limits.concurrency_shares import share_concurrency
from fractor_django.store.queues import walk_queues
from fractor_django.store.states.outcomes import Claim
from fractor_django.store.states.transitions import Move, claim_where, move
from fractor_django.store.states.trees import LockedRuns
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import BlockReason, ItemState, Kind, Transition

from .gather import gather

# SQLite takes 500 terms in a compound SELECT; far fewer keep a claim cheap.
MOST_QUEUES = 16
# How long a job is remembered as started. `rerun_from` can make it pending again.
KNOWN_SECONDS = 0.1
_KINDS = tuple(kind.value for kind in Kind)
# A supervisor that was declared lost may claim nothing, as its claims would be rescued at once.
MAY_CLAIM = """EXISTS (SELECT 1 FROM fractor_supervisor WHERE id = ?)
    AND NOT EXISTS (SELECT 1 FROM fractor_queue WHERE name = found.queue AND paused)"""
READY_QUEUES = f"""{walk_queues("state = 'ready'")}
    SELECT queue FROM found WHERE queue IS NOT NULL AND {MAY_CLAIM}
    ORDER BY (SELECT priority * 1e10 + due_at FROM fractor_item
              WHERE state = 'ready' AND queue = found.queue ORDER BY priority, due_at LIMIT 1)"""
_OF_OWN_RUN = """ AND priority = ? AND due_at >= ? AND (run_id + 0 = ?
    OR (SELECT root_id FROM fractor_run WHERE id = {looked_up:fractor_item.run_id}) = ?)"""


@dataclass
class OwnRun:
    """The one run, with its descendants, to which a supervisor may be confined."""

    id: int
    #: The monotonic clock's time just before the run was stored.
    began: float
    #: No item of these runs is due before this time, on the database's clock.
    earliest: float

    def heads(self, db: Database) -> list[list[object]]:
        """Parameters for a probe per priority, which starts past all the older backlog."""
        # The database's clock may have been set back, and SQLite's is only good to a millisecond.
        self.earliest = min(self.earliest, db.now() - (monotonic() - self.began) - 0.002)
        return [[int(priority), self.earliest, self.id, self.id] for priority in Priority]


@dataclass
class Claimant:
    """A supervisor as a claimer, with what it remembers from one claim to the next."""

    id: int
    #: Set where the supervisor works one run and nothing else.
    only_run: OwnRun | None = None
    #: Names whose code this host lacks.
    foreign: set[str] = field(default_factory=set)
    #: The `concurrency` of each job that the supervisor has marked as started.
    known_jobs: dict[int | None, int] = field(default_factory=dict)
    known_runs: set[int | None] = field(default_factory=set)
    known_since: float = 0.0

    def scope(self) -> tuple[str, list[object]]:
        """A condition for the work items whose code this host has, with its parameters."""
        foreign = sorted(self.foreign)
        return (" AND NOT (name {in_texts})", [foreign]) if foreign else ("", [])


@dataclass
class Claimed:
    """The result of one round of claiming."""

    claims: list[Claim] = field(default_factory=list)
    #: How many slots this supervisor may give to each job that has `concurrency`.
    shares: dict[int, int] = field(default_factory=dict)
    #: How many items were blocked instead, so that there may be more to claim behind them.
    set_aside: int = 0
    #: Whether some items stayed ready because another supervisor had their lock.
    contended: bool = False
    #: Runs whose maps have room, now that limits block some of their elements.
    unsettled: set[int] = field(default_factory=set)
    #: By the id of its first claim, which alone is in `claims`: all the claims of a batch.
    batches: dict[int, list[Claim]] = field(default_factory=dict)
    #: By run and job: outputs that were recorded in the same transaction.
    outputs: dict[int | None, dict[str, str]] = field(default_factory=dict)

    @property
    def every_claim(self) -> list[Claim]:
        if not self.batches:
            return self.claims
        return [each for first in self.claims for each in self.batches.get(first.id, [first])]


def ready_queues(db: Database, supervisor_id: int) -> list[str]:
    """The unpaused queues that have ready work, most urgent first. One index probe per queue."""
    return db.column(READY_QUEUES, supervisor_id)


def claim(
    db: Database,
    claimant: Claimant,
    queues: Collection[str],
    most: int,
    slots: int,
    per_slot: Callable[[str], int],
) -> Claimed:
    """Take up to `most` items of `queues`, by priority and then by age."""
    scope, scope_parameters = claimant.scope()
    heads = [[queue, *scope_parameters] for queue in queues]
    if claimant.only_run:
        scope += _OF_OWN_RUN
        heads = [head + more for more in claimant.only_run.heads(db) for head in heads]
    parameters = [each for head in heads for each in (*head, most)]
    where = _first_of(len(heads), scope)
    claimed = Claimed(
        claim_where(db, claimant.id, where, *parameters, most, started_at="{now}", lanes="0")
    )
    names = {each.name for each in claimed.claims}
    if foreign := names - registry.specs.keys():
        claimant.foreign |= foreign
        _unclaim(db, claimed, {c.id: None for c in claimed.claims if c.name in foreign})
    if any([registry.specs[name].batch for name in names - foreign]):
        taken = len(claimed.claims)
        claimed.claims, claimed.batches = gather(db, claimant.id, claimed.claims)
        claimed.set_aside += taken - len(claimed.claims)
    # An item that never repeats dies if its supervisor is lost, so claim no more than can start.
    if fragile := {(name, kind) for name in names for kind in _KINDS if never_repeats(name, kind)}:
        spare = [c.id for c in claimed.claims if (c.name, c.kind) in fragile][slots:]
        _unclaim(db, claimed, dict.fromkeys(spare))
    if any([each.job_id for each in claimed.claims]):
        # Limited work has started only once it is admitted, and until then its run can expire.
        gated = {name for name in names - foreign if registry.specs[name].limits}
        free = [each for each in claimed.claims if each.name not in gated or each.kind == "plan"]
        _mark_started(db, claimant, free)
        jobs = claimant.known_jobs | _unknown_concurrency(db, claimant, claimed.claims)
        if bounded := [c for c in claimed.claims if jobs.get(c.job_id) and c.kind != "plan"]:
            claimed.shares, full = share_concurrency(db, bounded, claimant.id, slots, per_slot)
            _unclaim(db, claimed, {i: BlockReason.TURN if full[i] else None for i in full})
    if limited := [each for each in claimed.claims if each.limits_json]:
        keys = admission.admit(db, limited)
        claimed.unsettled = {c.run_id for c in limited if c.run_id and c.id in keys}
        _unclaim(db, claimed, {i: BlockReason.LIMIT if keys[i] else None for i in keys}, keys)
        _mark_started(db, claimant, [each for each in claimed.claims if each.limits_json])
    if db.readied:
        db.readied.subtract([each.queue for each in claimed.claims])
    return claimed


@cache
def _first_of(heads: int, scope: str) -> str:
    """A condition that locks and picks the most urgent items at the heads of several queues."""
    head = f"""SELECT * FROM (
        SELECT {{row}} AS place, id, priority, due_at FROM fractor_item
        WHERE state = 'ready' AND queue = ? AND (expires_at IS NULL OR expires_at > {{now}}){scope}
        ORDER BY priority, due_at, id LIMIT ? {{try_lock}}) AS head"""
    order = "ORDER BY priority, due_at, id" if heads > 1 else ""
    return f"""{{row}} {{in_query}}(
        SELECT place FROM ({" UNION ALL ".join([head] * heads)}) AS heads {order} LIMIT ?
    ){{end_query}}"""


def never_repeats(name: str, kind: str = Kind.WORK) -> bool:
    spec = registry.specs.get(name)
    retry = for_kind(spec, kind).retry if spec else None
    return retry is not None and retry.crashes == 0


class _Limit(NamedTuple):
    """The limit that blocks an unclaimed item."""

    key: str | None


def _unclaim(
    db: Database,
    claimed: Claimed,
    reasons: dict[int, BlockReason | None],
    limit_keys: dict[int, str | None] | None = None,
) -> None:
    """Undo claims that nobody has seen. An item with a reason is blocked, and the rest ready."""
    if not reasons:
        return
    moves, keys = [], limit_keys or {}
    for first in claimed.claims:
        if first.id in reasons:
            reason, limit = reasons[first.id], _Limit(keys.get(first.id))
            state = ItemState.BLOCKED if reason else ItemState.READY
            batch = claimed.batches.pop(first.id, [first])
            moves += [Move(each, state, reason, values=limit) for each in batch]
    columns = {"held_by": "r.key", "claim": "claim - 1", "lanes": "0", "started_at": "NULL"}
    move(LockedRuns(db), Transition.UNCLAIM, moves, **columns)
    claimed.claims = [each for each in claimed.claims if each.id not in reasons]
    claimed.set_aside += sum(map(bool, reasons.values()))
    claimed.contended |= None in reasons.values()


def _mark_started(db: Database, claimant: Claimant, claims: list[Claim]) -> None:
    """Turn pending jobs and runs to running.

    A locked row is skipped: its run is being settled, and the next record will mark it.
    """
    known, runs = claimant.known_jobs, claimant.known_runs
    if monotonic() - claimant.known_since > KNOWN_SECONDS:
        claimant.known_since = monotonic()
        known.clear()
        runs.clear()
    new = {each.job_id: each for each in claims if each.job_id and each.job_id not in known}
    new_runs = {each.run_id for each in new.values()} - runs
    runs |= new_runs

    def runs_began(rows: list[Any]) -> None:
        for run_id, name in rows:
            db.send(signals.run_started, WorkflowRun, run_id=run_id, name=name)

    def jobs_began(rows: list[Any]) -> None:
        for job_id, concurrency in rows:
            known[job_id] = concurrency
            workflow, _, job = new[job_id].name.rpartition(".")
            db.send(signals.job_started, JobRun, run_id=new[job_id].run_id, name=workflow, job=job)

    _begin(db, "fractor_run", new_runs, "name", runs_began)
    _begin(db, "fractor_job", new, "concurrency", jobs_began)
    known.update(_unknown_concurrency(db, claimant, new.values()))


def _unknown_concurrency(
    db: Database, claimant: Claimant, claims: Iterable[Claim]
) -> dict[int | None, int]:
    """Read the `concurrency` of those maps of these claims that `known_jobs` lacks."""
    if maps := {each.job_id for each in claims if each.job_id and each.input_json is not None}:
        db.flush()
    rest = list(maps - claimant.known_jobs.keys())
    sql = "SELECT id, concurrency FROM fractor_job WHERE id {in_ids}"
    return dict(db.rows(sql, rest)) if rest else {}


def _begin(db: Database, table: str, ids: Collection[int | None], column: str, then: Any) -> None:
    if not ids:
        return
    pending = unlocked_page(table, "id {in_ids} AND state || '' = 'pending'")
    sql = f"""UPDATE {table} SET state = 'running', started_at = coalesce(started_at, {{now}})
              WHERE {pending} RETURNING id, {column}"""
    db.later(sql, list(ids), len(ids), then=then)
