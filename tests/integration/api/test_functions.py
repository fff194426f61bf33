"""`@worker` functions, wherever a worker can be used."""

import asyncio
import functools
import inspect
import io
import types
from datetime import date

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.core.checks import run_checks
from django.core.management import CommandError, call_command
from django.db import transaction

from fractor_django import (
    Cron,
    DefinitionError,
    Limit,
    PayloadError,
    Priority,
    Supervisor,
    Work,
    WorkerPool,
    Workflow,
    job,
    worker,
)
from fractor_django.engine.schedules.declared import declarations
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import assert_enqueued, drain, enqueued
from tests.sample.models import Entry
from tests.sample.workers.functions import (
    add_limited,
    add_slowly,
    count_up,
    named_like_options,
    send_receipt,
    square,
    tick,
)


@pytest.fixture
def entry(db):
    return Entry.objects.create(account="ada", number=1)


def drained(item):
    drain(skip_waits=True)
    return item.wait(0)


def test_a_call_is_a_plain_call():
    assert (square(3), list(count_up(2)), asyncio.run(add_slowly(1))) == (9, [0, 1], 2)
    assert list(inspect.signature(send_receipt).parameters) == ["entry", "copy_to", "day"]
    assert (square.__name__, square.__doc__) == ("square", "Multiplies a number by itself.")


def test_arguments_come_back_as_their_types_in_an_immutable_record(entry):
    item = send_receipt.enqueue(entry, "b@example.com", day=date(2030, 1, 1))
    assert (item.name, item.queue) == ("sample.send_receipt", "mail")
    assert (item.input.entry, item.input.day) == (entry, date(2030, 1, 1))
    with pytest.raises(AttributeError):
        item.input.copy_to = None
    assert drained(item).result == "ada b@example.com 2030"


@pytest.mark.parametrize(
    ("function", "arguments", "result"),
    [(add_slowly, (1, 2), 3), (count_up, (3,), [0, 1, 2]), (tick, (), "tock")],
)
def test_a_function_may_be_async_or_yield_or_take_nothing(db, function, arguments, result):
    assert drained(function.enqueue(*arguments)).result == result


def test_parameters_may_have_the_names_of_options(db):
    later = named_like_options.using(delay=60).using(priority=Priority.HIGH)
    item = later.enqueue("me", queue="q", delay=5)
    assert (item.state, item.queue, item.priority) == ("scheduled", "default", Priority.HIGH)
    assert drained(item).result == ["me", "q", 5, ["a"]]
    assert named_like_options.enqueue(1, "q").state == "ready"


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda entry: send_receipt.enqueue(), "'entry'"),
        (lambda entry: send_receipt.enqueue(entry, cc="a"), "'cc'"),
        (lambda entry: send_receipt.enqueue(entry, entry=entry), "'entry'"),
        (lambda entry: send_receipt.enqueue(entry, None, date.today()), "positional"),
        (lambda entry: send_receipt.enqueue(entry, copy_to=5), "copy_to"),
        (lambda entry: send_receipt.enqueue(entry.pk), "entry"),
        (lambda entry: send_receipt.enqueue(Group.objects.create()), "entry"),
        (lambda entry: send_receipt.enqueue(entry, day="2030-01-01"), "day"),
        (lambda entry: send_receipt.enqueue(entry, delay=60), r"using\(delay="),
        (lambda entry: square.enqueue_many([{"number": 1}, {"n": 1}]), "Input 1.*'n'"),
        (lambda entry: square.enqueue_many([{"number": 1}, {"number": "1"}]), "Input 1.*number"),
        (lambda entry: square.enqueue_many([1]), "{'number': ...}"),
        (lambda entry: square.enqueue_many({"number": 1}), "{'number': ...}"),
    ],
)
def test_a_wrong_call_is_refused_by_the_parameters_name(entry, call, named):
    with pytest.raises(PayloadError, match=named):
        call(entry)
    assert not WorkItem.objects.exists()


def test_enqueue_many_takes_mappings(db):
    assert add_slowly.using(queue="sums").enqueue_many({"left": n} for n in range(2)) == 2
    assert_enqueued(add_slowly, {"left": 1}, {"left": 0, "right": 1}, queue="sums")
    with pytest.raises(AssertionError):
        assert_enqueued(add_slowly, {"left": 1}, {"left": 0, "right": 2})


def test_a_lone_argument_is_asserted_and_corrected_as_it_is(db):
    item = square.enqueue(-2)
    assert_enqueued(square, -2)
    assert enqueued(square)[0].number == -2
    assert drained(item).error_message == "negative"
    assert DeadLetter.objects.get().replay(input=2) == 1
    assert drained(item).result == 4


def test_fractor_run_takes_arguments_by_name(entry):
    def run(*words):
        call_command("fractor_run", *words, stdout=io.StringIO())
        return drained(WorkItem.objects.latest("id")).result

    assert run("send_receipt", f"entry={entry.pk}", "day=2031-02-03") == "ada None 2031"
    assert (run("square", "number=3"), run("square", "input=4"), run("tick")) == (9, 16, "tock")
    assert run("add_slowly", 'input={"left": 2}') == 3
    with pytest.raises(CommandError, match="'entry'"):
        run("send_receipt")


