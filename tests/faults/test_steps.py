"""Programs outlast frozen supervisors, pruning, deploys, and a kill at any point."""

import os
import random
import signal
from itertools import count

import pytest
from django.db import connection, connections, transaction

from fractor_django import testing
from fractor_django.engine.executor.steps import journal
from fractor_django.models import Event, Step, SupervisorState, WorkflowRun, WorkItem
from fractor_django.store.backends.database import Database
from fractor_django.store.items.logs import ClaimLog
from fractor_django.store.prune import prune
from fractor_django.store.states.outcomes import Released
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workflows import programs


def test_a_supervisor_that_was_frozen_past_its_lease_records_no_step(start_worker, topic):
    frozen = start_worker("--processes", 1)
    item = programs.held_in_a_step.enqueue(topic)
    [stale] = until(lambda: trace.notes(topic))
    freeze(frozen)
    start_worker("--processes", 1)
    [current] = until(lambda: trace.notes(topic)[1:], 60)
    # The stale attempt ends first, so only its claim can keep it from recording.
    trace.open_gate(f"{topic}.{stale}")
    until(lambda: trace.notes(f"{topic}.left"))
    assert not item.steps.exists()
    frozen.process.send_signal(signal.SIGCONT)
    trace.open_gate(f"{topic}.{current}")
    assert item.wait(30).result == current
    assert [entry.number for entry in Entry.objects.all()] == [current]


def freeze(supervisor):
    """Stop it at a moment when it holds no lock, which on SQLite would stop its peers too."""
    with transaction.atomic():
        # On SQLite no lease runs out: a supervisor is lost only once its lock file is.
        if connection.vendor == "sqlite":
            SupervisorState.objects.update(lock_path="gone")
        supervisor.process.send_signal(signal.SIGSTOP)


def test_a_sleeper_outlasts_pruning_and_a_deploy_that_adds_a_step(start_worker, topic):
    options = {"fractor": {"KEEP_FINISHED": 0.1}}
    old = start_worker("--processes", 1, **options)
    run = programs.Sleeper(topic=topic).enqueue()
    run.send("word", "early")
    alone = programs.follow.enqueue(topic, [["children", "a", [["plain", "b"]]], ["wait", "c"]])
    item = until(run.items.filter(snoozed_for="sleep", state="scheduled").first)
    until(lambda: alone.waiting_for == "event 'c'")
    later = programs.follow.enqueue(topic, [["plain", "a"]])
    until(lambda: not WorkItem.objects.filter(pk=later.pk).exists())
    assert old.stop() == 0
    new = start_worker("--processes", 1, env={"DEPLOYED": "yes"})
    item.run_now()
    alone.send("c", 5)
    assert run.wait(30).output["rest"] == ["before", "added", "first", "hello", "early"]
    assert alone.wait(30).result == [[[0]], 5]
    assert trace.notes(topic) == ["first", "prepare hello", "hello", "added"]
    assert new.stop() == 0
    list(prune(0))
    assert [model.objects.count() for model in (WorkItem, WorkflowRun, Step, Event)] == [0] * 4


KINDS = ["atomic", "atomic", "plain", "sleep", "timeout", "wait", "wait", "children"]
OF_CHILDREN = KINDS[:5]


def random_program(rng, numbers, kinds):
    """Its lines, what they give, the numbers that it books, and the events that it needs."""
    lines, said, booked, events = [], [], [], []
    for kind in rng.sample(kinds, len(kinds)):
        line, number = [kind, rng.choice("ab")], next(numbers)
        value = {"plain": len(said), "sleep": None, "timeout": "EventTimeout"}.get(kind, number)
        if kind == "atomic":
            line += [number, failures := rng.choice([0, 0, 1, 2])]
            value = "StepFailed" if failures == 2 else number
            booked += [number] * (failures < 2)
        elif kind == "wait":
            events.append((line[1], number))
        elif kind == "children":
            children = [
                random_program(rng, numbers, rng.sample(OF_CHILDREN, len(kinds) // 4))
                for _ in range(len(kinds) // 4)
            ]
            line += [child[0] for child in children]
            value = [child[1] for child in children]
            booked += [each for child in children for each in child[2]]
        lines.append(line)
        said.append(value)
    return lines, said, booked, events


class Killer:
    """Has `drain` run one attempt in a fork, which gets SIGKILL at one of its points.

    There is a point before each statement of the store, after each effect, and before the outcome.
    """

    def __init__(self, monkeypatch):
        #: How many points each attempt had, since `aim`.
        self.points = []
        self._target = self._fuse = None
        self._execute, run, book = testing._execute, Database._run, programs.book
        monkeypatch.setattr(testing, "_execute", self._attempt)
        # A look at whether the claim stands would otherwise depend on the clock.
        monkeypatch.setattr(journal, "TRUSTED_SECONDS", 3600)
        monkeypatch.setattr(Database, "_run", lambda *given: self._point() or run(*given))
        monkeypatch.setattr(programs, "book", lambda *given: book(*given) and self._point())

    def aim(self, target):
        self.points, self._target = [], target

    def _point(self):
        if self._fuse is not None:
            self.points[-1] += 1
            if self.points[-1] == self._fuse:
                os.kill(os.getpid(), signal.SIGKILL)

    def _attempt(self, executor, claims):
        self.points.append(0)
        if self._target is None or self._target[0] != len(self.points):
            return self._run(executor, claims, 0)
        connections.close_all()
        if not (pid := os.fork()):
            try:
                self._run(executor, claims, self._target[1])
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        executor.logged = ClaimLog(claims[0])
        return Released(started=True)

    def _run(self, executor, claims, fuse):
        self._fuse = fuse
        outcome = self._execute(executor, claims)
        self._point()
        self._fuse = None
        return outcome


@pytest.mark.parametrize(
    ("seed", "kinds"),
    [
        (1, ["atomic", "sleep", "wait", "children"]),
        *(pytest.param(seed, KINDS, marks=pytest.mark.soak) for seed in range(2, 8)),
    ],
)
@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_random_program_that_is_killed_at_any_point_ends_the_same(
    transactional_db, monkeypatch, seed, kinds
):
    rng, killer = random.Random(seed), Killer(monkeypatch)
    lines, said, booked, events = random_program(rng, count(1), kinds)
    early, in_run = rng.randint(0, 1), seed % 2 == 0

    def check(target):
        killer.aim(target)
        account = str(target)
        script = programs.Script(account=account, lines=lines)
        work = script.enqueue() if in_run else programs.follow.enqueue(account, lines)
        for at, event in enumerate(events):
            if at >= early:
                testing.drain(skip_waits=True)
            work.send(*event)
        testing.drain(skip_waits=True)
        assert (work.wait(0).output["follow"] if in_run else work.wait(0).result) == said, target
        numbers = Entry.objects.filter(account=account).values_list("number", flat=True)
        assert sorted(numbers) == sorted(booked), target
        return killer.points

    points = check(None)
    assert sum(points) > 20
    for attempt, most in enumerate(points, 1):
        for point in range(1, most + 1):
            check((attempt, point))
