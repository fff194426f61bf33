"""What a replay with a corrected input keeps of a job's child runs and of its steps' keys."""

from functools import partial
from json import JSONDecodeError

import pytest

from fractor_django import BusinessError, JobTimeout, Retry, Workflow, current_context, job
from fractor_django.models import DeadLetter, WorkflowRun
from fractor_django.testing import drain


def replayed(item, **given):
    DeadLetter.objects.get(pk=item.pk).replay(**{"input": given} if given else {})
    drain(skip_waits=True)
    return item.wait(0)


@pytest.fixture
def billing(define):
    """A worker with a child run for each customer, and whom those charge. "b" fails at first."""
    charged, declines = [], ["b"]

    @define
    class Pay(Workflow):
        customer: str
        currency: str = "EUR"

        @job
        def charge(self, ctx) -> str:
            if self.customer in declines:
                raise BusinessError(f"{declines.pop()} was declined.")
            charged.append(self.customer)
            return self.customer

    @define
    def bill(customers: str) -> str:
        paid = current_context().run_child("pay", [Pay(customer=each) for each in customers])
        return "".join(outputs["charge"] for outputs in paid)

    return bill, charged


@pytest.mark.parametrize(
    ("first", "corrected", "added"),
    [
        ("abc", "ac", ""),
        ("ab", "xb", "bx"),
        ("abc", "cba", "b"),
        ("aab", "abaa", "ab"),
        ("bb", "b", ""),
    ],
)
def test_children_are_found_by_their_arguments(billing, first, corrected, added):
    bill, charged = billing
    item = bill.enqueue(first)
    drain()
    charged.clear()
    assert replayed(item, customers=corrected).result == corrected
    assert ("".join(sorted(charged)), DeadLetter.objects.count()) == (added, 0)


def test_a_child_is_found_though_its_workflow_has_gained_an_argument(billing):
    bill, charged = billing
    item = bill.enqueue("ab")
    drain()
    for run in WorkflowRun.objects.all():
        as_before = f'{{"customer":"{run.arguments.customer}"}}'
        WorkflowRun.objects.filter(pk=run.pk).update(arguments_json=as_before)
    assert (replayed(item).result, charged, WorkflowRun.objects.count()) == ("ab", ["a", "b"], 2)


@pytest.mark.parametrize(
    ("error", "corrected", "keeps_key"),
    [
        (ConnectionError, True, True),
        (TimeoutError, True, True),
        (RuntimeError, True, True),
        (partial(JSONDecodeError, doc="", pos=0), True, True),
        # Like a crash, the job's own timeout leaves no record of the step.
        (JobTimeout, True, True),
        (BusinessError, False, True),
        (BusinessError, True, False),
    ],
)
def test_only_a_step_that_was_refused_gets_a_new_key(define, error, corrected, keeps_key):
    keys, errors = [], [error("No."), ConnectionError()]

    def charge() -> None:
        keys.append(current_context().idempotency_key)
        if errors:
            raise errors.pop(0)

    @define(retry=Retry(attempts=1))
    def renew(email: str) -> None:
        current_context().step("charge", charge)

    item = renew.enqueue("a")
    drain()
    replayed(item, **{"email": "b"} if corrected else {})
    assert replayed(item, email="c").success
    assert (keys[1] == keys[0], keys[2]) == (keeps_key, keys[1])
