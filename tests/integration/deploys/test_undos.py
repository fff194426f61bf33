"""Deploys that add, remove or rename what a run would undo."""

from django.core.checks import run_checks

from fractor_django import job
from fractor_django.models import DeadLetter
from fractor_django.testing import drain
from tests.integration.deploys.versions import flow


def shop(refunds=None, name="charge", undo="refund", **options):
    def ship(self, ctx):
        raise KeyError("address")

    charge = job(lambda self, ctx: 5, **options)
    members = {name: charge, "ship": job(ship, needs=name, queue="later")}
    if refunds is not None:
        members[undo] = charge.undo(lambda self, ctx, result: refunds.append(result))
    return flow(**members)


def charged(deploy, workflow):
    deploy(workflow)
    run = workflow().enqueue()
    drain(queues="default")
    return run


def test_an_added_undo_binds_a_run_that_is_under_way(deploy):
    run, refunds = charged(deploy, shop()), []
    deploy(shop(refunds))
    drain()
    assert (refunds, run.jobs["charge"].state) == ([5], "undone")


def test_an_added_undo_reopens_no_run_that_has_ended(deploy):
    run, refunds = charged(deploy, shop()), []
    drain()
    deploy(shop(refunds))
    DeadLetter.objects.get().discard()
    drain()
    assert (refunds, run.wait(0).state) == ([], "failed")


def test_a_removed_undo_is_still_owed(deploy):
    refunds = []
    run = charged(deploy, shop(refunds))
    deploy(shop())
    assert "has lost that undo" in str(run_checks(databases=["default"]))
    drain()
    assert run.items.get(state="ready").name == "shop.Flow.charge:undo"
    deploy(shop(refunds))
    drain()
    assert (refunds, run.wait(0).state) == ([5], "failed")


def test_a_job_and_its_undo_can_be_renamed(deploy):
    run, refunds = charged(deploy, shop([])), []
    deploy(shop(refunds, name="pay", undo="repay", was="charge"))
    drain()
    assert (refunds, run.jobs["pay"].state) == ([5], "undone")
