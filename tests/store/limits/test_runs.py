import pytest

from fractor_django import DefinitionError, Limit, Priority, Queue, Workflow, job
from fractor_django.insights.health import problems
from fractor_django.models import DeadLetter, Place, WorkflowRun, WorkItem
from fractor_django.store.items import timers
from fractor_django.testing import drain
from tests.processes import until

BY_TENANT = Limit(lambda run: run.tenant, concurrency=1)
IN_ORDER = Limit(lambda run: run.tenant, ordered=True)


@pytest.fixture
def flow(own_registry):
    """Makes a workflow with this `Meta`. Its map fails for the numbers in `broken`."""

    def flow(**meta):
        class Sync(Workflow):
            tenant: str
            number: int = 0

            Meta = type("Meta", (), meta)

            @job
            def first(self, ctx):
                seen.append(f"{self.tenant}{self.number}")

            @job(needs=first, each=lambda ctx: range(2))
            def rest(self, ctx):
                if self.number in broken:
                    raise ValueError("broken")
                seen.append(f"{self.tenant}{self.number}")

        own_registry.register(Sync, "test")
        return Sync

    seen, broken = flow.seen, flow.broken = [], set()
    return flow


def of(tenant, seen):
    return "".join(each[1:] for each in seen if each[0] == tenant)


def states():
    return list(WorkflowRun.objects.order_by("id").values_list("state", flat=True))


@pytest.mark.parametrize("limit", [BY_TENANT, IN_ORDER])
def test_a_tenants_runs_go_one_at_a_time_and_delay_no_other(db, flow, limit):
    cls = flow(limit=limit)
    cls.enqueue_many(cls(tenant="a", number=number) for number in range(3))
    cls(tenant="b").enqueue()
    drain()
    assert of("a", flow.seen) == "000111222" and set(flow.seen[:2]) == {"a0", "b0"}
    assert not Place.objects.exists()


def test_a_run_that_waits_for_its_own_key_holds_no_shared_one(stepper, flow):
    cls = flow(limit=[Limit("all", concurrency=2), BY_TENANT])
    cls.enqueue_many(cls(tenant=tenant) for tenant in "aaabc")
    stepper.claim(), stepper.claim()
    assert states() == ["running", "pending", "pending", "running", "pending"]
    drain(), stepper.drain(), drain()
    assert set(states()) == {"succeeded"}


@pytest.mark.parametrize(("limit", "order"), [(BY_TENANT, "210"), (IN_ORDER, "012")])
def test_only_an_order_overrides_priority_and_delay(db, flow, limit, order):
    cls = flow(limit=limit)
    for number, options in enumerate([{"delay": 600}, {}, {"priority": Priority.HIGH}]):
        cls(tenant="a", number=number).enqueue(**options)
    drain()
    assert "a0" not in flow.seen
    drain(skip_waits=True)
    assert of("a", flow.seen)[::3] == order


@pytest.mark.parametrize("end", ["replay", "discard"])
def test_a_failed_run_keeps_its_place_in_an_order(db, flow, end):
    cls = flow(limit=IN_ORDER)
    flow.broken.add(0)
    cls.enqueue_many(cls(tenant="a", number=number) for number in range(2))
    drain()
    assert states() == ["failed", "pending"]
    assert any("holds back the work of the ordered key “runs: a”" in each for each in problems())
    flow.broken.clear()
    getattr(DeadLetter.objects.all(), end)()
    drain()
    assert of("a", flow.seen) == {"replay": "000111", "discard": "0111"}[end]
    assert not problems()


@pytest.mark.parametrize("again", [lambda run: run.replay(), lambda run: run.rerun_from("rest")])
def test_a_reopened_run_waits_for_a_place_again(stepper, flow, again):
    cls = flow(limit=BY_TENANT)
    flow.broken.add(0)
    failed = cls(tenant="a").enqueue()
    drain()
    flow.broken.clear()
    cls(tenant="a", number=1).enqueue()
    running = stepper.claim()
    again(failed.wait(0))
    assert not stepper.claim()
    stepper.execute(running)
    drain()
    assert of("a", flow.seen) == "011100"


def test_a_cancelled_run_keeps_its_place_until_its_attempt_has_ended(stepper, flow):
    cls = flow(limit=BY_TENANT)
    first, second, third = (cls(tenant="a", number=number).enqueue() for number in range(3))
    running = stepper.claim()
    first.cancel(), second.cancel()
    assert not stepper.claim()
    stepper.execute(running)
    assert [claim.run_id for claim in stepper.claim()] == [third.pk]


