"""Fair keys take turns at the places of a shared `Meta.limit`."""

import pytest

from fractor_django import Limit, Workflow, job
from fractor_django.store.items import run_limits


@pytest.fixture
def order_under(stepper, own_registry):
    """Enqueues a run for each letter, and gives the letters in the order in which they ran."""

    def order_under(shared, tenants):
        seen = []

        class Sync(Workflow):
            tenant: str

            class Meta:
                limit = shared
                fair_by = lambda run: run.tenant.strip("-")  # noqa: E731

            @job
            def only(self, ctx) -> None:
                seen.append(self.tenant)

        own_registry.register(Sync, "test")
        Sync.enqueue_many(Sync(tenant=tenant) for tenant in tenants)
        stepper.drain()
        return "".join(seen)

    return order_under


@pytest.mark.parametrize("page", [3, 64])
def test_a_quiet_tenant_does_not_wait_for_a_noisy_ones_backlog(order_under, monkeypatch, page):
    monkeypatch.setattr(run_limits, "PAGE", page)
    assert order_under(Limit("syncs", concurrency=1), "aaaaaaabbc-") == "abc-abaaaaa"


def test_an_ordered_key_gives_no_turns(order_under):
    assert order_under(Limit("syncs", ordered=True), "bbaac") == "bbaac"
