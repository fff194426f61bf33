"""Child runs that a replay reopens, beside their parents' undos and `Meta.limit`."""

import pytest

from fractor_django import Limit, Workflow, job
from fractor_django.models import DeadLetter, Place
from fractor_django.testing import drain


@pytest.mark.parametrize("end", ["fails", "is cancelled"])
def test_a_child_that_was_replayed_alone_is_stopped_and_undone_with_its_parent(
    db, own_registry, end
):
    seen, broken = [], [True]

    class Child(Workflow):
        @job
        def pack(self, ctx):
            seen.append("pack")

        @pack.undo
        def unpack(self, ctx, result):
            seen.append("unpack")

        @job(needs=pack)
        def label(self, ctx):
            if broken:
                raise ValueError("broken")
            ctx.wait_for("address")

    class Parent(Workflow):
        @job
        def gift(self, ctx):
            ctx.run_child("gift", Child())

        @job(queue="slow")
        def other(self, ctx):
            pass

    for flow in (Child, Parent):
        own_registry.register(flow, "test")
    run = Parent().enqueue()
    drain(queues=["default"])
    broken.clear()
    run.children.get().replay()
    drain(queues=["default"])
    if end == "is cancelled":
        run.cancel()
    drain()
    assert run.wait(0).finished and run.children.get().state == "cancelled"
    assert seen == ["pack", "unpack"] * 2


@pytest.fixture
def sale(own_registry):
    """Makes a workflow with a `Meta.limit`, whose child fails at the names in `sale.broken`."""

    def note(name):
        if name in sale.broken:
            raise ValueError("broken")
        sale.seen.append(name)

    def sale(limit, undone):
        class Parcel(Workflow):
            number: int

            @job
            def pack(self, ctx):
                note(f"pack {self.number}")

            if undone:

                @pack.undo
                def unpack(self, ctx, result):
                    note(f"unpack {self.number}")

            @job(needs=pack, each=lambda ctx: range(1))
            def label(self, ctx):
                note(f"label {self.number}")

        class Sale(Workflow):
            number: int
            Meta = type("Meta", (), {"limit": limit})

            parcel = job(Parcel)

        for flow in (Parcel, Sale):
            own_registry.register(flow, "test")
        return Sale

    sale.seen, sale.broken = [], set()
    return sale


AGAIN = {
    "parent": lambda run: run.replay(),
    "child": lambda run: run.children.get().replay(),
    "rerun": lambda run: run.children.get().rerun_from("pack"),
}


@pytest.mark.parametrize(
    ("again", "broken", "undone"),
    [
        *((again, broken, False) for again in AGAIN for broken in ("pack 0", "label 0")),
        ("parent", "label 0", True),
        ("child", "label 0", True),
    ],
)
@pytest.mark.parametrize("ordered", [False, True])
def test_a_reopened_child_waits_for_its_parents_place(
    stepper, sale, again, broken, undone, ordered
):
    flow = sale(Limit("one", **{"ordered": True} if ordered else {"concurrency": 1}), undone)
    sale.broken.add(broken)
    failed = flow(number=0).enqueue()
    drain()
    sale.broken.clear(), sale.seen.clear()
    flow(number=1).enqueue()
    running = stepper.claim() or stepper.claim()
    AGAIN[again](failed.wait(0))
    drain()
    stepper.execute(running)
    drain()
    numbers = [each[-1] for each in sale.seen]
    assert numbers == sorted(numbers, reverse=not ordered) and set(numbers) == {"0", "1"}
    assert failed.wait(0).state == "succeeded" and not Place.objects.exists()


def test_a_run_keeps_its_place_while_its_child_owes_an_undo(db, sale):
    flow = sale(Limit("one", concurrency=1), undone=True)
    sale.broken |= {"label 0", "unpack 0"}
    flow.enqueue_many(flow(number=number) for number in range(2))
    drain()
    sale.broken.clear()
    DeadLetter.objects.filter(kind="undo").replay()
    drain()
    assert sale.seen == ["pack 0", "unpack 0", "pack 1", "label 1"]
    assert not Place.objects.exists()
