"""Decides how far ahead of its slots a pool claims, by the pace of the work that came last."""

from collections import Counter
from collections.abc import Hashable
from math import inf

from fractor_django.pool.pace import CHUNK_SECONDS, Pace
from fractor_django.registry import registry
from fractor_django.store.items.claim import never_repeats
from fractor_django.store.states.outcomes import FREE_RESCUES, Claim
from fractor_django.workflow.graph import Graph, Node
from fractor_django.workflow.states import Kind

# Fast work is claimed this many chunks ahead of each slot, to keep it busy during a commit.
CHUNKS_AHEAD = 6
AHEAD_SECONDS = CHUNKS_AHEAD * CHUNK_SECONDS
# A few quick items say little about what is behind them, so orders grow by at most this factor.
GROWTH = 16
# Of a large delivery, about this many claims are looked at.
SAMPLE = 16
MOST_FOLLOWERS = 64


def pace_key_of(claim: Claim) -> Hashable:
    return claim.name, claim.kind


class Forecast:
    """A guess at a pool's next work: that it is like its last delivery."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        #: A claim of each name and kind in the sample, with its share of that.
        self._mix: list[tuple[Claim, float]] = []
        self._most = 1
        #: The pace keys of jobs that were seen to sleep or wait, and so end a stretch.
        self.suspending: set[Hashable] = set()

    def note(self, claims: list[Claim], sized_for: int) -> None:
        """Take in a delivery, whose order allowed for `sized_for` items a slot."""
        sample = claims[:: -(len(claims) // SAMPLE + 1)]
        counts = Counter(map(pace_key_of, sample))
        kinds = {pace_key_of(claim): claim for claim in sample}
        self._mix = [(claim, counts[key] / len(sample)) for key, claim in kinds.items()]
        self._most = sized_for
        self._most = GROWTH * self.per_slot()

    def per_slot(self) -> int:
        """How many of the next items a slot should have in hand, the running one included."""
        weight = sum([share / self.per_slot_of(claim) for claim, share in self._mix])
        return min(round(1 / weight), self._most) if weight else 1

    def per_slot_of(self, claim: Claim) -> int:
        """The same for items like this one. Work that has not been timed counts as slow."""
        # Were this supervisor lost, all its claims on `crashes=0` work would be dead, and
        # those on work that has used its free rescues would cost a crash.
        if never_repeats(claim.name, claim.kind) or claim.rescues >= FREE_RESCUES:
            return 1
        if chunk := self._pace.chunk_size(key := pace_key_of(claim)):
            return chunk * CHUNKS_AHEAD + 1
        return 1 + int(AHEAD_SECONDS / max(self._pace.mean_seconds(key), CHUNK_SECONDS))

    def followers(self, head: Claim, graph: Graph) -> list[Node]:
        """The quick jobs in a row behind a quick one, as far ahead as any work is claimed."""
        workflow, _, job = head.name.rpartition(".")
        nodes: list[Node] = []
        name, seconds = head.name, self._seconds_in_stretch(head.name)
        while (node := graph.followers.get(job)) and (name, Kind.WORK) not in self.suspending:
            job, name = node.name, f"{workflow}.{node.name}"
            seconds += self._seconds_in_stretch(name)
            if seconds > AHEAD_SECONDS or len(nodes) == MOST_FOLLOWERS:
                break
            nodes.append(node)
        return nodes

    def _seconds_in_stretch(self, name: str) -> float:
        """Endless for a job that is slow, or that its own claim has to admit or to gather."""
        spec, key = registry.specs.get(name), (name, Kind.WORK)
        if not (spec and self._pace.chunk_size(key)):
            return inf
        apart = spec.limits or spec.fair_by or spec.batch or never_repeats(name)
        return inf if apart else self._pace.mean_seconds(key)