def test_a_waiting_run_is_seen_and_can_expire_or_be_cleared(db, flow):
    cls = flow(limit=BY_TENANT)
    cls(tenant="a").enqueue(expires=600), cls(tenant="a").enqueue()
    until(Queue().latency)
    assert Queue().size() == 2 and "no live supervisor" in problems()[0]
    WorkItem.objects.filter(expires_at__isnull=False).update(expires_at=1)
    timers.expire()
    assert Queue().clear() == 1
    assert states() == ["cancelled"] * 2 and not Place.objects.exists()
    assert Queue().latency() == 0 and not problems()


@pytest.mark.parametrize(("parents_key", "order"), [("other", "000111"), ("a", None)])
def test_child_runs_wait_too_but_not_for_their_ancestors(
    db, flow, own_registry, parents_key, order
):
    cls = flow(limit=BY_TENANT, fair_by=lambda run: run.number)

    class Parent(Workflow):
        children = job(cls, each=lambda ctx: [cls(tenant="a", number=n) for n in range(2)])

        class Meta:
            limit = Limit(parents_key, concurrency=1)

    own_registry.register(Parent, "test")
    run = Parent().enqueue(fair_key="theirs")
    drain()
    assert run.wait(0).state == "succeeded"
    assert (of("a", flow.seen) == "000111") == bool(order)
    assert {child.fair_key for child in run.children} == {"0", "1"}


def test_runs_take_turns_by_their_key(db, flow):
    cls = flow(fair_by=lambda run: run.tenant)
    cls.enqueue_many(cls(tenant="a", number=number) for number in range(9))
    quiet = cls(tenant="b").enqueue()
    drain()
    assert flow.seen[1] == "b0" and flow.seen[:7].count("b0") == 3
    assert set(quiet.items.values_list("fair_key", flat=True)) == {"b"}


def test_a_rate_on_whole_runs_is_refused(db, flow):
    with pytest.raises(DefinitionError, match="to the job that it guards"):
        flow(limit=Limit("k", rate="1/s"))(tenant="a").enqueue()


def test_a_debounced_run_takes_the_keys_of_its_last_arguments(stepper, flow):
    cls = flow(limit=BY_TENANT, fair_by=lambda run: run.tenant)

    def debounced(tenant, number):
        return cls(tenant=tenant, number=number).enqueue(unique_key="k", debounce=0.001)

    debounced("a", 0)
    run = debounced("b", 1)
    assert (run.fair_key, Place.objects.get().key) == ("b", "runs: b")
    until(stepper.claim)
    successor = debounced("b", 2)
    assert Place.objects.get().run_id == run.pk != successor.pk
    stepper.execute(stepper.held)
    drain(skip_waits=True)
    assert flow.seen == ["b1"] * 3 + ["b2"] * 3 and not Place.objects.exists()


def test_the_undos_behind_a_discarded_one_wait_for_their_runs_place(stepper, own_registry):
    seen = []

    class Order(Workflow):
        in_stock: bool

        class Meta:
            limit = Limit("orders", concurrency=1)

        @job
        def reserve(self, ctx) -> None: ...

        @reserve.undo
        def release(self, ctx, result: None) -> None:
            seen.append("release")

        @job(needs=reserve)
        def charge(self, ctx) -> None: ...

        @charge.undo
        def refund(self, ctx, result: None) -> None:
            raise ValueError("refund")

        @job(needs=charge)
        def ship(self, ctx) -> None:
            if not self.in_stock:
                raise ValueError("no stock")

    own_registry.register(Order, "test")
    Order(in_stock=False).enqueue()
    stepper.drain()
    Order(in_stock=True).enqueue()
    running = stepper.claim()
    DeadLetter.objects.get(kind="undo").discard()
    assert running and not stepper.claim()
    stepper.drain()
    assert (seen, states()) == (["release"], ["failed", "succeeded"])


def test_undos_run_only_while_their_run_has_its_place(stepper, own_registry):
    seen, broken = [], {"refund"}

    class Order(Workflow):
        number: int

        class Meta:
            limit = Limit("orders", concurrency=1)

        @job
        def charge(self, ctx) -> None:
            seen.append(f"charge {self.number}")

        @charge.undo
        def refund(self, ctx, result: None) -> None:
            seen.append(f"refund {self.number}")
            if broken:
                raise ValueError("refund")

        @job(needs=charge)
        def ship(self, ctx) -> None:
            if self.number == 0:
                raise ValueError("no stock")
            seen.append(f"ship {self.number}")

    own_registry.register(Order, "test")
    first, _ = (Order(number=number).enqueue() for number in range(2))
    while "refund 0" not in seen:
        [claim] = stepper.claim()
        assert claim.run_id == first.pk
        stepper.execute([claim])
    running = stepper.claim()
    broken.clear()
    DeadLetter.objects.get(kind="undo").replay()
    assert not stepper.claim()
    stepper.execute(running)
    drain()
    assert seen == ["charge 0", "refund 0", "charge 1", "ship 1", "refund 0"]
    assert states() == ["failed", "succeeded"] and not Place.objects.exists()
