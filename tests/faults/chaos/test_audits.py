"""Each audit goes red without a guard of its promise, and is clean on the same load with it."""

from functools import partial

import pytest

from fractor_django.models import Schedule, SupervisorState, WorkflowRun, WorkItem
from tests.faults import audit
from tests.faults.chaos import audits, guards
from tests.faults.chaos.loads import Loads
from tests.processes import until
from tests.sample import trace
from tests.sample.workflows import chaos_features as work

pytestmark = [pytest.mark.slow, pytest.mark.soak]


class Trial:
    """One load, with no random mishaps, on supervisors that lack `guard` unless that is `None`."""

    def __init__(self, guard, start_worker, topic):
        self.loads = Loads(dice=None, size=1)
        self._guard, self._topic = guard, topic
        self._start = partial(start_worker, WITHOUT_GUARD=guard, CHAOS_STEADY=True)

    def start(self, *arguments, processes=1, **overrides):
        return self._start("--processes", processes, *arguments, **overrides)

    def work_off(self):
        self.start()
        settled()

    def start_gated(self):
        """Start two slots, whose work stops at `work.linger`."""
        self.start(processes=2, CHAOS_GATE=self._topic)

    def await_gate(self, count):
        """Return once so many items are at the gate, or are kept from it by one that is."""
        held = WorkItem.objects.filter(state="blocked")
        until(lambda: (there := len(trace.notes(self._topic))) and there + held.count() >= count)

    def open_gate(self):
        trace.open_gate(self._topic)
        settled()

    def expect(self, violations, words):
        found = list(violations)
        print(*found, sep="\n")
        if self._guard:
            assert any(words in each for each in found), found
        else:
            assert found == []


def settled():
    unfinished = WorkflowRun.objects.filter(finished_at=None)
    until(lambda: not unfinished.exists())
    audit.drained(30)


@pytest.fixture
def trial(request, start_worker, topic, monkeypatch):
    if (guard := request.param) and guards.GUARDS[guard].in_caller:
        guards.remove(guard, monkeypatch.setattr)
    return Trial(guard, start_worker, topic)


def with_and_without(guard):
    return pytest.mark.parametrize("trial", [None, guard], ids=["clean", "red"], indirect=True)


def kill_and_await_removal(worker):
    worker.kill()
    until(lambda: not SupervisorState.objects.filter(pid=worker.pid).exists())


@with_and_without("rescue")
def test_lost_items(trial):
    doomed = trial.start()
    trial.loads.many(work.ChaosPlain, [1])
    settled()
    for child in doomed.children():
        child.suspend()
    trial.loads.many(work.ChaosPlain, [2])
    orphan = WorkItem.objects.filter(
        state="running", supervisor_id=SupervisorState.objects.get().pk
    )
    until(orphan.exists)
    trial.start()
    kill_and_await_removal(doomed)
    # The round of rescue that removed the first is over once another has removed a second.
    kill_and_await_removal(trial.start("--queues", "unused"))
    unfinished = WorkItem.objects.filter(state__in=audit.UNFINISHED)
    until(lambda: not unfinished.exclude(pk__in=orphan).exists())
    trial.expect(audits.lost_items(trial.loads), "1 plain items lack their own result")


@with_and_without("needs")
def test_surprises(trial):
    work.ChaosPipeline(account="pipe", size=2).enqueue()
    trial.work_off()
    trial.expect(audits.surprises(), "failed unexpectedly")


@with_and_without("oldest first")
def test_ordered_keys(trial):
    trial.loads.many(work.ChaosInOrder, [("turn", number) for number in range(3)])
    trial.work_off()
    trial.expect(audits.ordered_keys(), "order: turn got")


@with_and_without("concurrency")
def test_limits_of_concurrency(trial):
    trial.start_gated()
    for number in range(2):
        trial.loads.many(work.ChaosTurnstile, [number])
        trial.await_gate(number + 1)
    trial.open_gate()
    trial.expect(audits.limits(), "ChaosTurnstile passed its concurrency")


@with_and_without("rate")
def test_limits_of_rate(trial):
    trial.loads.many(work.ChaosMetered, range(16))
    trial.work_off()
    trial.expect(audits.limits(), "ChaosMetered passed its rate")


@with_and_without("batch's rollback")
def test_batches(trial):
    # These numbers have one fair key, and so share a batch.
    trial.loads.many(work.ChaosGathered, [("gathered", work.REFUSED + n) for n in (0, 3)])
    trial.work_off()
    trial.expect(audits.batches(), f"differ in [{work.REFUSED}]")


@with_and_without("taken once")
def test_events(trial):
    listener = work.chaos_listener.enqueue("ear", audits.EVENTS)
    for number in range(audits.EVENTS):
        listener.send("number", number)
    trial.work_off()
    trial.expect(audits.events(), "heard [0, 0")


def debounce(trial, number):
    item = work.ChaosDebounced.enqueue(("page", number), unique_key="page", debounce=0.001)
    trial.loads.last_calls["page"] = number, item


@with_and_without("last input")
def test_debounces_of_waiting_twins(trial):
    for number in range(2):
        debounce(trial, number)
    trial.work_off()
    trial.expect(audits.debounces(trial.loads), "the last input of page did not run last")


@with_and_without("twins apart")
def test_debounces_of_running_twins(trial):
    trial.start_gated()
    for number in range(2):
        debounce(trial, number)
        trial.await_gate(number + 1)
    trial.open_gate()
    trial.expect(audits.debounces(trial.loads), "order: page got 1 after")


@with_and_without("slot moves on")
def test_schedules(trial):
    worker = trial.start("--queues", "unused")
    trial.loads.schedule("allow", work.ChaosTick, "tick allow", "allow")
    last_slot = Schedule.objects.values_list("last_slot", flat=True).filter(name="allow").get
    first = until(last_slot)
    until(lambda: last_slot() > first)
    worker.kill()
    trial.expect(audits.schedules(trial.loads), "schedule: allow fired")


@with_and_without("dependants first")
def test_undos(trial):
    run = work.ChaosOrder(order="order 1", tenant=work.DOOMED).enqueue()
    trial.work_off()
    run.refresh_from_db()
    assert run.state == "failed"
    trial.expect(audits.undos(forgiven=()), "was undone before a dependant")


@with_and_without("room for runs")
def test_places_of_runs(trial):
    for number in range(2):
        work.ChaosOrder(order=f"order {number}", tenant="any").enqueue()
    trial.work_off()
    trial.expect(audits.places_of_runs(), "runs of any overlapped")


@with_and_without("turns")
def test_fair_turns(trial):
    # The first claims are small, and no claim takes so many at once.
    trial.loads.crowd(300)
    trial.work_off()
    trial.expect(audits.fair_turns(), "before its newcomer")
