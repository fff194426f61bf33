"""What is not running says why, and durations are the times that jobs worked."""

from contextlib import closing
from unittest import mock

import pytest
from django.db.models import F

from fractor_django import (
    BusinessError,
    Limit,
    Queue,
    Worker,
    Workflow,
    current_context,
    job,
    worker,
)
from fractor_django.core.function import worker_class
from fractor_django.insights import waits
from fractor_django.insights.attempts import job_metrics
from fractor_django.insights.health import problems, problems_and_notices
from fractor_django.insights.periods import Window
from fractor_django.models import Admission, DeadLetter, Step, SupervisorState, WorkItem
from fractor_django.registry import registry
from fractor_django.store.reads import dashboard
from fractor_django.testing import drain
from fractor_django.workflow.states import BlockReason, SnoozeReason
from tests.integration.admin.pages import age, url, words_of
from tests.sample import trace
from tests.sample.workers.basic import Echo
from tests.sample.workers.dashboard import Trickle
from tests.sample.workflows.basic import Pipeline
from tests.sample.workflows.dashboard import Payment, Wide
from tests.sample.workflows.undone import Outing
from tests.stepping import Stepper


@pytest.fixture
def says(admin_client):
    return lambda *route: words_of(admin_client.get(url(*route)))


@pytest.fixture
def stepper(stepper):
    """The stepper sends no heartbeats."""
    SupervisorState.objects.update(lease=3600)
    return stepper


def test_every_reason_to_wait_has_its_own_words():
    assert (set(waits._BLOCKED), set(waits._SNOOZED)) == (set(BlockReason), set(SnoozeReason))


def test_a_ready_item_names_what_keeps_it_from_starting(says, stepper):
    item = Echo.enqueue(1)
    assert "It waits for a free slot." in says("workitem_change", item.pk)
    for change, said in [
        (lambda: SupervisorState.objects.update(names_json="[]"), "has code named sample.Echo"),
        (SupervisorState.objects.all().delete, "No supervisor serves the queue “default”."),
        (Queue().pause, "The queue “default” is paused"),
    ]:
        change()
        assert said in says("workitem_change", item.pk) and said in says("workitem_changelist")


def test_a_queue_whose_code_no_supervisor_has_is_not_working(says, stepper):
    Echo.enqueue_many([1, 2])
    assert "default working" in says("overview_changelist")
    SupervisorState.objects.update(names_json='["sample.Trickle"]')
    assert "default no code" in says("overview_changelist")
    notice = "No supervisor of the queue “default” has code named sample.Echo."
    assert problems_and_notices() == ([], [notice])
    assert f"Notice: {notice}" in says("overview_changelist")
    Trickle.enqueue(1)
    assert "default working" in says("overview_changelist")


def test_a_retry_shows_its_error_and_its_time_wherever_it_is_listed(says, stepper, topic):
    run = Payment(topic=topic).enqueue()
    stepper.drain()
    item = run.items.get(state="scheduled")
    for route in (["workflowrun_change", run.pk], ["workitem_change", item.pk]):
        assert "ConnectionError: the bank is away" in says(*route)
    assert "It needs charge first." in says("workflowrun_change", run.pk)
    for section in ("overview", "workflowrun", "workitem"):
        text = says(f"{section}_changelist")
        assert "retrying" in text and "Attempt 1 failed. It retries in " in text


def test_a_delay_a_sleep_and_an_event_say_until_when(says, deploy):
    @worker
    def rest(timeout: int | None, sleep: int = 0) -> None:
        current_context().sleep(sleep)
        current_context().wait_for("approval", timeout=timeout)

    deploy(worker_class(rest))
    rest.enqueue_many([{"timeout": None}, {"timeout": 9000}, {"timeout": 1, "sleep": 12600}])
    rest.using(delay=5400).enqueue(None)
    drain()
    text = says("workitem_changelist")
    for said in (
        "It waits for the event “approval”. The wait has no timeout.",
        "It waits for the event “approval”. The wait times out in 2 h.",
        "It sleeps. It wakes in 3 h.",
        "It is delayed. It starts in 1 h.",
    ):
        assert said in text


