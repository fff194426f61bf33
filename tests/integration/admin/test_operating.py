"""The pages of steps, waits, undos, schedules, limits and batches, and their actions."""

from dataclasses import dataclass, field
from random import Random
from types import NoneType
from typing import Any, Literal

import msgspec
import pydantic
import pytest
from django.db.models import F

from fractor_django import Cron, Limit, Queue, ReplayRefused, Workflow, current_context, job, worker
from fractor_django.admin import browsing, limits, step_rows
from fractor_django.admin.event_form import event_form
from fractor_django.core.function import worker_class
from fractor_django.core.serialization.codec import codec_for
from fractor_django.engine.schedules.scheduler import Scheduler
from fractor_django.insights import keys
from fractor_django.insights.health import problems, problems_and_notices
from fractor_django.insights.masking import MASK
from fractor_django.models import DeadLetter, Failure, Schedule, SupervisorState, WorkItem
from fractor_django.store.backends.connect import transact
from fractor_django.store.steps.answers import answer
from fractor_django.testing import drain
from tests.integration.admin.pages import answer_to, text_of, url, words_of
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers.basic import Echo
from tests.sample.workers.batched import pieces
from tests.sample.workers.dashboard import Trickle
from tests.sample.workers.operated import Asks, CallsOut, Plea, Verdict
from tests.sample.workers.tenants import InOrder, OnePerTenant, TakesTurns, Throttled
from tests.sample.workflows.batched import Keyed
from tests.sample.workflows.dashboard import Payment
from tests.sample.workflows.faulty import Mother
from tests.sample.workflows.undone import Approving, Sale, Seats, Spree

SECRETS = ("tok-of-the-plea", "pw-of-a-step")


@pytest.fixture
def says(admin_client):
    """The words of a page, in whose source no secret may be."""

    def says(*route, **query):
        response = admin_client.get(url(*route), query)
        assert not [each for each in SECRETS if each in text_of(response)]
        return words_of(response)

    return says


@pytest.fixture
def does(admin_client):
    return lambda *route, **data: words_of(admin_client.post(url(*route), data, follow=True))


@pytest.fixture
def stepper(stepper):
    """The stepper sends no heartbeats."""
    SupervisorState.objects.update(lease=3600)
    return stepper


def asking(*subjects, rounds=1):
    items = []
    for subject in subjects:
        items.append(Asks.enqueue(Plea(subject, rounds=rounds)))
        drain()
    return items


def test_an_items_steps_show_their_results_failures_and_its_wait(says):
    [item] = asking("a")
    item.send("verdict", {"ok": "pw-of-a-step"})
    item.send("other", {"password": "pw-of-an-event"})
    drain()
    text = says("workitem_change", item.pk)
    for said in (
        f'sign in succeeded {{"user": "ann", "password": "{MASK}"}}',
        f"look up failed Attempt 1: LookupError: No file for {MASK} and {MASK}",
        "verdict event waiting The wait times out in 2 h.",
        f"Signed in with {MASK}",
        "verdict refused",
        f'other pending {{"password": "{MASK}"}}',
    ):
        assert said in text
    item.cancel()
    assert "verdict event unfinished" in says("workitem_change", item.pk)


def test_many_steps_come_in_pages_and_a_large_value_on_request(says, deploy, monkeypatch):
    @worker
    def count() -> None:
        current_context().step("fetch token", str, "pw-of-a-step")
        for number in range(4):
            current_context().step("count", str, f"n{number}" * (1500 if number == 3 else 1))
        raise ValueError("pw-of-a-step")

    deploy(worker_class(count))
    monkeypatch.setattr(step_rows, "STEPS", 3)
    item = count.enqueue()
    drain()
    newest = says("workitem_change", item.pk)
    assert '"n1"' in newest and '"n0"' not in newest and "(a large value)" in newest
    assert '"n0"' in says("workitem_change", item.pk, step=1)
    assert "n3" * 1500 in says("workitem_change", item.pk, step=4)
    assert f"ValueError: {MASK}" in says("deadletter_changelist")


def test_a_step_links_the_child_runs_that_it_started(says, topic):
    run = Spree(topic=topic, broken=("ship",)).enqueue()
    drain()
    seats, sale = run.children
    text = says("workitem_change", run.items.get(job__name="shop").pk)
    assert f"seats child succeeded run #{seats.pk}" in text
    assert f"sale child failed run #{sale.pk}" in text


