"""A deploy adds an undo to a run whose undos have begun."""

from fractor_django import job
from fractor_django.testing import drain
from tests.integration.deploys.versions import flow


def shop(undone, releases):
    reserve = job(lambda self, ctx: "reserve")
    charge = job(lambda self, ctx: "charge", needs=reserve)
    ship = job(lambda self, ctx: None, needs=charge, queue="later")
    undos = {"refund": charge} | ({"release": reserve} if releases else {})
    members = {
        name: owner.undo(lambda self, ctx, result: undone.append(result))
        for name, owner in undos.items()
    }
    return flow(reserve=reserve, charge=charge, ship=ship, **members)


def test_an_added_undo_binds_a_run_that_is_being_undone(deploy):
    undone = []
    deploy(before := shop(undone, releases=False))
    run = before().enqueue()
    drain(queues="default")
    assert run.cancel() and [each.name for each in run.undos] == ["charge:undo"]
    deploy(shop(undone, releases=True))
    drain()
    assert (undone, run.wait(0).state) == (["charge", "reserve"], "cancelled")
    assert run.jobs["reserve"].state == "undone"