def test_a_wait_that_is_over_is_put_down_to_the_missing_supervisor(says, deploy):
    @worker
    def rest() -> None:
        current_context().sleep(60)

    @worker(limit=Limit("hourly", rate="1/h"))
    def drip(number: int) -> None: ...

    deploy(worker_class(rest), worker_class(drip))
    sleeper = rest.enqueue()
    _, held = map(drip.enqueue, range(2))
    with closing(Stepper()) as stepper:
        stepper.drain()
    SupervisorState.objects.all().delete()
    assert "blocked limited" in says("workitem_change", held.pk)
    WorkItem.objects.update(due_at=F("due_at") - 180)
    Step.objects.update(due_at=F("due_at") - 180)
    Admission.objects.update(counts_until=1)
    text = says("workitem_change", sleeper.pk)
    assert "It is due. No supervisor serves" in text and "Its time was up 2 min ago." in text
    assert "It wakes" not in text and "asleep" not in text
    assert "blocked no supervisor" in says("workitem_change", held.pk)


def test_work_that_a_limit_holds_needs_a_supervisor_and_is_not_idle(says, stepper):
    Trickle.enqueue_many(range(8))
    stepper.drain()
    text = says("overview_changelist")
    assert "default limited" in text and problems() == []
    assert "It is in line at the limit “trickle” (5 in 1 h). The limit next has room in " in text
    SupervisorState.objects.all().delete()
    assert problems() == ["The queue “default” has work and no live supervisor."]


def test_an_ordered_key_names_the_dead_letter_that_holds_it(says, deploy):
    @worker(limit=Limit(lambda given: given.token, ordered=True))
    def post(token: str) -> None:
        raise ValueError

    deploy(worker_class(post))
    first, second = post.enqueue("hunter"), post.enqueue("hunter")
    drain()
    assert f"(in order, behind the dead letter #{first.pk})." in says("workitem_change", second.pk)
    [stall] = [each for each in problems() if "ordered key" in each]
    assert "hunter" not in stall + says("overview_changelist")
    DeadLetter.objects.all().discard()
    assert "” (in order)." in says("workitem_change", second.pk)


def test_a_running_item_of_a_lost_supervisor_says_so(says, stepper):
    item = Echo.enqueue(1)
    stepper.claim()
    assert "supervisor" not in says("workitem_change", item.pk)
    stepper.registration.leave()
    assert "Its supervisor is gone" in says("workitem_change", item.pk)


def test_an_attempt_whose_supervisor_is_gone_is_neither_timed_nor_counted(admin_client, stepper):
    run = Wide(size=1).enqueue()
    stepper.claim()

    def shown():
        row = admin_client.get(url("workflowrun_change", run.pk)).context["rows"][0]
        page = admin_client.get(url("overview_changelist")).context
        assert page["running"] == sum(queue.in_hand for queue, _ in page["queues"])
        return row.seconds is not None, page["running"]

    assert shown() == (True, 1)
    stepper.registration.leave()
    assert shown() == (False, 0)


def test_a_rerun_and_a_replay_do_not_count_the_time_between(admin_client, topic):
    trace.open_gate(topic)
    paid, piped = Payment(topic=topic).enqueue(), Pipeline(account="a", sizes=[9]).enqueue()
    for again in (lambda: None, lambda: (paid.rerun_from("charge"), piped.replay())):
        again()
        drain()
        age(600)
    for run in (paid, piped):
        with mock.patch.object(dashboard, "ENDS", 2):
            page = admin_client.get(url("workflowrun_change", run.pk)).context
        assert 0 < page["seconds"] < 300 and all(0 < row.seconds < 300 for row in page["rows"])
        assert sum(width for row in page["rows"] for _, width in row.spans) > 99
    runs = admin_client.get(url("workflowrun_changelist")).context["runs"]
    assert all(0 < run.seconds < 300 for run in runs)


@pytest.mark.parametrize("tolerate", [True, False])
def test_a_later_stage_does_not_count_the_time_before_a_correction(admin_client, deploy, tolerate):
    class Import(Workflow):
        @job(each=lambda ctx: [1, -2, -3, 4], tolerate=tolerate)
        def check(self, ctx) -> int:
            if ctx.each_value < 0:
                raise BusinessError("It is negative.")
            return ctx.each_value

        @job(each=check)
        def load(self, ctx) -> None: ...

    deploy(Import)
    run = Import().enqueue()
    drain()
    for letter in DeadLetter.objects.all():
        age(600)
        letter.replay(input=2)
        drain()
    rows = admin_client.get(url("workflowrun_change", run.pk)).context["rows"]
    assert [(row.job.succeeded, 0 < row.seconds < 300) for row in rows] == [(4, True)] * 2


