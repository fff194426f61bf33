"""An undo runs in the context of its run, and under its job's limits."""

from contextvars import copy_context

from fractor_django import Limit, Workflow, job
from fractor_django.testing import drain
from tests.sample.middleware import tenant


def test_an_undo_runs_inside_middleware_and_around_job(deploy, settings):
    seen = []

    class Shop(Workflow):
        @job(limit=[Limit(lambda shop: "gateway", concurrency=1), Limit("line", ordered=True)])
        def charge(self, ctx): ...

        @charge.undo
        def refund(self, ctx, result):
            seen.append(tenant.get())

        @job(needs=charge)
        def ship(self, ctx):
            raise KeyError("address")

        def around_job(self, ctx):
            seen.append(ctx.name.rpartition(".")[2])
            yield

    settings.FRACTOR = {"MIDDLEWARE": ["tests.sample.middleware.Tenant"]}
    deploy(Shop)
    context = copy_context()
    context.run(tenant.set, "acme")
    run = context.run(Shop().enqueue)
    drain()
    assert seen == ["charge", "ship", "charge:undo", "acme"]
    limits = run.items.get(kind="undo").limits_json
    assert "gateway" in limits and "line" not in limits
