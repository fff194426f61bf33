import pytest
from django.core.management import CommandError, call_command

from fractor_django import Queue
from fractor_django.core.queue_filter import QueueFilter
from fractor_django.insights.status import is_served
from fractor_django.models import WorkItem
from tests.sample.workers.basic import Echo

pytestmark = pytest.mark.any_database
QUEUES = ["default", "mail", "mail_bulk", "mail_eu", "odd[1]"]


@pytest.mark.parametrize(
    ("entries", "served"),
    [
        (None, QUEUES),
        ([], []),
        (["mail"], ["mail"]),
        (["-mail_bulk", "mail*"], ["mail", "mail_eu"]),
        (["-mail*", "-odd[1]"], ["default"]),
        (["mail_??", "odd[1]", "DEFAULT"], ["mail_eu", "odd[1]"]),
    ],
)
def test_which_queues_match(entries, served):
    assert [queue for queue in QUEUES if queue in QueueFilter(entries)] == served


def test_a_burst_works_the_queues_that_match_and_waits_for_no_other(burst):
    for queue in QUEUES:
        Echo.enqueue(queue, queue=queue)
    burst("--processes", 1, "--queues", "-mail_bulk,mail*")
    done = WorkItem.objects.filter(state="succeeded")
    assert {item.queue for item in done} == {"mail", "mail_eu"}


def test_a_pool_takes_a_queue_that_appears_later(start_worker):
    start_worker(fractor={"POOLS": [{"queues": ["-default"], "processes": 1}]})
    assert Echo.enqueue(1, queue="new").wait(30).result == 1
    assert (is_served("new"), is_served("default")) == (True, False)


def test_a_pattern_is_not_listed_as_a_queue(db, settings):
    settings.FRACTOR = {"POOLS": [{"queues": ["mail*", "-mail_bulk", "sms"]}]}
    assert {"mail*", "-mail_bulk", "sms"} & {queue.name for queue in Queue.all()} == {"sms"}


def test_an_exclusion_needs_a_name(transactional_db, settings):
    with pytest.raises(CommandError, match="--queues needs"):
        call_command("fractor_worker", burst=True, queues="mail,-")
    settings.FRACTOR = {"POOLS": [{"queues": ["-"]}]}
    with pytest.raises(CommandError, match="queues needs names or patterns"):
        call_command("check")
