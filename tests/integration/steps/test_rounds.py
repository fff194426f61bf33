"""A replay after undos uses nothing that the undone round has recorded or was sent."""

from types import SimpleNamespace

import pytest

from fractor_django import BusinessError, Workflow, current_context, job
from fractor_django.models import DeadLetter
from fractor_django.testing import drain


@pytest.fixture
def shop(define):
    """A service that acts once for each key and refuses `broken` calls once, with workflows."""
    done, broken = {}, []

    def call(verb: str, what: str = "") -> str:
        key = current_context().idempotency_key
        if verb == "charge":
            what = str(sum(each.startswith("charge") for each in done.values()) + 1)
        done.setdefault(key, f"{verb} {what}".strip())
        if verb in broken:
            broken.remove(verb)
            raise BusinessError(verb)
        return done[key]

    class Charged(Workflow):
        @job
        def charge(self, ctx) -> str:
            return call("charge")

        @charge.undo
        def refund(self, ctx, result: str) -> None:
            call("refund", result)

    return SimpleNamespace(call=call, done=done.values(), broken=broken, Charged=define(Charged))


@pytest.mark.parametrize("in_step", [True, False])
def test_a_job_behind_an_undone_one_has_no_records_and_new_keys(define, shop, in_step):
    @define
    class Order(shop.Charged):
        @job(needs="charge")
        def ship(self, ctx) -> None:
            parcel = ctx.step("pack", lambda: ctx.output["charge"])
            ctx.step("ship", shop.call, "ship", parcel) if in_step else shop.call("ship", parcel)

    shop.broken.append("ship")
    run = Order().enqueue()
    drain()
    run.replay()
    drain()
    assert list(shop.done)[2:] == ["refund charge 1", "charge 2", "ship charge 2"]


def test_a_job_keeps_only_what_it_did_before_a_child_that_was_undone(define, shop):
    @define
    class Greet(Workflow):
        @job
        def greet(self, ctx) -> None:
            shop.call("greet")

    @define
    class Order(Workflow):
        @job
        def buy(self, ctx) -> None:
            ctx.step("quote", shop.call, "quote")
            paid, _ = ctx.run_child("pay", [shop.Charged(), Greet()])
            parcel = ctx.step("pack", lambda: paid["charge"])
            ctx.step("ship", shop.call, "ship", parcel)

    shop.broken.append("ship")
    run = Order().enqueue()
    drain()
    run.replay()
    drain()
    assert list(shop.done)[4:] == ["refund charge 1", "charge 2", "ship charge 2"]
    assert run.wait(0).state == "succeeded"


@pytest.fixture
def order(define, shop):
    """A run that has been charged and waits for its approval."""

    @define
    class Order(shop.Charged):
        @job(needs="charge")
        def approve(self, ctx) -> None:
            if not ctx.wait_for("approval", bool, timeout=3600):
                raise BusinessError("No.")

        @job(needs=approve)
        def ship(self, ctx) -> None:
            shop.call("ship", ctx.output["charge"])

    run = Order().enqueue()
    drain()
    return run


@pytest.fixture(params=["run", "item"])
def asked(request, order):
    return order if request.param == "run" else order.items.get(name__endswith="approve")


@pytest.mark.parametrize("refused", [True, False])
@pytest.mark.parametrize("sent_first", [True, False])
def test_a_replay_asks_again_after_a_no_or_a_timeout(shop, order, asked, refused, sent_first):
    if refused:
        asked.send("approval", False)
    drain(skip_waits=True)
    if sent_first:
        asked.send("approval", True)
    assert order.replay() == 1
    if not sent_first:
        drain()
        asked.send("approval", True)
    drain()
    assert list(shop.done) == ["charge 1", "refund charge 1", "charge 2", "ship charge 2"]


@pytest.mark.parametrize(("second", "is_late"), [(False, False), (True, False), (False, True)])
def test_a_second_click_does_not_answer_the_next_round(order, asked, second, is_late):
    asked.send("approval", False, key="a")
    if is_late:
        drain()
    asked.send("approval", second, key="b")
    drain()
    order.replay()
    drain()
    assert order.items.waiting_for_event().count() == 1 and not DeadLetter.objects.exists()
    assert [each.state for each in asked.events] == ["taken", "refused"]
    assert "has been undone" in asked.events[1].refusal
    assert not asked.send("approval", False, key="a")
