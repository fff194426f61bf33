"""Stored values meet code whose types have lost one of their fields."""

import json
import time
from dataclasses import dataclass

import pytest
from django.core.management import CommandError, call_command

from fractor_django import PayloadError, job
from fractor_django.engine.executor.context import JobContext
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.reads.shared import Reads
from fractor_django.store.reads.views import RunView, StoredRun
from fractor_django.testing import drain
from tests.integration.admin.pages import text_of, url
from tests.integration.deploys.versions import New, Old, flow, giving, mapping, purge, renamed
from tests.sample.models import Entry
from tests.stepping import Stepper

upgrade = classmethod(lambda cls, stored: renamed(stored))


def try_again():
    DeadLetter.objects.all().replay()
    drain(skip_waits=True)


def test_an_item_with_a_lost_field_does_not_run_until_an_upgrade_converts_it(deploy):
    deploy(old := purge(Old))
    item = old.enqueue(Old(dry=True))
    deploy(purge(New))
    drain()
    item.refresh_from_db()
    assert item.state != "succeeded"

    deploy(new := purge(New, upgrade=upgrade))
    fitting = new.enqueue(New())
    try_again()
    assert (item.wait(0).result, fitting.wait(0).result) == (New(dry_run=True), New())
    assert item.input == New(dry_run=True)


def test_it_waits_at_no_cost_for_five_minutes_and_is_then_a_dead_letter(
    deploy, admin_client, caplog
):
    deploy(old := purge(Old))
    item = old.enqueue(Old(dry=True))
    deploy(purge(New))
    for waited in (290, 301):
        drain()
        item.refresh_from_db()
        assert (item.state, item.failed_attempts, item.failures) == ("scheduled", 0, [])
        WorkItem.objects.update(snoozed_at=time.time() - waited)
    assert "`$.dry`" in caplog.text
    assert "shop.Purge holds a field" in admin_client.get("/fractor/health/").json()["notices"][0]
    drain()
    result = item.wait(0)
    assert result.error_code == "unknown_field"
    assert "`$.dry`" in result.error_message and "Purge.upgrade" in result.error_message


def decode_with(deploy, text, function=None):
    deploy(purge(New, **{"upgrade": staticmethod(function)} if function else {}))
    return registry.specs["shop.Purge"].decode_input(text)


@pytest.mark.parametrize(
    ("stored", "function", "error", "words"),
    [
        ('{"dry": true}', None, "UnknownField", r"`\$.dry`, which New lacks.*Purge.upgrade"),
        ('{"dry": true}', lambda stored: {"dryrun": 1}, "UnknownField", r"upgrade.*`\$.dryrun`"),
        ('{"newer": true}', renamed, "UnknownField", r"`\$.newer`.*failed with KeyError"),
        ('{"dry": "yes"}', renamed, "PayloadError", "after its upgrade, is not a New"),
        ('{"dry": true}', lambda stored: None, "PayloadError", "got `null`"),
        ("7", None, "PayloadError", "is not a New"),
        ("7", renamed, "PayloadError", "failed with TypeError"),
    ],
)
def test_a_misfit_names_its_cause(deploy, stored, function, error, words):
    with pytest.raises(PayloadError, match=words) as raised:
        decode_with(deploy, stored, function)
    assert type(raised.value).__name__ == error


def test_an_upgrade_is_called_for_a_wrong_type_and_may_return_the_record_itself(deploy):
    assert decode_with(deploy, "true", New) == New(dry_run=True)


def test_an_upgrade_whose_service_is_away_fails_with_that_error(deploy):
    def away(stored):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        decode_with(deploy, '{"dry": true}', away)


def with_argument(name, **members):
    read = job(lambda self, ctx: getattr(self, name))
    return flow(arguments={name: bool}, read=read, **{name: False}, **members)


def test_a_run_with_a_lost_argument_does_not_run_until_an_upgrade_converts_it(deploy):
    deploy(old := with_argument("dry"))
    run = old(dry=True).enqueue()
    deploy(with_argument("dry_run"))
    drain()
    assert run.jobs["read"].state != "succeeded"
    deploy(with_argument("dry_run", upgrade=upgrade))
    try_again()
    assert run.wait(0).output["read"] is run.arguments.dry_run is True


