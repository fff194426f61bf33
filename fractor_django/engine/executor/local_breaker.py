"""A local circuit breaker, for the claims that were admitted just before a breaker tripped.

Fast work is claimed hundreds of items ahead, and an outage would cost each of them an attempt.
"""

from time import monotonic

from fractor_django.core.policies.limit import terms_of
from fractor_django.store.limits.admission import START_MARGIN, trips
from fractor_django.store.states.outcomes import Claim, Failed, Outcome, Snoozed, Succeeded


class LocalBreaker:
    """One slot's count of errors for each limit key. While it is open, claims are released."""

    def __init__(self) -> None:
        # By key: this slot's retriable errors in a row, and until when it gives claims back.
        self._failing: dict[str, tuple[int, float]] = {}

    def is_open(self, claim: Claim) -> bool:
        return bool(self._failing) and any(
            monotonic() < self._failing[terms.key][1]
            for terms in terms_of(claim.limits_json)
            if terms.key in self._failing
        )

    def note(self, claim: Claim, outcome: Outcome) -> None:
        if isinstance(outcome, Snoozed) and outcome.hold:
            self._failing[outcome.hold] = 0, monotonic() + min(outcome.wait, START_MARGIN)
        if not isinstance(outcome, Succeeded | Failed):
            return
        for terms in terms_of(claim.limits_json):
            count, _ = self._failing.pop(terms.key, (0, 0))
            if terms.failures and trips(outcome):
                # By then every earlier claim has gone back, and the stored breaker decides.
                until = monotonic() + min(terms.cooldown, START_MARGIN)
                self._failing[terms.key] = count + 1, until if count + 1 >= terms.failures else 0