def test_a_single_jobs_duration_is_that_of_its_attempt(admin_client, topic):
    run = Payment(topic=topic).enqueue()
    drain(skip_waits=True)
    WorkItem.objects.filter(state="succeeded").update(duration=7, started_at=F("finished_at") - 7)
    run.items.get(state="dead").failures.update(duration=3)
    rows = admin_client.get(url("workflowrun_change", run.pk)).context["rows"]
    assert [row.seconds and round(row.seconds) for row in rows] == [7, 3, None]


def test_an_unfinished_item_is_not_listed_with_the_time_of_an_earlier_attempt(admin_client, topic):
    Payment(topic=topic).enqueue()
    drain(skip_waits=True)
    WorkItem.objects.filter(state="dead").update(duration=47)
    assert "47" in words_of(admin_client.get(url("workitem_changelist"))).split()
    WorkItem.objects.filter(state="dead").update(state="running", finished_at=None)
    assert "47" not in words_of(admin_client.get(url("workitem_changelist"))).split()


def test_a_job_that_is_cancelled_as_it_waits_does_not_count_the_wait(admin_client, deploy):
    class Approval(Workflow):
        @job
        def ask(self, ctx) -> None:
            ctx.wait_for("answer")

    deploy(Approval)
    run = Approval().enqueue()
    drain()
    age(600)
    run.cancel()
    [row] = admin_client.get(url("workflowrun_change", run.pk)).context["rows"]
    assert row.job.state == "cancelled" and 0 < row.seconds < 300


def test_a_cancelled_map_does_not_count_the_time_that_it_stood_still(admin_client, stepper):
    run = Wide(size=30).enqueue()
    stepper.execute(stepper.claim())
    stepper.execute(stepper.claim(2))
    age(600)
    run.cancel()
    row = admin_client.get(url("workflowrun_change", run.pk)).context["rows"][0]
    assert row.job.succeeded == 2 and 0 <= row.seconds < 300


def test_undoing_a_child_run_does_not_count_that_runs_own_time(admin_client, topic):
    run = Outing(topic=topic, broken=("confirm",)).enqueue()
    drain()
    run.children.update(started_at=F("started_at") - 600)
    [undo] = admin_client.get(url("workflowrun_change", run.pk)).context["undos"]
    assert undo.job.name == "purchase:children" and 0 <= undo.seconds < 300


def test_undoing_a_child_run_does_not_count_the_time_that_its_undo_lay_dead(admin_client, topic):
    run = Outing(topic=topic, broken=("ship", "refund")).enqueue()
    drain()
    age(600)
    DeadLetter.objects.get(kind="undo_child").discard()
    drain()
    [undo] = admin_client.get(url("workflowrun_change", run.pk)).context["undos"]
    assert 0 <= undo.seconds < 300


def test_work_under_a_former_name_is_counted_and_found(admin_client, deploy):
    def release(bill, send):
        def undo(self, ctx, result): ...

        def fails(self, ctx):
            raise BusinessError("No.")

        def sends(self, work): ...

        first = job(was="bill" if bill != "bill" else None)(lambda self, ctx: None)
        body = {bill: first, "refund": first.undo(undo), "last": job(needs=first)(fails)}
        sender = type(send, (Worker,), {"process": sends, "was": "Old" if send != "Old" else None})
        deploy(flow := type("Flow", (Workflow,), body), sender)
        return flow, sender

    flow, sender = release("bill", "Old")
    flow().enqueue(), sender.enqueue(1)
    drain()
    release("invoice", "New")
    jobs = admin_client.get(url("workflowdefinition_show", "shop.Flow")).context["jobs"]
    assert {each.name.rpartition(".")[2] for each in jobs} == {"bill", "bill:undo", "last"}
    assert "shop.Old" in words_of(admin_client.get(url("workitem_changelist"), {"name": "Old"}))
    assert WorkItem.objects.filter(name__in=registry.stored_names("Old")).count() == 1


def test_listing_a_maps_elements_is_no_attempt(db):
    Wide(size=3).enqueue()
    drain()
    assert job_metrics(Window.last(3600), ["sample.Wide.each"])[0].attempts == 3