def test_a_workflow_inside_an_input_is_upgraded_by_its_own_class(deploy):
    child = with_argument("dry")
    deploy(old := purge(list[child]))
    item = old.enqueue([child(dry=True)])
    deploy(purge(list[with_argument("dry_run", upgrade=upgrade)]))
    drain()
    assert item.wait(0).result[0].dry_run is True
    assert json.loads(item.result_json) == [{"dry_run": True}]


def test_large_arguments_are_upgraded_once_for_all_the_elements(deploy):
    calls = []

    def counted(stored):
        calls.append(stored)
        return {"sizes": stored["numbers"]}

    wide = {"each": lambda ctx: range(20)}
    deploy(old := flow(arguments={"numbers": list[int]}, wide=job(lambda self, ctx: 0, **wide)))
    run = old(numbers=list(range(1000))).enqueue()
    last = job(lambda self, ctx: self.sizes[-1], **wide)
    deploy(flow(arguments={"sizes": list[int]}, wide=last, upgrade=staticmethod(counted)))
    drain()
    assert list(run.wait(0).output["wide"]) == [999] * 20
    assert len(calls) <= 2


def all_renamed(stored):
    return list(map(renamed, stored))


def reading(**options):
    def read(self, ctx):
        output = ctx.output["give"]
        return repr(output if isinstance(output, New | Old) else output[0])

    return job(read, needs="give", **options)


# The shape of the output, who takes it, and the fix: on the giver, on the taker, or on its worker.
HANDOVERS = [
    ("one", "method", {"upgrade_output": renamed}, {}, {}),
    ("yield", "method", {"upgrade_output": renamed}, {}, {}),
    ("map", "method", {"upgrade_output": renamed}, {}, {}),
    ("one", "worker", {}, {}, {"upgrade": upgrade}),
    ("one", "worker", {"upgrade_output": renamed}, {}, {}),
    ("list", "method map", {}, {"upgrade": renamed}, {}),
    ("list", "method map", {"upgrade_output": all_renamed}, {}, {}),
    ("yield", "method map", {"upgrade_output": renamed}, {}, {}),
    ("map", "worker map", {}, {}, {"upgrade": upgrade}),
]


def handover(record, shape, taker, on_giver=(), on_taker=(), on_worker=()):
    options, worker = dict(on_taker, queue="later"), purge(record, **dict(on_worker))
    take = {
        "method": lambda: reading(**options),
        "worker": lambda: job(worker, needs="give", **options),
        "method map": lambda: mapping(record, each="give", **options),
        "worker map": lambda: job(worker, each="give", **options),
    }[taker]()
    return flow(give=giving(record, shape, **dict(on_giver)), take=take)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("shape", "taker", "on_giver", "on_taker", "on_worker"), HANDOVERS)
def test_an_output_with_a_lost_field_reaches_the_next_job_only_through_an_upgrade(
    deploy, shape, taker, on_giver, on_taker, on_worker, fixed
):
    deploy(old := handover(Old, shape, taker))
    run = old().enqueue()
    drain(queues=["default"])
    deploy(handover(New, shape, taker, *(on_giver, on_taker, on_worker) * fixed))
    drain()
    run.refresh_from_db()
    assert (run.state == "succeeded") == fixed
    if fixed:
        assert "New(dry_run=True)" in repr(run.output["take"])


def test_a_stage_that_takes_a_base_class_gets_the_whole_record(deploy):
    @dataclass
    class Wider(Old):
        reason: str = "why"

    deploy(cls := flow(give=giving(Wider, "yield"), take=mapping(Old, each="give")))
    run = cls().enqueue()
    drain()
    assert "reason='why'" in run.wait(0).output["take"][0]


@pytest.fixture
def next_context(db):
    stepper = Stepper()

    def next_context():
        [claim] = stepper.claim()
        spec = registry.specs[claim.name]
        return JobContext(claim, spec, RunView(StoredRun.load(claim.run_id), spec.job), Reads())

    yield next_context
    stepper.close()


def test_lost_arguments_and_elements_are_found_before_the_job_is_called(deploy, next_context):
    deploy(old := with_argument("dry"))
    old(dry=True).enqueue()
    deploy(with_argument("dry_run"))
    with pytest.raises(PayloadError, match=r"`dry`, which Flow lacks.*Flow.upgrade"):
        next_context().check_stored()

    deploy(old := handover(Old, "yield", "method map"))
    old().enqueue()
    drain(queues=["default"])
    deploy(handover(New, "yield", "method map"))
    with pytest.raises(PayloadError, match=r"`\$.dry`.*upgrade= of the job Flow.take"):
        next_context().check_stored()