def test_functions_are_jobs_and_fallbacks_and_their_keys_get_the_record(db, own_registry):
    @worker(limit=Limit(lambda input: f"zero {input.number}", concurrency=1))
    def zero(number: int) -> int:
        return 0

    class Sums(Workflow):
        numbers = job(count_up, input=lambda ctx: 3)
        squares = job(square, each=numbers)
        rescued = job(square, each=lambda ctx: [-1, 2], fallback=zero)
        sums = job(add_limited, each=lambda ctx: [{"left": 1}, {"left": 2, "right": 5}])
        last = job(tick, needs=[squares, sums])

    own_registry.register(Sums, "shop")
    run = Sums().enqueue()
    drain()
    output = run.wait(0).output
    assert (list(output["squares"]), list(output["rescued"])) == ([0, 1, 4], [0, 4])
    assert (list(output["sums"]), output["last"]) == ([2, 7], "tock")


@pytest.mark.parametrize("function", [square, add_slowly])
def test_a_job_that_could_not_give_the_arguments_is_a_definition_error(function):
    class Wrong(Workflow):
        first = job(function)

    with pytest.raises(DefinitionError, match="input=lambda"):
        Wrong().enqueue()


def test_a_schedule_gives_its_input_or_leaves_the_defaults(db, own_registry):
    @worker(schedules=[Cron("0 1 * * *"), Cron("0 2 * * *", input=7), Cron("0 3 * * *", input="")])
    def purge(days: int = 30) -> None: ...

    own_registry.register(purge.worker, "shop")
    default, given, wrong = [each for each in declarations()[0] if each.name == "shop.purge"]
    assert [each.enqueue(each.cron.input).input.days for each in (default, given)] == [30, 7]
    assert (default.fault(), given.fault()) == (None, None)
    assert "days" in wrong.fault()


def test_a_renamed_parameter_is_never_dropped_and_upgrade_converts_it(db, own_registry):
    def deploy(function):
        own_registry.specs.pop("shop.purge", None)
        own_registry.register(function.worker, "shop")
        return function

    @deploy
    @worker
    def purge(dry: bool = False) -> bool: ...

    item = purge.enqueue(dry=True)

    @deploy
    @worker
    def purge(dry_run: bool = False) -> bool: ...

    assert "`$.dry`" in drained(item).error_message
    assert "upgrade= of the function purge" in item.outcome().error_message

    @deploy
    @worker(upgrade=lambda stored: {"dry_run": stored["dry"]})
    def purge(dry_run: bool = False) -> bool:
        return dry_run

    DeadLetter.objects.replay()
    assert drained(item).result is True


def test_wrong_declarations_name_the_fix(own_registry):
    with pytest.raises(DefinitionError, match=r"max_retries.*Retry\(attempts"):
        worker(max_retries=3)
    with pytest.raises(DefinitionError, match="options by name"):
        worker("mail")

    @worker
    def loose(*values: int) -> None: ...

    with pytest.raises(DefinitionError, match="Name each parameter"):
        loose.enqueue(1)


def test_a_decorator_above_worker_is_a_check_error(own_registry):
    @transaction.atomic
    @functools.cache
    @worker
    def nightly() -> None: ...

    module = types.ModuleType("shop.workers")
    vars(module).update(nightly=nightly, square=square, careful=transaction.atomic(square))
    own_registry.register_module(module, "shop")
    [error] = [each.msg for each in run_checks(tags=["fractor"]) if each.id == "fractor.E004"]
    assert error.startswith("nightly has a decorator above @worker")


def test_a_decorator_below_worker_may_give_any_callable(db, own_registry):
    @worker
    @sync_to_async
    @functools.cache
    def halve(number: int) -> float:
        return number / 2

    own_registry.register(halve.worker, "shop")
    assert drained(halve.enqueue(3)).result == 1.5


def test_a_dict_is_a_lone_argument_only_where_that_can_be_one(db, own_registry):
    @worker
    def size(payload: dict[str, int] | None) -> int:
        return len(payload)

    class Given(Workflow):
        named = job(square, input=lambda ctx: {"number": 3})
        bare = job(size, input=lambda ctx: {"payload": 1, "more": 2})
        wrong = job(square, input=lambda ctx: {"n": 3}, needs=[named, bare])

    own_registry.register(Given, "shop")
    run = Given().enqueue()
    drain()
    assert (run.wait(0).output["named"], run.output["bare"]) == (9, 2)
    assert "'n'" in DeadLetter.objects.get().error_message


def test_habits_from_other_libraries_are_told_what_to_write(db):
    with pytest.raises(AttributeError, match=r"no 'delay'\. Call \.enqueue"):
        square.delay(1)
    with pytest.raises(
        AttributeError, match=r"record of its arguments \(number\), which has no 'pk'"
    ):
        _ = square.enqueue(1).input.pk
    with pytest.raises(PayloadError, match=r"`\$\.number`\. Pass what is annotated there"):
        square.enqueue("1")
    with pytest.raises(ValueError, match="CRITICAL, HIGH"):
        square.using(priority=5).enqueue(1)


def test_functions_run_in_memory():
    supervisor = Supervisor([WorkerPool(square, processes=1), WorkerPool(add_slowly, processes=1)])
    supervisor.add_work_items([Work(3)], to=square)
    supervisor.add_work_items([Work({"left": 1, "right": 4}), Work(1)], to=add_slowly)
    supervisor.run()
    assert sorted(each.result for each in supervisor.results.results) == [5, 9]
    assert "a mapping" in supervisor.results.errors[0].error_message
