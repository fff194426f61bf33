"""A group commit goes through, and its answer is lost with the connection."""

from time import monotonic

import pytest

from fractor_django.conf import config
from fractor_django.engine.supervisor import dispatcher as dispatching
from fractor_django.models import WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.states.outcomes import Completion, Released
from tests.sample.workers.basic import Echo


@pytest.mark.parametrize("leases_away", [0.9, 5])
def test_its_claims_are_given_back_however_long_reconnecting_takes(
    dispatcher, mailbox, stepper, monkeypatch, leases_away
):
    def step_after(leases):
        later = monotonic() + leases * config().lease
        monkeypatch.setattr(dispatching, "monotonic", lambda: later)
        dispatcher.step(database())

    Echo.enqueue()
    mailbox.orders[0].wanted = 1
    dispatcher.step(database())
    [claim] = mailbox.deliveries.popleft()[1].claims
    # The commit gave the item back and claimed it again, which its old completion hides at first.
    dispatcher.recorder.waiting.append(completion := Completion(claim, Released()))
    stepper.record([completion])
    assert stepper.claim()
    dispatcher._start_reconciling()
    step_after(leases_away)
    step_after(leases_away + 5)
    assert WorkItem.objects.get().state == "ready"