def test_that_check_loads_no_rows(deploy, next_context, django_assert_num_queries):
    read = job(lambda self, ctx: None)
    deploy(old := flow(arguments={"entry": Entry, "dry": bool}, read=read))
    old(entry=Entry.objects.create(number=1), dry=True).enqueue()
    forget = staticmethod(lambda stored: {"entry": stored["entry"]})
    deploy(flow(arguments={"entry": Entry}, read=read, upgrade=forget))
    ctx = next_context()
    with django_assert_num_queries(0):
        ctx.check_stored()


def test_a_hook_does_not_read_its_run_without_a_field(deploy):
    seen = []

    def version(record):
        def on_success(self, run):
            seen.append(run.output["give"])

        return flow(give=giving(record, "one", queue="first"), on_success=on_success)

    deploy(old := version(Old))
    old().enqueue()
    drain(queues=["first"])
    deploy(version(New))
    drain()
    assert seen == []


def test_finished_work_can_be_read_and_shown_without_its_lost_fields(deploy, admin_client):
    def version(record):
        return flow(arguments={"record": list[record]}, give=giving(record, "map"))

    deploy(worker := purge(Old), cls := version(Old))
    item, run = worker.enqueue(Old(True)), cls(record=[Old(True)]).enqueue()
    drain()
    deploy(purge(New), version(New))
    assert item.wait(0).result == item.input == New()
    assert run.wait(0).arguments.record == list(run.output["give"]) == [New()]
    assert "dry" in text_of(admin_client.get(url("workitem_change", item.pk)))
    assert "dry" in text_of(admin_client.get(url("workflowrun_change", run.pk)))


@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_dead_letter_shows_its_lost_field_and_a_correction_must_not_keep_it(
    deploy, admin_client, in_a_run
):
    def version(record, refuses):
        worker = purge(record, refuses)
        return worker, flow(give=giving(record, "one"), take=job(worker, needs="give"))

    worker, cls = version(Old, refuses=True)
    deploy(worker, cls)
    cls().enqueue() if in_a_run else worker.enqueue(Old(True))
    drain()
    deploy(*version(New, refuses=False))
    letter = DeadLetter.objects.get()
    with pytest.raises(PayloadError, match="dry"):
        letter.replay(input=letter.input)
    form = admin_client.get(url("deadletter_change", letter.pk)).context["form"]
    assert json.loads(form["input"].value()) == {"dry": True}

    def correct(value):
        data = {"input": json.dumps(value), "revision": 0}
        return admin_client.post(url("deadletter_correct", letter.pk), data)

    assert "$.dryrun" in text_of(correct({"dryrun": True}))
    correct({"dry_run": True})
    drain()
    assert letter.wait(0).result == New(dry_run=True)


def test_a_misspelt_key_in_a_correction_is_refused_by_name(deploy, admin_client):
    deploy(worker := purge(New, refuses=True))
    item = worker.enqueue(New())
    drain()
    data = {"input": '{"dryrun": true}', "revision": 0}
    assert "$.dryrun" in text_of(admin_client.post(url("deadletter_correct", item.pk), data))
    assert DeadLetter.objects.get().replays == 0


@pytest.mark.parametrize(
    "data", [{"argument-record": '{"dryrun": true}'}, {"argument-dryrun": "true"}]
)
def test_a_misspelt_key_in_the_start_form_is_refused_by_name(deploy, admin_client, data):
    deploy(flow(arguments={"record": New | None}, record=None, give=giving(New, "one")))
    response = admin_client.post(url("workflowdefinition_start", "shop.Flow"), data)
    assert not WorkflowRun.objects.exists()
    assert "dryrun" in str(response.context["form"].errors)


@pytest.mark.parametrize(
    "words", [("Purge", 'input={"dryrun": true}'), ("Flow", 'records=[{"dryrun": true}]')]
)
def test_a_misspelt_key_in_fractor_run_is_refused_by_name(deploy, words):
    deploy(purge(New), flow(arguments={"records": list[New]}, give=giving(New, "one")))
    with pytest.raises(CommandError, match=r"\.dryrun`"):
        call_command("fractor_run", *words)
    assert not WorkItem.objects.exists()
