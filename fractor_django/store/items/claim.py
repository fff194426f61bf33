"""Claims ready work items for a supervisor. It never waits for a lock."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from math import ceil
from time import monotonic
from typing import Any, NamedTuple

from fractor_django import signals
from fractor_django.core.work import Priority
from fractor_django.models import JobRun, WorkflowRun, ready
from fractor_django.registry import registry
from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.limits import admission
from fractor_django.store.limits.concurrency_shares import share_concurrency
from fractor_django.store.limits.current import Say
from fractor_django.store.limits.restating import restate
from fractor_django.store.limits.turns import CLAIMABLE, IN_LEVEL, Turns
from fractor_django.store.queues import walk_queues
from fractor_django.store.states.holding import Hold
from fractor_django.store.states.outcomes import CLAIM_COLUMNS, Claim
from fractor_django.store.states.transitions import Move, claim_where, move
from fractor_django.store.states.trees import LockedRuns
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import BlockReason, ItemState, Kind, Transition

from .gather import gather

# SQLite takes 500 terms in a compound SELECT; far fewer keep a claim cheap.
MOST_QUEUES = 16
# How long a job is remembered as started. `rerun_from` can make it pending again.
KNOWN_SECONDS = 0.1
# How far past refused items the next look goes for more of them. It grows while it finds any.
LOOK_AHEAD, MOST_LOOKED_AHEAD, MOST_LOOKS = 64, 4096, 4
# A supervisor that was declared lost may claim nothing, as its claims would be rescued at once.
MAY_CLAIM = """EXISTS (SELECT 1 FROM fractor_supervisor WHERE id = ?)
    AND NOT EXISTS (SELECT 1 FROM fractor_queue WHERE name = found.queue AND paused)"""
READY_QUEUES = f"""{walk_queues("state = 'ready'")}
    SELECT queue FROM found WHERE queue IS NOT NULL AND {MAY_CLAIM}
    ORDER BY (SELECT priority * 1e10 + due_at FROM fractor_item
              WHERE state = 'ready' AND queue = found.queue
              ORDER BY priority, fair_key, due_at LIMIT 1)"""
_KEYED_AHEAD = f"""SELECT {CLAIM_COLUMNS} FROM fractor_item WHERE {{row}} {{in_query}}(
        SELECT {{row}} FROM {IN_LEVEL} AND fair_key WHICH ORDER BY fair_key, due_at, id LIMIT ?
    ){{end_query}} AND limits_json IS NOT NULL AND {{unindexed:state}} = 'ready' {{try_lock}}"""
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
    turns: Turns = field(default_factory=Turns)
    look_ahead: int = LOOK_AHEAD
    say: Say = field(default_factory=Say)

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
    #: By the id of its head, which alone is in `claims`: the followers of a stretch.
    followers: dict[int, list[Claim]] = field(default_factory=dict)
    #: By run and job: outputs that were recorded in the same transaction.
    outputs: dict[int | None, dict[str, str]] = field(default_factory=dict)

    @property
    def every_claim(self) -> list[Claim]:
        if not (self.batches or self.followers):
            return self.claims
        own = [each for first in self.claims for each in self.batches.get(first.id, [first])]
        return own + [each for claims in self.followers.values() for each in claims]


def ready_queues(db: Database, supervisor_id: int) -> list[str]:
    """The unpaused queues that have ready work, most urgent first. One index probe per queue."""
    return db.column(READY_QUEUES, supervisor_id)


def claim(
    db: Database,
    claimant: Claimant,
    queues: Collection[str],
    most: int,
    slots: int,
    per_slot: Callable[[Claim], int],
    sized_for: int = 1,
) -> Claimed:
    """Take up to `most` items of `queues`: by priority, then by turn, and then by age.

    `per_slot` says how many items like a claim one slot should have in hand. `most` assumes
    `sized_for` of them, so fewer are taken of work that turns out to be slower.
    """
    claimed = Claimed(_take(db, claimant, list(queues), most))
    names = {each.name for each in claimed.claims}
    claimant.foreign |= claimant.turns.skipped
    if foreign := names - registry.specs.keys():
        claimant.foreign |= foreign
        _unclaim(db, claimed, {c.id: None for c in claimed.claims if c.name in foreign})
    _restate(db, claimant.say, claimed, names - foreign)
    if any([registry.specs[name].batch for name in names - foreign]):
        taken = len(claimed.claims)
        claimed.claims, claimed.batches = gather(db, claimant.id, claimed.claims)
        claimed.set_aside += taken - len(claimed.claims)
        _admit_twins_in_batches(db, claimed)
    if spare := _too_far_ahead(claimed.claims, per_slot, ceil(most / sized_for)):
        _unclaim(db, claimed, dict.fromkeys([each.id for each in spare]))
        claimant.turns.keep_only(claimed.claims)
    if any([each.job_id for each in claimed.claims]):
        # Limited work has started only once it is admitted, and until then its run can expire.
        gated = {
            name
            for name in names - foreign
            if (spec := registry.specs[name]).limits or spec.fair_by
        }
        free = [each for each in claimed.claims if each.name not in gated or each.kind == "plan"]
        _mark_started(db, claimant, free)
        jobs = claimant.known_jobs | _unknown_concurrency(db, claimant, claimed.claims)
        if bounded := [c for c in claimed.claims if jobs.get(c.job_id) and c.kind != "plan"]:
            claimed.shares, full = share_concurrency(db, bounded, claimant.id, slots, per_slot)
            _unclaim(db, claimed, {i: BlockReason.TURN if full[i] else None for i in full})
    if limited := [c for c in claimed.claims if c.limits_json or c.unique_key or c.order_key]:
        _admit(db, claimant, claimed, limited)
    if db.readied:
        db.readied.subtract([each.queue for each in claimed.claims])
    return claimed


def _too_far_ahead(claims: list[Claim], per_slot: Callable[[Claim], int], room: int) -> list[Claim]:
    """The claims that are left once `room` slots have all that they should."""
    if len(claims) <= room:
        return []
    samples = {(each.name, each.kind): each for each in claims}
    # A pace wavers, so a slot may get up to twice as far ahead as it should.
    weights = {key: 1 / (2 * per_slot(each) - 1) for key, each in samples.items()}
    if max(weights.values()) * len(claims) <= room:
        return []
    filled = list(accumulate([weights[each.name, each.kind] for each in claims]))
    return claims[bisect_left(filled, room) + 1 :]


def _restate(db: Database, say: Say, claimed: Claimed, names: set[str]) -> None:
    keyed = [each for each in claimed.claims if each.limits_json or each.order_key]
    if keyed and (changed := restate(db, say, keyed)):
        claimed.claims = [changed.get(each.id, each) for each in claimed.claims]
    if ordered := {name for name in names for x in registry.specs[name].limits if x.ordered}:
        say.keying |= ordered & {each.name for each in claimed.claims if not each.order_key}


def _take(db: Database, claimant: Claimant, queues: list[str], most: int) -> list[Claim]:
    def take(where: str, *parameters: Any) -> list[Claim]:
        return claim_where(db, claimant.id, where, *parameters, started_at="{now}", lanes="0")

    scope, narrowed_by = claimant.scope()
    heads, turns = [[queue, *narrowed_by] for queue in queues], claimant.turns
    if claimant.only_run:
        heads = [head + more for more in claimant.only_run.heads(db) for head in heads]
        parameters = [each for head in heads for each in (*head, most) * len(ready.BY_AGE)]
        return take(_first_of(len(heads), scope + _OF_OWN_RUN, by_age=True), *parameters, most)
    # Each way claims nothing where the other is the right one, so the likelier is tried first.
    if was_active := turns.active:
        claims = turns.claim(db, take, queues, most, (scope, narrowed_by))
        if turns.active:
            return claims
    parameters = [each for head in heads for each in (*head, most)]
    claims = take(_first_of(len(heads), scope), *parameters, *queues, most)
    return (
        claims
        if claims or was_active
        else turns.claim(db, take, queues, most, (scope, narrowed_by))
    )


@cache
def _first_of(heads: int, scope: str, by_age: bool = False) -> str:
    """A condition that locks and picks the most urgent items at the heads of several queues.

    Unless they are to go `by_age`, it picks none if any of those queues has a fair key's item.
    """
    sources = (
        ready.BY_AGE if by_age else [("fractor_item WHERE state = 'ready'", "fair_key, due_at")]
    )
    selects = [
        f"""SELECT * FROM (SELECT {{row}} AS place, id, priority, due_at FROM {items}
            AND queue = ? AND {CLAIMABLE}{scope}
            ORDER BY priority, {order}, id LIMIT ? {{try_lock}}) AS head"""
        for items, order in sources
    ] * heads
    merged = "ORDER BY priority, due_at, id" if len(selects) > 1 else ""
    keyed = f"(SELECT 1 FROM {ready.BY_AGE[1][0]} AND queue = ? LIMIT 1) = 1"
    most = "?" if by_age else f"CASE WHEN {' OR '.join([keyed] * heads)} THEN 0 ELSE ? END"
    return f"""{{row}} {{in_query}}(
        SELECT place FROM ({" UNION ALL ".join(selects)}) AS heads {merged} LIMIT {most}
    ){{end_query}}"""


def _admit(db: Database, claimant: Claimant, claimed: Claimed, limited: list[Claim]) -> None:
    holds = admission.admit(db, limited, claimant.say.keying)
    held = [each for each in limited if holds.get(each.id)]
    _refuse(db, claimed, holds)
    _mark_started(db, claimant, [each for each in claimed.claims if each.limits_json])
    if held:
        held += _hold_next(db, claimant, held)
        claimed.unsettled = {each.run_id for each in held if each.run_id}


def _admit_twins_in_batches(db: Database, claimed: Claimed) -> None:
    """A batch is admitted as its first claim, but each `unique_key` in it is its item's own."""
    unique = [each for batch in claimed.batches.values() for each in batch if each.unique_key]
    if not (
        holds := unique and admission.admit(db, [c._replace(limits_json=None) for c in unique])
    ):
        return
    firsts, claimed.claims = claimed.claims, []
    for first in firsts:
        batch = claimed.batches.pop(first.id, [])
        claimed.claims += [each for each in batch if each.id in holds] if batch else [first]
        if kept := [each for each in batch if each.id not in holds]:
            kept[0] = kept[0]._replace(limits_json=first.limits_json)
            claimed.claims.append(kept[0])
            claimed.batches[kept[0].id] = kept
    _refuse(db, claimed, holds)