def test_waiting_lists_the_oldest_first_and_finds_what_it_shows(admin_client, monkeypatch, topic):
    old, cancelled, new = asking("older", "gone", "newer")
    run = Approving(topic=topic).enqueue()
    Approving(topic=topic, broken=("sleep",)).enqueue()
    drain()
    cancelled.cancel()

    def listed(**query):
        page = admin_client.get(url("waitingitem_changelist"), query).context
        return [row[0].pk for row in page["rows"]], page["paging"].next_cursor

    approval = run.items.get().pk
    assert listed()[0] == [old.pk, new.pk, approval]
    for query in ({"q": topic}, {"q": "approval"}, {"q": f"#{approval}"}, {"run": run.pk}):
        assert listed(**query)[0] == [approval]
    assert listed(name="Asks", q="newer")[0] == [new.pk]
    assert listed(q=SECRETS[0])[0] == listed(queue="other")[0] == []
    monkeypatch.setattr(browsing, "PAGE", 2)
    assert listed(cursor=listed()[1]) == ([approval], None)


def test_a_person_answers_a_wait_through_the_form_of_its_type(says, does):
    [item] = asking("a")
    assert "ok required" in says("waitingitem_change", item.pk)
    for fields, error in [
        ({"ok": "true"}, "This field is required."),
        ({"ok": "true", "by": "nobody"}, "Somebody must sign."),
    ]:
        assert error in does("waitingitem_send", item.pk, **answer_to(item, **fields))
    assert not item.events.exists()
    said = does("waitingitem_send", item.pk, **answer_to(item, ok="false", by="ann"))
    assert f"Sent “verdict” to {item}." in said and "Nothing waits for an event." in said
    drain()
    assert item.wait().result == [Verdict(False, "ann")]
    assert "It waits for no event now." in says("waitingitem_change", item.pk)


def test_a_late_answer_never_reaches_a_later_wait(does):
    [item] = asking("a", rounds=2)
    position, posted = item.waiting_step.position, answer_to(item, ok="true", by="ann")
    does("waitingitem_send", item.pk, **posted)
    for _ in ("woken", "at its next wait"):
        assert "Nothing was sent" in does("waitingitem_send", item.pk, **posted)
        assert not transact(lambda db: answer(db, item.pk, position, "verdict", "null"))
        drain()
    assert item.events.count() == 1 and item.waiting_step.position == position + 1


