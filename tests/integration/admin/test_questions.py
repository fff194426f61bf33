"""An action does what its question showed, and its answer says what happened."""

from contextlib import suppress

import pytest

from fractor_django import Queue, StepFailed, Workflow, job
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.integration.admin.pages import age, dead_letters, url, words_of
from tests.sample import trace
from tests.sample.workers.basic import Echo, Raise
from tests.sample.workers.tenants import InOrder
from tests.sample.workflows.basic import Pipeline
from tests.sample.workflows.dashboard import Payment, Warehouse, Wide
from tests.sample.workflows.graphs import Branches
from tests.sample.workflows.undone import Outing, Sale


@pytest.fixture
def ask(admin_client):
    """Gives the text of an action's question, and a function that confirms it."""

    def ask(address, **data):
        question = admin_client.post(address, data, follow=True)
        data["confirmed"] = question.context.get("token", "yes")
        return words_of(question), lambda: words_of(admin_client.post(address, data, follow=True))

    return ask


def test_clearing_keeps_to_what_waited_at_the_question(ask, stepper):
    running = Echo.enqueue("running")
    [claim] = stepper.claim()
    counted = Wide(size=2500).enqueue()
    stepper.execute(stepper.claim())
    question, confirm = ask(url("overview_clear"), queue="default")
    assert "Clear “default” of 2,500 work items?" in question

    WorkItem.objects.filter(pk=claim.id).update(state="ready", priority=4)
    newer, item = Wide(size=1500).enqueue(priority=0), Echo.enqueue("new", priority=4)
    stepper.execute(stepper.claim(most=1))
    assert "cancelled 2,500 work items" in confirm()
    assert Queue().size() == 1502
    for row, state in ((running, "ready"), (item, "ready"), (counted, "cancelled")):
        assert type(row).objects.get(pk=row.pk).state == state
    assert not newer.items.filter(state="cancelled").exists()


def test_replaying_all_asks_with_the_count_and_the_filter(ask):
    dead_letters(Raise, "business", "business", "value")
    age(1)
    question, confirm = ask(url("deadletter_replay") + "?q=stock&queue=default", all="")
    assert "Replay 2 dead letters?" in question
    assert "match Search “stock”, Queue “default”" in question
    [newcomer] = dead_letters(Raise, "business")
    WorkItem.objects.filter(pk=newcomer.pk).update(finished_at=2e10)
    assert "Replayed 2 dead letters." in confirm()
    assert DeadLetter.objects.count() == 2


def test_an_action_that_leaves_newer_letters_alone_does_not_deny_them(admin_client, topic):
    run = Payment(topic=topic).enqueue()
    drain(skip_waits=True)
    letter = DeadLetter.objects.get()
    earlier = {"id": letter.pk, "confirmed": letter.finished_at.timestamp() - 1}
    for address in (
        url("workflowrun_replay", run.pk),
        url("errorgroup_replay", letter.failure.fingerprint),
        url("deadletter_replay"),
        url("deadletter_discard"),
    ):
        answer = words_of(admin_client.post(address, earlier, follow=True))
        assert "what is dead now died after the page was read" in answer
    assert DeadLetter.objects.get().replays == 0


def test_letters_of_a_cancelled_run_are_announced_and_refused_with_the_reason(ask, stepper):
    run = Pipeline(account="a", sizes=[14]).enqueue()
    while DeadLetter.objects.count() < 2:
        stepper.execute(stepper.claim())
    run.cancel()
    assert "to stay dead: 2." in ask(url("deadletter_replay"), all="")[0]
    answer, _ = ask(url("errorgroup_replay", DeadLetter.objects.first().failure.fingerprint))
    assert f"2 dead letter(s) cannot be replayed. {run} was cancelled." in answer


def test_discarding_says_what_goes_on_behind_an_undo_and_an_ordered_key(ask, topic):
    Sale(topic=topic, broken=("ship", "refund")).enqueue()
    [ordered] = dead_letters(InOrder, ("a", -1))
    undo, plain = (DeadLetter.objects.get(run__isnull=False, kind=k) for k in ("undo", "work"))
    for letter in (plain, undo, ordered):
        question, _ = ask(url("deadletter_discard"), id=letter.pk)
        assert ("count as undone" in question) == (letter is undo)
        assert ("behind their ordered keys" in question) == (letter is ordered)


def test_discarding_says_which_letters_of_a_child_run_go_too(ask, topic):
    run = Outing(topic=topic, broken=("ship", "refund")).enqueue()
    drain()
    of_child = DeadLetter.objects.exclude(run=run).values_list("kind", flat=True)
    for kind, said, left in [
        ("work", "its dead undos stay", ["undo"]),
        ("undo_child", "dead undos go with the letter", []),
    ]:
        letter = DeadLetter.objects.get(run=run, kind=kind)
        question, confirm = ask(url("deadletter_discard"), id=letter.pk)
        assert said in question and "Discarded 1" in confirm()
        assert list(of_child.all()) == left


def test_a_job_that_could_not_run_is_not_rerun(ask, topic):
    run = Payment(topic=topic).enqueue()
    drain(skip_waits=True)
    question, confirm = ask(url("workflowrun_rerun", run.pk), job="ship")
    for text in (question, confirm()):
        assert "“ship” cannot run: it needs “charge”, which ended as failed." in text
    run.refresh_from_db()
    assert not run.reopened


