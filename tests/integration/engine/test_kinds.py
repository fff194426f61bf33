"""The descriptions of the kinds of work item."""

import pytest

from fractor_django.engine.executor.calls import PREPARE
from fractor_django.models import WorkItem
from fractor_django.registry import registry
from fractor_django.testing import drain
from fractor_django.workflow.job_spec import Calls
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import Kind
from tests.sample.workers.basic import Double

pytestmark = pytest.mark.any_database


# An item that stands for the undos of a child run only waits, and is never claimed.
@pytest.mark.parametrize("kind", sorted(set(Kind) - {Kind.UNDO_CHILD}))
def test_each_kind_is_described_and_can_be_called(kind):
    calls = for_kind(registry.specs["sample.Double"], kind).calls
    assert calls is not Calls.UNKNOWN and calls in PREPARE


def test_an_item_of_a_later_versions_kind_waits_for_a_deploy_and_never_runs_as_work(db):
    item = Double.enqueue(1)
    WorkItem.objects.update(kind="later")
    drain()
    assert WorkItem.objects.get().snoozed_for == "deploy"
    drain(skip_waits=True)
    assert "lacks the kind of item 'later'" in item.wait(0).error_message