class Aliased(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName")
    tags: list[str] = []


class Compact(msgspec.Struct, rename="camel"):
    row_count: int
    tags: list[str] = []


@dataclass
class Sloppy:
    name: str = None
    tags: list[str] = field(default_factory=list)


@pytest.mark.parametrize(
    ("kind", "typed", "sent"),
    [
        (bool, {"value": "false"}, False),
        (Literal["a", "b"], {"value": '"b"'}, "b"),
        (int | None, {}, None),
        (NoneType, {}, None),
        (Any, {}, None),
        (Any, {"value": '{"a": [1]}'}, {"a": [1]}),
        (Aliased, {"fullName": "Ann", "tags": "x\ny"}, Aliased(fullName="Ann", tags=["x", "y"])),
        (Compact, {"row_count": "3"}, Compact(3)),
        (Sloppy, {"value": '{"name": "a"}'}, Sloppy("a")),
    ],
)
def test_an_events_form_gives_what_its_type_reads_back(kind, typed, sent):
    form = event_form("e", kind, {f"argument-{name}": text for name, text in typed.items()})
    assert form.is_valid(), form.errors
    assert codec_for(kind).decode(form.instance) == sent


def test_a_runs_graph_follows_its_undos(admin_client, says, does, stepper, topic):
    def graph():
        html = text_of(admin_client.get(url("workflowrun_change", run.pk)))
        return html[html.index("fr-graph") : html.index("All work items")]

    run = Sale(topic=topic, broken=("ship", "release")).enqueue()
    while not run.undos.exists():
        stepper.execute(stepper.claim())
    assert ">undoing<" in graph() and ">to be undone<" in graph()
    assert "is being undone" in says("workflowrun_change", run.pk)
    stepper.drain()
    assert ">undo failed<" in graph() and 'is-undone" data-job="charge"' in graph()
    text = says("workflowrun_change", run.pk)
    assert "reserve:undo KeyError: 'release'" in text and "An undo is a dead letter" in text
    trace.open_gate(topic)
    assert "It was replayed, and resumes once" in does("workflowrun_replay", run.pk)
    stepper.drain()
    assert "undo" not in says("workflowrun_change", run.pk).replace("an undo", "")


def test_a_discarded_undo_is_not_shown_as_a_success(says, topic):
    run = Sale(topic=topic, broken=("ship", "refund")).enqueue()
    drain()
    DeadLetter.objects.filter(kind="undo").discard()
    drain()
    text = says("workflowrun_change", run.pk)
    assert "charge:undo discarded" in text and "reserve:undo succeeded" in text


def test_a_run_that_a_discarded_letter_has_failed_says_so(says, topic):
    run = Seats(topic=topic, broken=("book 3",)).enqueue()
    drain()
    DeadLetter.objects.discard()
    text = says("workflowrun_change", run.pk)
    assert "book 1 dead letter was discarded" in text and "/ 4 · 1 discarded" in text


def test_a_letter_that_its_replay_has_removed_has_a_page(admin_client, topic):
    run = Seats(topic=topic, broken=("book 1",)).enqueue()
    drain()
    letter = run.items.get(state="dead")
    run.rerun_from("book")
    response = admin_client.get(url("deadletter_change", letter.pk))
    assert response.status_code == 404 and b"may have started anew" in response.content


def test_the_store_refuses_a_rerun_that_could_not_run(db, topic):
    run = Payment(topic=topic).enqueue()
    drain(skip_waits=True)
    with pytest.raises(ReplayRefused, match="it needs “charge”, which ended as failed"):
        run.rerun_from("ship")
    run.refresh_from_db()
    assert not run.reopened


def test_a_run_says_that_it_waits_for_its_twin_or_for_a_place(says, deploy):
    class Sync(Workflow):
        token: str

        class Meta:
            limit = Limit(lambda run: run.token, concurrency=1)

        @job
        def rest(self, ctx) -> None:
            ctx.sleep(9000)

    deploy(Sync)
    Sync(token=SECRETS[0]).enqueue(unique_key="k")
    drain()
    held, twin = (Sync(token=SECRETS[0]).enqueue(unique_key=k, debounce=0.001) for k in "jk")
    type(held).objects.filter(pk=held.pk).update(due_at=1)
    assert f"It waits for a place in the limit “runs: {MASK}”" in says(
        "workflowrun_change", held.pk
    )
    assert "It was debounced behind a run" in says("workflowrun_change", twin.pk)
    text = says("workflowrun_changelist")
    assert "behind its twin" in text and "Its run waits for a place in the limit" in text
    assert f"runs: {MASK} 1 of 1 places taken 1 " in says("limitkey_changelist")


def test_the_errors_of_child_runs_are_not_said_to_number_none(says, topic):
    Mother(topic=topic).enqueue()
    drain()
    groups = dict(Failure.objects.values_list("name", "fingerprint"))
    assert "In this period1" in says("errorgroup_change", groups["sample.Branches.broken"])
    page = says("errorgroup_change", groups["sample.Mother.child"])
    assert "In this period" not in page and "Errors does not count them" in page


def test_an_item_says_how_many_supervisors_it_has_lost(says):
    item = Echo.enqueue(1)
    assert "Supervisors lost" not in says("workitem_change", item.pk)
    WorkItem.objects.update(rescues=2)
    assert "Supervisors lost2" in says("workitem_change", item.pk)


def test_a_schedule_is_paused_run_resumed_and_deleted(says, does, stepper):
    pk = Schedule.objects.set(f"of {SECRETS[0]}", Asks, Cron("@yearly", input=Plea("a"))).pk
    assert f"of {MASK} active sample.Asks @yearly" in says("schedule_changelist")
    assert f"Paused “of {MASK}”." in does("schedule_pause", pk)
    assert "was paused already" in does("schedule_pause", pk)
    assert "Enqueued sample.Asks #" in does("schedule_run_now", pk)
    item = WorkItem.objects.get()
    assert f"Last workready #{item.pk}" in says("schedule_change", pk)
    assert "Resumed" in does("schedule_resume", pk) and not Schedule.objects.get().paused
    item.delete()
    assert "Last workpruned" in says("schedule_change", pk)
    assert "Deleted" in does("schedule_remove", pk, confirmed="yes")
    assert "That schedule has been deleted." in does("schedule_pause", pk)


def test_a_schedule_says_why_it_has_not_fired(says, does, stepper):
    for name in ("lost", "patient"):
        Schedule.objects.set(name, Echo, Cron("* * * * *", input=1, overlap="wait")).run_now()
    Schedule.objects.filter(name="lost").update(target="gone.Code", last_item=None)
    Schedule.objects.update(next_at=F("next_at") - 120)
    assert "patient late" in says("schedule_changelist")
    Scheduler().tick()
    text = says("schedule_changelist")
    assert "lost cannot fire" in text and "patient waits for its last work" in text
    [problem] = problems()
    assert problem.startswith("The schedule “lost” cannot fire: ") and "gone.Code" in problem
    for query in ({"state": "failing"}, {"q": "GONE.code"}, {"name": "lo"}):
        text = says("schedule_changelist", **query)
        assert "lost cannot" in text and "patient" not in text
    lost = Schedule.objects.get(name="lost")
    assert "Nothing was done: 'gone.Code' is not" in does("schedule_run_now", lost.pk)
    lost.pause()
    assert problems() == [] and "lost paused" in says("schedule_changelist", state="paused")
    SupervisorState.objects.all().delete()
    assert "patient no supervisor" in says("schedule_changelist")


def test_a_schedule_that_skips_its_slots_is_not_called_active(says, stepper):
    Schedule.objects.set("hasty", Echo, Cron("* * * * *", input=1, overlap="skip")).run_now()
    assert "hasty skips until its last work ends" in says("schedule_changelist")
    stepper.drain()
    assert "hasty active" in says("schedule_changelist")


def test_a_schedule_whose_input_is_gone_is_not_called_active(says, deploy, stepper):
    @worker
    def digest(entry: Entry) -> None: ...

    deploy(worker_class(digest))
    entry = Entry.objects.create(account="a", number=1)
    schedule = Schedule.objects.set("digest", digest, Cron("@daily", input={"entry": entry}))
    entry.delete()
    schedule.run_now()
    drain()
    assert "digest failed last time" in says("schedule_changelist")
    found, [notice] = problems_and_notices()
    assert not found and "schedule “digest” failed: Its input could not be loaded." in notice
    schedule.pause()
    assert problems_and_notices() == ([], [])


def test_a_declared_schedule_cannot_be_deleted(says, does):
    pk = Schedule.objects.set("declared", Echo, "@yearly").pk
    Schedule.objects.update(declared_key="key")
    assert "Delete" not in says("schedule_change", pk)
    assert "so it would come back" in does("schedule_remove", pk, confirmed="yes")
    assert Schedule.objects.exists()


def test_the_job_that_starts_a_slot_masks_the_schedules_input(says):
    item = Schedule.objects.set("keyed", CallsOut, Cron("@yearly", input=Plea("a"))).run_now()
    assert item.name.endswith("StartSlot") and MASK in says("workitem_change", item.pk)


def test_each_key_shows_its_use_and_what_it_holds(says, stepper):
    Trickle.enqueue_many(range(8))
    Throttled.enqueue(("a", 0))
    stepper.drain()
    Throttled.enqueue(("a", 1))
    OnePerTenant.enqueue_many([("acme", n) for n in range(30)])
    assert "acme 0 of 1 places taken 14 " in says("limitkey_changelist")
    stepper.claim()
    WorkItem.objects.filter(state="blocked").update(due_at=F("due_at") - 7200)
    text = says("limitkey_changelist")
    assert "acme 1 of 1 places taken 29 2 h 0 min" in text
    assert "trickle 0 admitted 5 of 5 starts in 1 h 3 2 h 0 min" in text
    assert "gateway on hold The hold by RetryLater ends in 10 min. 0 of 2 places taken 1 " in text


def test_a_breaker_is_reset_without_showing_its_key(admin_client, says, does, stepper, topic):
    for _ in range(2):
        CallsOut.enqueue(Plea(topic))
        stepper.drain()
    assert f"api {MASK} breaker open A probe may start in 2 h." in says("limitkey_changelist")
    Failure.objects.all().delete()
    assert f"{MASK} breaker open" in says("limitkey_changelist")
    held = CallsOut.enqueue(Plea(topic))
    stepper.drain()
    assert "No key in use matches." in says("limitkey_changelist", q="of-the-plea")
    [row] = admin_client.get(url("limitkey_changelist")).context["breakers"]
    assert row.waiting.first == held.pk
    trace.open_gate(topic)
    assert f"Closed the breaker of “api {MASK}”." in does("limitkey_reset", breaker=row.handle)
    stepper.drain()
    assert held.wait(0).success
    assert "has closed already" in does("limitkey_reset", breaker=row.handle)


def test_a_letter_that_holds_an_ordered_key_is_listed_until_it_is_discarded(says, does):
    letter, *_ = (InOrder.enqueue(("acme", number)) for number in (-1, 1, 2))
    drain(skip_waits=True)
    text = says("limitkey_changelist")
    assert f"acme sample.InOrder #{letter.pk} 2 Replay" in text
    assert f"acme 0 admitted in order, #{letter.pk} is the oldest 2 " in text
    does("deadletter_discard", id=letter.pk, confirmed="yes")
    drain()
    assert "acme" not in says("limitkey_changelist")


def test_tenants_are_paged_and_any_key_is_found_by_its_start(says, stepper, monkeypatch):
    TakesTurns.enqueue_many([(f"t{n}", 1) for n in range(7)] + [("t0", 2), ("t0", 3)])
    stepper.claim(1)
    Asks.enqueue(Plea("a"), fair_key=SECRETS[0])
    text = says("limitkey_changelist")
    assert "t0 default 1 2 " in text and f"{MASK} default 0 1 " in text
    InOrder.enqueue_many([(f"k{n}", 1) for n in range(7)])
    for module, name, value in ((limits, "KEYS", 2), (keys, "REACH", 4), (keys, "COUNTED", 4)):
        monkeypatch.setattr(module, name, value)
    assert "t0 default 1 2+ ≥ " in says("limitkey_changelist")
    text = says("limitkey_changelist", tenants=2, cursor=2)
    assert "t3 default" in text and "k3 0" in text and "t1 default" not in text
    assert "Only the first 4 keys" in text and "Next page" not in text
    assert "t6 default" in says("limitkey_changelist", q="t6")
    assert "k6 0 admitted" in says("limitkey_changelist", q="k6")


def test_a_lost_supervisors_claims_do_not_run_for_their_tenant(says, stepper):
    TakesTurns.enqueue_many([("acme", n) for n in range(3)])
    stepper.claim(1)
    assert "acme default 1 2 " in says("limitkey_changelist")
    SupervisorState.objects.all().delete()
    assert "acme default 0 2 " in says("limitkey_changelist")


def test_a_batched_map_reads_in_elements(says, does, stepper, topic):
    run = Keyed(pieces=pieces(topic, 25, returns=[13])).enqueue()
    stepper.execute(stepper.claim())
    assert says("workitem_changelist", run=run.pk).count("batch of 10 elements") == 2
    claims = stepper.claim(2)
    assert "Running now20 Waiting now5" in says("overview_changelist")
    stepper.execute(claims)
    failed, second = run.items.get(each_index=13), WorkItem.objects.get(pk=claims[1].id)
    text = says("workitem_changelist", q='"number": 17', job=second.job_id)
    assert f"#{second.pk} batch of 9 elements" in text and '"number": 17' in text
    assert f"#{claims[0].id} " not in text
    text = says("workitem_change", second.pk)
    assert '"number": 12, "fault": ""} 144' in text
    assert f"It left the batch, as work item #{failed.pk}." in text
    assert '"number": 12' not in says("workitem_change", second.pk, q="289")
    assert "of 6 work items?" in does("overview_clear", queue="default")
    assert "cancelled 6 work items." in does("overview_clear", queue="default", confirmed="yes")
    assert Queue().size() == 0


def test_a_batch_that_is_too_large_to_show_is_searched_and_masked(says, deploy):
    class Bulky(Workflow):
        @job(each=lambda ctx: map(bulky, range(60)), batch=60)
        def keep(self, ctx) -> None: ...

    def bulky(number):
        return {
            "n": f"row-{number}",
            "token": SECRETS[0],
            "x": Random(number).randbytes(4000).hex(),
        }

    deploy(Bulky)
    run = Bulky().enqueue()
    drain()
    batch = run.items.get(kind="batch")
    assert f'"row-58", "token": "{MASK}"' in says("workitem_changelist", q="row-58")
    assert "No work item matches" in says("workitem_changelist", q="of-the-plea")
    assert "row-58" in says("workitem_change", batch.pk, element=50)
