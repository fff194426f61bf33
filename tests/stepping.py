"""Works the queues in the test's own process, one claim or one record at a time."""

from fractor_django.conf import PoolSettings
from fractor_django.engine.executor.executor import Executor
from fractor_django.engine.supervisor.registration import Registration
from fractor_django.store.backends.connect import transact
from fractor_django.store.items import timers
from fractor_django.store.items.claim import claim, ready_queues
from fractor_django.store.items.record import record
from fractor_django.store.reads.shared import Reads
from fractor_django.store.states.outcomes import completions_of


class Stepper:
    """A supervisor with no pool. `held` has its claims that have not been recorded."""

    def __init__(self):
        self.registration = Registration([PoolSettings(processes=1)])
        self.registration.arrive()
        self.held = []
        self._executor = Executor()

    def claim(self, most=1000):
        claimant = self.registration.claimant

        def take(db):
            timers.promote_due(db)
            queues = ready_queues(db, claimant.id)
            return claim(db, claimant, queues, most, 4, lambda name: 1).claims if queues else []

        claims = transact(take)
        self.held += claims
        return claims

    def execute(self, claims):
        self._executor.reads = Reads(claims)
        completions = [c for e in claims for c in completions_of([e], self._executor.execute(e))]
        self._executor.end_batch()
        self.record(completions)

    def record(self, completions):
        transact(lambda db: record(db, completions, self.registration.claimant.id))
        self.held = [each for each in self.held if each not in [e.claim for e in completions]]

    def drain(self):
        # A claim that met only foreign or held work may have more behind it.
        while self.claim() or self.claim() or self.held:
            self.execute(self.held)

    def close(self):
        self._executor.close()
        self.registration.leave()
