"""Gathers claimed items of a worker with `batch` into batches, each of which is one attempt."""

from collections import defaultdict
from typing import NamedTuple

from fractor_django.core.policies.batch import Batch
from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.limits.keys import needs_keys
from fractor_django.store.states.outcomes import FREE_RESCUES, Claim
from fractor_django.store.states.transitions import Move, claim_where, move, move_where
from fractor_django.store.states.trees import LockedRuns
from fractor_django.workflow.states import ItemState, Kind, SnoozeReason, Transition

# A batch is filled from this many times its size of the queue's next items, so that other work in
# the queue is never walked far.
LOOK_AHEAD = 4

#: This condition matches the partial index of snoozed items.
GATHERING = f"""state = 'scheduled' AND snoozed_for IS NOT NULL
                AND snoozed_for = '{SnoozeReason.BATCH}'"""


class _Kin(NamedTuple):
    """The columns in which the items of one batch agree."""

    name: str
    queue: str
    run_id: int
    limits_json: str
    fair_key: str
    captured_json: str
    failed_attempts: int
    batch_limit: int


_KIN = """name || '', queue || '', coalesce(run_id, 0), coalesce(limits_json, ''),
          coalesce(fair_key, ''), coalesce(captured_json, ''),
          failed_attempts, coalesce(batch_limit, 0)"""
_IS_KIN = f"""({_KIN}) = ({", ".join("?" * len(_Kin._fields))})
    AND kind = 'work' AND order_key IS NULL AND crashes = 0 AND rescues < {FREE_RESCUES}
    AND coalesce(expires_at > {{now}}, true)"""
_FACTS = f"""SELECT id, coalesce(snoozed_for = '{SnoozeReason.BATCH}', false), {_KIN}
             FROM fractor_item WHERE id {{in_ids}}"""
_NEXT_READY = f"""id {{in_query}}(SELECT id FROM fractor_item WHERE id {{in_query}}(
        SELECT id FROM fractor_item WHERE state = 'ready' AND queue = ? AND priority = ?
        AND fair_key WHICH ORDER BY fair_key, due_at, id LIMIT ?){{end_query}}
    AND {_IS_KIN} ORDER BY priority, due_at, id LIMIT ? {{try_lock}}){{end_query}}"""
_GATHERED = f"""SELECT id, due_at FROM fractor_item {{index: fractor_item_snoozed}}
                WHERE {GATHERING} AND {_IS_KIN} ORDER BY snoozed_at LIMIT ? {{try_lock}}"""
_UNTIL_FULL = {"due_at": "?", "snoozed_for": f"'{SnoozeReason.BATCH}'", "snoozed_at": "{now}"}


def gather(
    db: Database, supervisor_id: int, claims: list[Claim]
) -> tuple[list[Claim], dict[int, list[Claim]]]:
    """Return the claims that start an attempt, and by their ids all the claims of their batches.

    The items of a batch that is not full, and may yet wait, are put back until then.
    """
    joining = {each.id: each for each in claims if _may_join(each)}
    groups: dict[_Kin, list[Claim]] = defaultdict(list)
    waited = set()
    for item_id, has_waited, *kin in db.rows(_FACTS, list(joining)) if joining else ():
        groups[_Kin(*kin)].append(joining[item_id])
        if has_waited:
            waited.add(item_id)
    # The claims keep their order, as it has the turns of their fair keys.
    places = {each.id: place for place, each in enumerate(claims)}
    leads, batches = {places[each.id]: each for each in claims if each.id not in joining}, {}
    for kin, group in groups.items():
        batch = batch_of(group[0])
        assert batch
        size = min(batch.size, kin.batch_limit or batch.size)
        group.sort()
        for start in range(0, len(group), size):
            members = group[start : start + size]
            if len(members) < size:
                # An item that is tried again has had its wait.
                again = kin.failed_attempts or kin.batch_limit or members[0].id in waited
                filler = _Filler(db, supervisor_id, kin, size)
                members = filler.fill(members, 0 if again else batch.seconds)
            if members:
                leads[places[group[start].id]] = members[0]
                # A batch counts once against a limit, through its first claim.
                others = [each._replace(limits_json=None) for each in members[1:]]
                batches[members[0].id] = [members[0], *others]
    return [leads[place] for place in sorted(leads)], batches


def batch_of(claim: Claim) -> Batch | None:
    return registry.specs[claim.name].batch if claim.kind == Kind.WORK else None


def start_gathered(db: Database) -> bool:
    """End the waits of all the batches that are not full. Return whether there were any."""
    return move_where(db, Transition.FALL_DUE, GATHERING, due_at="{now}") > 0


def _may_join(claim: Claim) -> bool:
    """An item that may be what crashed runs alone, as does an ordered or an unkeyed one."""
    alone = claim.order_key or needs_keys(registry.specs[claim.name], claim)
    return bool(batch_of(claim)) and not (claim.crashes or claim.rescues >= FREE_RESCUES or alone)


class _Filler(NamedTuple):
    """The filler of one batch that is short of its size."""

    db: Database
    supervisor_id: int
    kin: _Kin
    size: int

    def fill(self, members: list[Claim], wait: float) -> list[Claim]:
        """Return the batch, which is empty if it is to wait."""
        db, kin = self.db, self.kin
        gathered = dict(db.rows(_GATHERED, *kin, self.size)) if wait else {}
        # Those that have waited go first, and the newest are left for the next batch.
        members, newest = members[: self.size - len(gathered)], members[self.size - len(gathered) :]
        self._unclaim(newest, ItemState.READY)
        if room := self.size - len(members) - len(gathered):
            which, key = ("= ?", [kin.fair_key]) if kin.fair_key else ("IS NULL", [])
            ahead = kin.queue, members[0].priority, *key, LOOK_AHEAD * self.size
            members = members + self._claim(_NEXT_READY.replace("WHICH", which), *ahead, *kin, room)
        if wait and len(members) + len(gathered) < self.size:
            starts_at = min([each.due_at + wait for each in members] + list(gathered.values()))
            if starts_at > db.now():
                self._unclaim(members, ItemState.SCHEDULED, starts_at, **_UNTIL_FULL)
                return []
        if gathered:
            move_where(db, Transition.FALL_DUE, "id {in_ids}", list(gathered), queues=())
            members = self._claim("id {in_ids}", list(gathered)) + members
        return sorted(members, key=lambda claim: claim.id)

    def _claim(self, where: str, *parameters: object) -> list[Claim]:
        return claim_where(self.db, self.supervisor_id, where, *parameters, started_at="{now}")

    def _unclaim(self, claims: list[Claim], state: ItemState, *until: float, **own: str) -> None:
        moves = [Move(each, state) for each in claims]
        columns = {**own, "claim": "claim - 1", "started_at": "NULL"}
        move(LockedRuns(self.db), Transition.UNCLAIM, moves, *until, **columns)
