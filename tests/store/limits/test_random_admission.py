"""Random enqueues, claims, outcomes, crashes and cancels break no order and pass no limit."""

import json
from collections import Counter
from contextlib import ExitStack, closing, suppress
from operator import itemgetter
from random import Random

import pytest

from fractor_django import Limit, Priority, Queue, ReplayRefused, Workflow, job
from fractor_django.core.policies.limit import terms_of
from fractor_django.engine.supervisor.rescue import rescue
from fractor_django.models import (
    Arrival,
    DeadLetter,
    LimitState,
    Line,
    Place,
    WorkflowRun,
    WorkItem,
)
from fractor_django.store.states import holding
from fractor_django.store.states.outcomes import Completion, Released, Snoozed
from fractor_django.workflow.states import SnoozeReason
from tests.sample.workers.tenants import (
    ForTenant,
    InOrder,
    OnePerTenant,
    SharesAGateway,
    TakesTurns,
)
from tests.stepping import Stepper

from .conftest import failure

TENANTS, QUEUES = "abc", ("default", "other")
UNFINISHED = ("scheduled", "blocked", "ready", "running")


class OrderedAtGateway(TakesTurns):
    limit = [Limit("shared gateway", concurrency=2), Limit(itemgetter(0), ordered=True)]


class BoundTwice(ForTenant):
    limit = [Limit("shared gateway", concurrency=2), Limit(itemgetter(0), concurrency=1)]


class OrderedRun(Workflow):
    tenant: str

    parts = job(OnePerTenant, each=lambda ctx: [(ctx.arguments.tenant, n) for n in range(2)])

    class Meta:
        limit = [Limit("all", concurrency=2), Limit(lambda run: run.tenant, ordered=True)]


WORKERS = (InOrder, OrderedAtGateway, OnePerTenant, BoundTwice, SharesAGateway, TakesTurns)


