"""Each blocking method has an async twin, which does the same on the caller's connection."""

import asyncio
import inspect
from contextvars import ContextVar
from types import FunctionType, MethodType

import pytest
from asgiref.sync import iscoroutinefunction
from django.db.models.signals import post_init
from django.db.transaction import TransactionManagementError
from django.utils import translation

import fractor_django
from fractor_django import LazyOutput, Queue, WorkflowFailed
from fractor_django.core.function import Enqueuer
from fractor_django.core.twins import call_blocking
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.testing import drain
from tests.integration.applications.coroutines import in_a_loop
from tests.sample.models import Entry
from tests.sample.workers.awaited import Fetch
from tests.sample.workers.basic import Double, Raise
from tests.sample.workflows.awaited import Lookup
from tests.sample.workflows.basic import Pipeline

MODELS = [WorkItem, DeadLetter, WorkflowRun]
ENQUEUERS = [each for each in vars(fractor_django).values() if "enqueue" in dir(each)]
CLASSES = [
    Enqueuer,
    *MODELS,
    *(type(model.objects.all()) for model in MODELS),
    *filter(inspect.isclass, ENQUEUERS),
    Queue,
    LazyOutput,
]
#: These make no query, give a lazy queryset, or are the user's to write.
NOT_BLOCKING = {
    *("finished", "progress", "graph", "db", "dead", "jobs", "children", "WorkItem.failures"),
    *("in_doubt", "undos", "steps", "events", "waiting_for_event", "from_db"),
    "for_tenant",
    *("error_class", "error_message", "error_context"),
    *("workflows", "to_mermaid", "to_dot", "using", "aitems"),
    *("process", "process_batch", "close", "upgrade", "around_job"),
    *("on_error", "on_success", "on_failure", "on_cancel"),
}
TWIN_NAMES = {"wait": "await_result"}


def blocking_members(cls):
    for base in cls.__mro__:
        if not base.__module__.startswith(("fractor_django.", __name__)):
            continue
        for name in vars(base):
            member = getattr(base, name, None)
            is_code = isinstance(member, FunctionType | MethodType | property)
            exempt = name[0] == "_" or {name, f"{base.__name__}.{name}"} & NOT_BLOCKING
            djangos = name.startswith(("get_", "filter"))
            if is_code and not (exempt or djangos or iscoroutinefunction(member)):
                yield name, member


def lacking_twins(cls):
    lacking = []
    for name, member in blocking_members(cls):
        twin = getattr(cls, TWIN_NAMES.get(name, f"a{name}"), None)
        if twin is None or not (isinstance(member, property) or takes(member) == takes(twin)):
            lacking.append(name)
    return lacking


def takes(method):
    return [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]


@pytest.mark.parametrize("cls", CLASSES)
def test_each_blocking_method_and_property_has_a_twin_with_its_parameters(cls):
    assert lacking_twins(cls) == []


def test_a_missing_twin_and_one_with_other_parameters_are_noticed():
    class Wider(Queue):
        def flush(self): ...
        def size(self, most=None, exact=False): ...

    assert set(lacking_twins(Wider)) == {"flush", "size"}


@in_a_loop
async def test_queues_and_items(db):
    queue = Queue()
    assert await Double.aenqueue_many([1, 2]) == 2
    item = await Double.aenqueue(3, delay=60)
    assert await queue.apause() and await queue.ais_paused()
    assert await Queue.apaused() == [queue] and queue in await Queue.aall()
    assert (await queue.asize(), await queue.asize(most=1)) == (3, 1)
    assert await queue.aresume() and await item.arun_now() and await queue.alatency() >= 0
    assert await item.acancel() and (await item.aoutcome()).error_code == "cancelled"
    assert await WorkItem.objects.filter(input_json="1").acancel(kill=True) == 1
    assert await queue.aclear() == 1


@in_a_loop
async def test_dead_letters(db):
    await Raise.aenqueue_many(["bug", "value", "value"])
    await call_blocking(drain)
    letter = await DeadLetter.objects.aget(input_json='"bug"')
    assert (await letter.afailure()).error_class == letter.error_class == "KeyError"
    assert await letter.areplay(input="business") == 1
    assert (letter.state, await letter.ainput()) == ("ready", "business")
    assert await DeadLetter.objects.areplay() == 2
    await call_blocking(drain)
    assert (await letter.adiscard(), await DeadLetter.objects.adiscard()) == (1, 2)


@in_a_loop
async def test_runs(db, topic):
    run = await Pipeline(account=topic, sizes=[150]).aenqueue()
    await call_blocking(drain)
    assert await run.await_result() is run
    await run.araise_for_state()
    kept = [number for number in range(150) if number % 7 != 6]
    assert [number async for number in await run.aoutput(Pipeline.post)] == kept
    checked = await run.aoutput("check")
    assert [(number, row.number) async for number, row in checked.aitems()][6] == (7, 7)
    assert len(await run.afailures("check")) == len(await run.afailures()) == 21
    assert (await run.aarguments()).sizes == [150] and not await run.astale()
    assert (await run.arerun_from("report")).state == "running"
    assert await run.acancel()
    with pytest.raises(WorkflowFailed, match="cancelled"):
        await run.araise_for_state()
    assert await Pipeline.aenqueue_many([Pipeline(account=topic, sizes=[])]) == 1


@in_a_loop
async def test_in_a_transaction_a_wait_gives_what_has_finished_and_refuses_to_hang(db):
    entry = await Entry.objects.acreate(account="a", number=1)
    item = await Fetch.aenqueue(entry)
    with pytest.raises(TransactionManagementError, match=r"await_result\(\) inside a transaction"):
        await item.await_result()
    await call_blocking(drain)
    assert (
        (await item.await_result()).result == await item.aresult() == await item.ainput() == entry
    )


@in_a_loop
async def test_arun_works_a_run_to_its_end(transactional_db):
    entry = await Entry.objects.acreate(account="a", number=1)
    run = await Lookup(entry=entry).arun(processes=1)
    assert await run.aoutput("find") == entry


@in_a_loop
async def test_each_waiter_decodes_in_its_own_context(transactional_db):
    tenant = ContextVar("tenant", default=None)
    entry = await Entry.objects.acreate(account="a", number=1)
    item, run = await Fetch.aenqueue(entry), await Lookup(entry=entry).aenqueue()
    await call_blocking(drain)

    def stamp(instance, **_):
        instance.read_by = tenant.get(), translation.get_language()

    async def read(name):
        tenant.set(name)
        with translation.override(name):
            await run.await_result()
            values = [(await item.await_result()).result, await run.aoutput("find")]
            return [each.read_by for each in values], run.output["find"].read_by[0]

    post_init.connect(stamp, Entry)
    try:
        seen = await asyncio.gather(read("de"), read("fr"))
    finally:
        post_init.disconnect(stamp, Entry)
    assert seen == [([(name, name)] * 2, name) for name in ("de", "fr")]
