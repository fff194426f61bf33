"""A seeded run of every feature under random faults. `make chaos` makes it long."""

import os
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice
from random import Random

import psutil
import pytest
from django.db.models import Max, Sum

from fractor_django.models import Event, Step, SupervisorState, WorkflowRun, WorkItem
from tests.faults import audit
from tests.faults.chaos import audits
from tests.faults.chaos.fleet import LEASE, Fleet
from tests.faults.chaos.loads import Loads
from tests.faults.chaos.people import LockHolder, Operator
from tests.processes import until
from tests.sample import trace
from tests.sample.workflows.chaos import Relay

pytestmark = pytest.mark.slow

ITEMS = int(os.environ.get("CHAOS_ITEMS", 2000))
FAULTS = int(os.environ.get("CHAOS_FAULTS", 16))
SEED = int(os.environ.get("CHAOS_SEED", 1))
#: After so many seconds no more work or faults are added, and the run is audited as it is.
SECONDS = float(os.environ.get("CHAOS_SECONDS", "inf"))
#: Work is stuck when nothing but the schedules' has ended for so many seconds.
PATIENCE = float(os.environ.get("CHAOS_PATIENCE", 90))


class Chaos:
    def __init__(self, start, server):
        self._dice, self._size = Random(SEED), ITEMS // FAULTS
        self.fleet = Fleet(self._dice, start, server)
        self.loads = Loads(self._dice, self._size)
        self.loads.start_schedules()
        self.operator, self._holder = Operator(self._dice), LockHolder(self._dice)
        self.faults, self.actions = Counter(), Counter()
        self._features = cycle(self.loads.features())

    def add_work(self):
        """Enqueue more once there is room, and return when some is under way."""
        ready = WorkItem.objects.filter(state="ready")
        until(lambda: not ready[2 * self._size :].exists(), 300, every=0.05)
        for feature in islice(self._features, 2):
            feature()
        self.loads.send()
        self.loads.crowd()
        self.loads.plain()
        running = WorkItem.objects.filter(state="running")
        until(lambda: running.exists() or not ready.exists(), 300)

    def strike(self):
        of_database = self.fleet.database_faults()
        faults = [*self.fleet.faults(), *of_database, *[self._holder.hold_lock] * 4]
        if (fault := self._dice.choice(faults)) in of_database:
            self._holder.let_go()
        with suppress(psutil.NoSuchProcess):
            if fault() is not False:
                self.faults[fault.__name__] += 1

    def meddle(self):
        for action in self._dice.sample(self.operator.actions(), 4):
            self.actions[action.__name__] += bool(action())

    def settle(self):
        """Return once all work has ended, or has stopped ending."""
        self._holder.let_go()
        self.fleet.await_thaws()
        self.loads.stop()
        unfinished = WorkItem.objects.filter(state__in=audit.UNFINISHED)
        seen, since = None, time.monotonic()
        while time.monotonic() < since + PATIENCE:
            idle = not unfinished.exists()
            if not self.operator.clear_up() and idle:
                return
            if seen != (now := (unfinished.count(), WorkItem.objects.aggregate(Max("id")))):
                seen, since = now, time.monotonic()
            time.sleep(0.1)


def summary():
    runs = Counter(WorkflowRun.objects.values_list("state", flat=True))
    in_batches = WorkItem.objects.aggregate(n=Sum("batch_size"))["n"]
    return (
        f"items {audit.states()}, elements in batches {in_batches}, runs {dict(runs)}, "
        f"steps {Step.objects.count()}, events {Event.objects.count()}"
    )


@pytest.mark.timeout(600 + 15 * FAULTS)
def test_no_promise_breaks_under_random_faults(own_server, start, settings):
    # A cancel or a replay waits one lease for a lock, which is held for longer here.
    settings.FRACTOR = {"LEASE": 10 * LEASE}
    chaos, deadline = Chaos(start, own_server), time.monotonic() + SECONDS
    while chaos.faults.total() < FAULTS and time.monotonic() < deadline:
        chaos.add_work()
        chaos.strike()
        chaos.meddle()
    chaos.settle()
    print(f"seed {SEED}: {summary()}")
    print(f"{chaos.faults.total()} faults {dict(chaos.faults)}, operator {dict(chaos.actions)}")
    found = chaos.fleet.violations() + audit.bookkeeping_violations() + audit.ledger_violations()
    found += audits.violations(chaos.loads, chaos.operator.forgiven)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("guarded", [True, False])
def test_the_audit_goes_red_without_the_claim_guard(postgresql_only, start_worker, topic, guarded):
    options = {"fractor": {"LEASE": LEASE}, "WITHOUT_GUARD": None if guarded else "claim"}
    frozen = start_worker("--processes", "2", **options)
    run = Relay(topic=topic).enqueue()
    until(lambda: len(trace.notes(topic)) == 2)
    frozen.process.send_signal(signal.SIGSTOP)
    other = start_worker("--processes", "2", **options)
    until(lambda: len(trace.notes(topic)) == 4)
    trace.open_gate(topic)
    until(lambda: run.jobs["leg"].succeeded >= 2)
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: SupervisorState.objects.count() == 2)
    assert (frozen.stop(), other.stop()) == (0, 0)
    twice = [found for found in audit.bookkeeping_violations() if "2 times" in found]
    assert bool(twice) == (not guarded)