class World:
    """Three supervisors, and everything that may happen between their steps."""

    def __init__(self, seed, stack):
        self.random, self._stack = Random(seed), stack
        #: By worker: the last debounced input, and its item.
        self.debounced = {}
        self.steppers = [stack.enter_context(closing(Stepper())) for _ in range(3)]

    def _some(self, rows):
        rows = list(rows.order_by("id"))
        return self.random.sample(rows, min(len(rows), 1))

    def enqueue(self):
        pick = self.random.choice
        options = {"queue": pick(QUEUES), "priority": pick([Priority.NORMAL] * 3 + [Priority.HIGH])}
        options |= pick([{}, {}, {}, {"delay": 600}, {"fair_key": pick("xy")}])
        match pick(["one", "many", "many", "unique", "debounced", "debounced", "run"]):
            case "one":
                pick(WORKERS).enqueue((pick(TENANTS), 0), **options)
            case "many":
                pick(WORKERS).enqueue_many([(pick(TENANTS), 0) for _ in range(4)], **options)
            case "unique":
                pick(WORKERS[1:4]).enqueue((pick(TENANTS), 0), unique_key="k", **options)
            case "debounced":
                worker, input = pick(WORKERS[:3]), (pick(TENANTS), self.random.randrange(10**6))
                options = {
                    "queue": options["queue"],
                    "debounce": 600,
                    "max_delay": pick([0.001, 600]),
                }
                self.debounced[worker] = input, worker.enqueue(input, unique_key="d", **options)
            case "run":
                OrderedRun(tenant=pick(TENANTS)).enqueue(**options)

    def claim(self):
        claims = self.random.choice(self.steppers).claim(self.random.choice([1, 2, 50]))
        # A debounced item may come over from another key, with an older id than that key's first.
        holding_a_place = WorkItem.objects.filter(state__in=[*UNFINISHED, "dead"])
        holding_a_place = holding_a_place.exclude(unique_key="d")
        for claim in claims:
            if claim.order_key:
                before = holding_a_place.filter(order_key=claim.order_key, id__lt=claim.id)
                assert not before.exists(), "an item has overtaken another of its ordered key"
        check_limits()

    def end(self):
        stepper = self.random.choice([each for each in self.steppers if each.held] or self.steppers)
        for claim in self.random.sample(stepper.held, min(len(stepper.held), 3)):
            others = [
                failure(claim, wait=600),
                failure(claim, wait=0),
                failure(claim),
                Completion(claim, Released()),
                Completion(claim, Snoozed(600, SnoozeReason.RETRY_LATER)),
            ]
            if self.random.random() < 0.6:
                stepper.execute([claim])
            else:
                stepper.record([self.random.choice(others)])

    def crash(self):
        self.steppers.pop(self.random.randrange(3)).registration.sign_out()
        self.steppers.append(self._stack.enter_context(closing(Stepper())))
        rescue(self.steppers[0].registration)

    def cancel(self):
        waiting = WorkItem.objects.filter(state__in=UNFINISHED)
        rows = self.random.choice([waiting, waiting, WorkflowRun.objects.filter(finished_at=None)])
        for row in self._some(rows):
            row.cancel()

    def deal_with_a_letter(self):
        for letter in self._some(DeadLetter.objects.exclude(run__state="cancelled")):
            # A debounced letter is refused once a later call has its key.
            with suppress(ReplayRefused):
                self.random.choice([letter.replay, letter.discard])()

    def pause_or_resume(self):
        queue = Queue("other")
        queue.resume() if queue.is_paused() else queue.pause()

    def pass_time(self):
        WorkItem.objects.filter(state="scheduled").update(due_at=0)
        Place.objects.update(due_at=0)
        LimitState.objects.filter(wake_at__isnull=False).update(wake_at=0)

    def step(self):
        actions = {self.enqueue: 5, self.claim: 10, self.end: 9, self.crash: 0.5, self.cancel: 1}
        actions |= {self.deal_with_a_letter: 1.5, self.pause_or_resume: 0.5, self.pass_time: 1}
        self.random.choices(list(actions), list(actions.values()))[0]()

    def finish(self):
        Queue("other").resume()
        left, idle_rounds = WorkItem.objects.filter(state__in=[*UNFINISHED, "dead"]), 0
        while left.exists():
            assert idle_rounds < 6, list(left.values("id", "state", "held_by", "blocked_for"))
            DeadLetter.objects.discard()
            self.pass_time()
            self.claim()
            idle_rounds = 0 if any(each.held for each in self.steppers) else idle_rounds + 1
            for stepper in self.steppers:
                stepper.execute(stepper.held)
        for _ in range(3):
            self.pass_time()
            self.claim()


def check_limits():
    used, allowed = Counter(), {}
    running = list(WorkItem.objects.filter(state="running"))
    for item in running:
        bounds = {terms.key: terms.concurrency for terms in terms_of(item.limits_json)}
        bounds |= {key: 1 for key in (item.order_key, (item.name, item.unique_key)) if key}
        bounds.pop((item.name, None), None)
        used.update(bounds.keys())
        allowed |= bounds
    assert all(used[key] <= allowed[key] for key in used), used
    runs = WorkflowRun.objects.filter(id__in={item.run_id for item in running} - {None})
    tenants = [json.loads(run.arguments_json)["tenant"] for run in runs]
    assert len(tenants) == len(set(tenants)) <= 2


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 60))]
)
def test_order_and_limits_hold_and_nothing_is_left_blocked(db, own_registry, monkeypatch, seed):
    monkeypatch.setattr(holding, "READY_AT_FIRST", 1 + seed % 3)
    for cls in (OrderedAtGateway, BoundTwice, OrderedRun):
        own_registry.register(cls, "test")
    with ExitStack() as stack:
        world = World(seed, stack)
        for _ in range(250):
            world.step()
        world.finish()
    assert WorkItem.objects.filter(state="succeeded").count() > 30
    for input, item in world.debounced.values():
        item.refresh_from_db()
        assert item.input == input
        assert item.result == input[1] or item.cancelling or item.error_code == "discarded"
    assert not any(table.objects.exists() for table in (Line, Arrival, Place))