def _refuse(db: Database, claimed: Claimed, holds: dict[int, Hold | None]) -> None:
    _unclaim(db, claimed, {i: BlockReason.LIMIT if holds[i] else None for i in holds}, holds)


def _hold_next(db: Database, claimant: Claimant, refused: list[Claim]) -> list[Claim]:
    """Block the items behind these that would be refused too, so that no claim has to meet each.

    They became ready in numbers: they fell due or were replayed, or a child found their keys.
    """
    items: list[Claim] = []
    for queue, priority, key in [*{(c.queue, c.priority, c.fair_key): 0 for c in refused}][
        :MOST_LOOKS
    ]:
        which, values = ("IS NULL", []) if key is None else ("= ?", [key])
        sql = _KEYED_AHEAD.replace("WHICH", which)
        items += map(Claim._make, db.rows(sql, queue, priority, *values, claimant.look_ahead))
    items = [each for each in items if not claimant.say.restated(each)]
    holds = admission.screen(db, items) if items else {}
    held = [each for each in items if each.id in holds]
    moves = [
        Move(c, ItemState.BLOCKED, BlockReason.LIMIT, values=_Held(*holds[c.id])) for c in held
    ]
    move(LockedRuns(db), Transition.HOLD_BACK, moves, **_HELD_COLUMNS)
    claimant.look_ahead = min(claimant.look_ahead * 8, MOST_LOOKED_AHEAD) if held else LOOK_AHEAD
    return held


def never_repeats(name: str, kind: str = Kind.WORK) -> bool:
    spec = registry.specs.get(name)
    retry = for_kind(spec, kind).retry if spec else None
    return retry is not None and retry.crashes == 0


class _Held(NamedTuple):
    """Where a limit holds an item, if one does."""

    key: str | None = None
    place: int | None = None


_HELD_COLUMNS = {"held_by": "r.key", "line": "r.place"}


def _unclaim(
    db: Database,
    claimed: Claimed,
    reasons: dict[int, BlockReason | None],
    holds: dict[int, Hold | None] | None = None,
) -> None:
    """Undo claims that nobody has seen. An item with a reason is blocked, and the rest ready."""
    if not reasons:
        return
    moves, holds = [], holds or {}
    for first in claimed.claims:
        if first.id in reasons:
            reason, held = reasons[first.id], _Held(*holds.get(first.id) or ())
            state = ItemState.BLOCKED if reason else ItemState.READY
            batch = claimed.batches.pop(first.id, [first])
            moves += [Move(each, state, reason, values=held) for each in batch]
    columns = _HELD_COLUMNS | {"claim": "claim - 1", "lanes": "0", "started_at": "NULL"}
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