def test_a_rerun_is_refused_if_the_run_has_gone_on_since_its_question(ask, topic):
    run = Branches(topic=topic).enqueue()
    drain()
    _, confirm = ask(url("workflowrun_rerun", run.pk), job="first")
    trace.open_gate(topic)
    age(1)
    run.replay()
    drain()
    assert "has run again since you were asked" in confirm()
    assert run.wait(0).state == "succeeded"


def test_a_rerun_names_what_will_run_and_what_will_not(ask):
    run = Warehouse(broken="model_stock").enqueue()
    drain()
    before = set(run.items.values_list("id", flat=True))
    question, confirm = ask(url("workflowrun_rerun", run.pk), job="extract_orders")
    assert "Started again" in confirm()
    drain()
    ran = [item.job.name for item in run.items.exclude(id__in=before).order_by("job")]
    assert f"run with all their effects: {', '.join(ran)}." in question
    assert "The run will still not succeed, because of: model_stock." in question


def test_cancelling_an_element_says_what_becomes_of_its_run(ask, stepper):
    run = Wide(size=2).enqueue()
    stepper.execute(stepper.claim())
    first, second = run.items.filter(state="ready")
    question, confirm = ask(url("workitem_cancel", first.pk))
    assert f"{run} will end as cancelled" in question and "will not finish: after." in question
    assert f"Its run cannot succeed. {run} goes on with its other work." in confirm()
    assert "Its run is now cancelled." in ask(url("workitem_cancel", second.pk))[1]()


def test_a_cancel_says_that_it_stops_the_waits_of_a_run_with_undos(ask, deploy):
    class Booking(Workflow):
        @job
        def hold(self, ctx) -> None: ...

        @hold.undo
        def release(self, ctx, result: None) -> None: ...

        @job(needs=hold)
        def confirm(self, ctx) -> None:
            ctx.wait_for("answer")

    class Trip(Workflow):
        legs = job(Booking, each=lambda ctx: [Booking()] * 3, concurrency=2)

    deploy(Booking, Trip)
    run = Trip().enqueue()
    drain()
    stops = f"{run} goes on until all that is left of it sleeps or waits for an event."
    assert stops in ask(url("workflowrun_cancel", run.children.first().pk))[0]
    question, confirm = ask(url("workitem_cancel", run.items.get(blocked_for="turn").pk))
    assert stops in question and "Its run is being undone." in confirm()


def test_a_cancel_does_not_doom_a_parent_that_may_catch_it(ask, deploy):
    class Slow(Workflow):
        @job
        def rest(self, ctx) -> None:
            ctx.sleep(3600)

    class Catching(Workflow):
        @job
        def start(self, ctx) -> None:
            with suppress(StepFailed):
                ctx.run_child("slow", Slow())

    deploy(Slow, Catching)
    run = Catching().enqueue()
    drain()
    question, confirm = ask(url("workflowrun_cancel", run.children.get().pk))
    assert "gets a StepFailed, which it may catch" in question and "cannot succeed" not in question
    confirm()
    drain()
    assert run.wait(0).state == "succeeded"


def test_a_rerun_that_undos_forbid_is_refused_before_its_question(ask, topic):
    owing = Sale(topic=topic, broken=("ship", "refund")).enqueue()
    undone = Outing(topic=topic, broken=("confirm",)).enqueue()
    drain()
    assert "still owes undos" in ask(url("workflowrun_rerun", owing.pk), job="quote")[0]
    child = undone.children.get()
    assert f"{undone} was undone" in ask(url("workflowrun_rerun", child.pk), job="quote")[0]


def test_nothing_is_said_to_be_stopped_where_no_supervisor_could(ask, stepper):
    item, run = Echo.enqueue(1), Wide(size=2).enqueue()
    stepper.claim()
    stepper.registration.leave()
    question, confirm = ask(url("workitem_cancel", item.pk), kill="on")
    assert "only once another rescues it" in question
    assert f"{item} is marked as cancelled. Its supervisor is gone" in confirm()
    for action in ("cancel", "kill"):
        said = ask(url(f"workflowrun_{action}", run.pk))
        assert "1 attempt has lost its supervisor" in (said[1]() if action == "cancel" else said[0])
        assert "still running" not in said[0]


def test_the_letters_of_a_run_that_is_cancelled_as_it_undoes_are_not_offered(ask, stepper, topic):
    run = Sale(topic=topic, broken=("ship",)).enqueue()
    while not run.undos.exists():
        stepper.execute(stepper.claim())
    run.cancel()
    assert run.state == "running"
    question, confirm = ask(url("deadletter_replay"), all="1")
    assert "to stay dead: 1." in question and "Replayed" not in confirm()


def test_an_answer_keeps_the_case_of_a_name(ask, stepper):
    item = Echo.enqueue(1)
    stepper.claim()
    assert f"sample.Echo #{item.pk} is still running" in ask(url("workitem_cancel", item.pk))[1]()


def test_an_action_while_signed_out_leads_back_to_its_page(client, db):
    response = client.post(url("overview_pause"), {"queue": "q", "next": "/admin/?period=7d"})
    assert response.url == "/admin/login/?next=/admin/%3Fperiod%3D7d"
    assert not Queue.paused()
