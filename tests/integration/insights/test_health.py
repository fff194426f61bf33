import os
import time

import pytest
from django.contrib.auth.models import Permission
from django.db import connection

from fractor_django import Queue
from fractor_django.insights.health import problems
from fractor_django.insights.status import system_status
from fractor_django.models import SupervisorState, WorkItem
from fractor_django.testing import drain
from tests.integration.insights.rows import supervisor
from tests.processes import until
from tests.sample.workers.basic import Echo

pytestmark = pytest.mark.django_db

LONELY = "The queue “mail” has work and no live supervisor."


def test_an_idle_system_is_healthy_even_with_no_supervisor(client):
    Echo.enqueue(1, delay=3600)
    response = client.get("/fractor/health/")
    assert (response.status_code, response.json()) == (200, {"healthy": True, "problems": []})


def test_work_needs_a_live_supervisor_that_serves_its_queue(admin_client):
    Echo.enqueue(1, queue="mail")
    supervisor(silent=60)
    supervisor('[{"queues": ["other"]}]')
    supervisor(only_run_id=1)
    response = admin_client.get("/fractor/health/")
    assert (response.status_code, response.json()["problems"]) == (503, [LONELY])
    supervisor('[{"queues": ["other"]}, {"queues": ["mail"]}]')
    assert problems() == []


def test_names_take_the_view_permission_or_the_token(client, settings, django_user_model):
    settings.FRACTOR = {"METRICS_TOKEN": "sesame"}
    Echo.enqueue(1, queue="mail")

    def answers(**headers):
        pages = (client.get(f"/fractor/{page}/", headers=headers) for page in ("health", "metrics"))
        return [(page.status_code, "mail" in page.content.decode()) for page in pages]

    closed, opened = [(503, False), (403, False)], [(503, True), (200, True)]
    assert (answers(), answers(Authorization="Bearer sesame")) == (closed, opened)
    client.force_login(user := django_user_model.objects.create_user("clerk", is_staff=True))
    assert answers() == closed
    user.user_permissions.add(Permission.objects.get(codename="view_dashboard"))
    assert answers() == opened


def test_on_sqlite_a_pulse_stands_in_for_heartbeats_that_a_long_write_delays(sqlite_only, stepper):
    Echo.enqueue(1, queue="mail")
    SupervisorState.objects.update(heartbeat_at=1)
    os.utime(SupervisorState.objects.get().lock_path, (1, 1))
    until(lambda: problems() == [])
    stepper.registration._pulse.stop()
    os.utime(SupervisorState.objects.get().lock_path, (1, 1))
    assert problems() == [LONELY]


@pytest.mark.parametrize("state", ["scheduled", "running"])
def test_due_or_orphaned_work_counts_as_work(state):
    WorkItem.objects.filter(pk=Echo.enqueue(1, queue="mail").pk).update(state=state, due_at=1)
    assert problems() == [LONELY]


def test_only_a_critical_queue_may_not_be_paused(settings):
    settings.FRACTOR = {"QUEUES": {"pay": {"critical": True}}}
    Echo.enqueue(1, queue="mail")
    Queue("mail").pause()
    assert problems() == []
    Queue("pay").pause()
    assert problems() == ["The critical queue “pay” is paused."]


def test_latency_past_a_queues_limit_is_a_problem(settings):
    settings.FRACTOR = {"QUEUES": {"mail": {"max_latency": 600}}}
    supervisor()
    Echo.enqueue(1, queue="mail")
    assert problems() == []
    WorkItem.objects.filter(pk=Echo.enqueue(2, queue="mail", priority=4).pk).update(
        due_at=time.time() - 900
    )
    [problem] = problems()
    assert "“mail”" in problem and "max_latency of 600 s" in problem


def test_an_unreadable_database_is_a_reason_and_no_crash():
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE fractor_queue")
    [problem] = problems()
    assert problem.startswith("The database cannot be read")


def test_a_queues_count_stops_at_the_cap_and_says_so():
    Echo.enqueue_many(range(4), queue="mail")
    Echo.enqueue(1, queue="mail", delay=60)
    for cap, expected in ((10, (5, False)), (3, (4, True))):
        [queue] = [each for each in system_status(cap).queues if each.name == "mail"]
        assert (queue.size, queue.capped) == expected
    assert [Queue("mail").size(most) for most in (None, 10, 3, 0)] == [5, 5, 3, 0]


def test_a_queue_that_has_just_been_emptied_is_still_listed():
    Echo.enqueue(1, queue="passing")
    drain()
    assert "passing" in [queue.name for queue in system_status().queues]
