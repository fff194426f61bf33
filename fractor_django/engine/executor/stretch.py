"""The slot's side of a stretch of a chain, which `store/runs/stretches.py` describes."""

from itertools import pairwise
from time import monotonic

from fractor_django.core.loggers import logger
from fractor_django.pool.handler import Channel
from fractor_django.store.backends.connect import database
from fractor_django.store.reads.shared import Reads
from fractor_django.store.runs.stretches import commit_for
from fractor_django.store.states.outcomes import Claim, Outcome, Succeeded

#: A follower's payload is a dict, which has its claim under this key.
FOLLOWER = "follower"
# Where commits are slow, a stretch must still not keep its slot from more urgent work for long.
MOST_SECONDS = 0.05


class Stretch:
    """The claims of one chunk, each of which needs the result of the one before."""

    def __init__(self, claims: list[Claim], reads: Reads, channel: Channel) -> None:
        #: The id of the follower that may start now.
        self.reached: int | None = None
        self._followers = {claim.id: follower for claim, follower in pairwise(claims)}
        self._reads, self._channel = reads, channel
        self._ends_at = monotonic() + MOST_SECONDS

    def go_on(self, claim: Claim, outcome: Outcome) -> None:
        """Commit a success, so that its follower may start. If not, the supervisor records it."""
        follower, channel, now = self._followers.get(claim.id), self._channel, monotonic()
        if not (follower and type(outcome) is Succeeded and now < self._ends_at):
            return
        took = now - channel.started
        with channel.off_the_clock():
            try:
                if commit_for(database(), claim, outcome.result_json, took, follower):
                    self._reads.hand_over(claim, outcome.result_json)
                    self.reached = follower.id
            except Exception as error:
                logger.debug("%s #%d ends its stretch: %r", claim.name, claim.id, error)
        channel.started = monotonic() - took
