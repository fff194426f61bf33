"""What a cancel makes of the attempts that have had, or may have had, their effect."""

import pytest

from fractor_django import BusinessError, Retry, Workflow, job
from fractor_django.store.states.outcomes import Completion, Released
from tests.integration.admin.pages import url
from tests.sample.workers.basic import Double
from tests.sample.workflows.undone import Sale
from tests.store.runs.test_undo import hold


@pytest.fixture
def order(own_registry):
    """A workflow whose charge raises the given errors first, and the calls that it has made."""
    calls, errors = [], []

    class Order(Workflow):
        @job(retry=Retry(attempts=2, delay=3600, on=Exception))
        def charge(self, ctx) -> None:
            if errors:
                raise errors.pop()

        @charge.undo
        def refund(self, ctx, result: None) -> None:
            calls.append("refund")

        @job
        def mail(self, ctx) -> None:
            calls.append("mail")

        @job(needs=[charge, mail])
        def ship(self, ctx) -> None:
            calls.append("ship")

    own_registry.register(Order, "test")
    return Order, calls, errors


def test_a_job_with_no_undo_that_returns_after_the_cancel_has_succeeded(stepper, order):
    flow, calls, _ = order
    run = flow().enqueue()
    hold(stepper, "mail")
    run.cancel()
    stepper.drain()
    assert [each.state for each in run.jobs] == ["undone", "succeeded", "cancelled"]
    run.wait(0).rerun_from("ship")
    stepper.drain()
    assert (calls, run.wait(0).state) == (["mail", "refund", "ship"], "succeeded")


@pytest.mark.parametrize(
    ("error", "in_doubt"),
    [(ConnectionError(), True), (BusinessError("Declined."), False), (None, False)],
)
def test_a_run_says_which_stopped_job_may_have_had_its_effect(
    stepper, order, caplog, admin_client, django_capture_on_commit_callbacks, error, in_doubt
):
    flow, calls, errors = order
    run = flow().enqueue()
    if error:
        errors.append(error)
        stepper.execute(stepper.claim())
    with django_capture_on_commit_callbacks(execute=True):
        run.cancel()
    assert (run.wait(0).state, "refund" in calls) == ("cancelled", False)
    assert [item.name for item in run.in_doubt] == ["test.Order.charge"] * in_doubt
    assert ("whose effect is unknown" in caplog.text) == in_doubt
    page = admin_client.get(url("workflowrun_change", run.pk)).text
    assert ("In doubt" in page) == in_doubt


def test_an_attempt_that_is_stopped_as_it_runs_keeps_the_reason(stepper):
    item = Double.enqueue(1)
    claims = stepper.claim()
    item.cancel()
    stepper.execute(claims)
    assert (item.wait(0).error_code, item.error_code) == ("cancelled", "cancelled")


@pytest.mark.parametrize("began", [True, False])
def test_a_claim_that_is_given_back_unstarted_neither_raises_nor_ends_a_doubt(
    stepper, order, began
):
    run = order[0]().enqueue()
    for outcome in (Released(started=began), Released()):
        stepper.record([Completion(claim, outcome) for claim in stepper.claim()])
    run.cancel()
    assert run.in_doubt.count() == began


def test_a_job_that_was_undone_and_has_not_run_again_is_not_in_doubt(stepper, topic):
    run = Sale(topic=topic, broken=("charge",)).enqueue()
    stepper.drain()
    run.replay()
    reserve = run.items.get(job__name="reserve")
    assert reserve.cancel() and reserve.replays == 1
    assert reserve not in run.in_doubt
