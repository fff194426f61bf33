import asyncio
import inspect
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import transaction
from django.db.transaction import TransactionManagementError
from django.utils import timezone
from django_q import monitor, signals
from django_q.brokers import get_broker
from django_q.conf import Conf
from django_q.models import Schedule, Task
from django_q.tasks import (
    async_chain,
    async_iter,
    async_task,
    fetch,
    result,
    result_group,
    schedule,
)

from fractor_django.integrations.configured import BROKER
from fractor_django.integrations.django_q import Broker
from fractor_django.integrations.django_q import task as runner
from fractor_django.integrations.django_q.scheduler import RowScheduler
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.integration.integrations import functions
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.basic import Echo

pytestmark = pytest.mark.django_db
HOOK = "tests.integration.integrations.functions.hook"


@pytest.fixture
def broker(own_registry, settings, monkeypatch, with_django_q):
    """Turns the broker on here, and gives the settings that do so for a command."""
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "broker_class": BROKER}
    monkeypatch.setattr(Conf, "BROKER_CLASS", BROKER)
    monkeypatch.setattr(Conf, "SAVE_LIMIT", Conf.SAVE_LIMIT)
    monkeypatch.setattr(runner, "extra_duties", [])
    runner.start()
    return {**with_django_q, "Q_CLUSTER": settings.Q_CLUSTER}


@pytest.mark.django_db(transaction=True)
def test_existing_code_runs_on_a_real_worker(broker, burst, topic):
    plain = async_task("tests.integration.integrations.functions.add", 1, b=2)
    crashing = async_task(functions.crash_once, topic, hook=HOOK)
    for number in range(3):
        async_task(functions.add, number, group="sums")
    async_chain([(functions.step, (f"{topic}.chain", number)) for number in range(3)])
    async_task(bool, functions.Tripwire(f"{topic}.opened"), save=False)
    for _ in range(2):
        async_task(functions.note_connection, f"{topic}.connected", cluster="other")
    retried = async_task(functions.fail, f"{topic}.bug", error=KeyError, hook=HOOK)
    schedule("math.floor", 1.5, name="floors", schedule_type=Schedule.DAILY)
    cluster = {**broker["Q_CLUSTER"], "max_attempts": 2, "retry": 0.01}
    worker = burst("--processes", 1, **{**broker, "Q_CLUSTER": cluster})
    assert (result(plain), fetch(crashing).result) == (3, "survived")
    assert trace.notes(f"{topic}.hook") == [True]
    assert sorted(result_group("sums")) == [0, 1, 2]
    assert trace.notes(f"{topic}.chain") == [0, 1, 2]
    assert list(result_group("floors")) == [1]
    assert trace.notes(f"{topic}.connected") == [True, True]
    assert (len(trace.notes(f"{topic}.bug")), fetch(retried).success) == (2, False)
    [opener] = trace.notes(f"{topic}.opened")
    assert opener != worker.pid


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("function", "threads"), [("hang", 2), ("hang_deafly", 1)])
@pytest.mark.any_database
def test_a_timeout_ends_a_task_that_sigalrm_cannot_reach(broker, burst, topic, function, threads):
    options = {"timeout": 1, "ack_failure": True, "hook": HOOK}
    tasks = [async_task(getattr(functions, function), topic, **options) for _ in range(threads)]
    burst("--processes", 1, "--threads", threads, **broker)
    assert all("exceeded maximum timeout" in result(task) for task in tasks)
    assert [letter.error_category for letter in DeadLetter.objects.all()] == ["timeout"] * threads
    assert trace.notes(f"{topic}.hook") == [False] * threads
    if threads == 1:
        assert fetch(tasks[0]).attempt_count == 1


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.any_database
def test_a_timeout_interrupts_a_task_that_keeps_the_gil(broker, burst):
    task = async_task(functions.backtrack, timeout=1, ack_failure=True)
    burst("--processes", 1, **broker)
    assert "exceeded maximum timeout" in result(task)


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_a_task_outlives_its_supervisor(broker, start_worker, topic):
    task = async_task(trace.pass_gate, topic)
    doomed = start_worker("--processes", 1, **broker)
    until(WorkItem.objects.filter(state="running").exists)
    doomed.kill()
    trace.open_gate(topic)
    start_worker("--processes", 1, **broker)
    assert fetch(task, wait=30_000).success


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_an_iter_collects_every_result_from_several_processes(broker, burst, settings, tmp_path):
    backend = "django.core.cache.backends.filebased.FileBasedCache"
    settings.CACHES = {"default": {"BACKEND": backend, "LOCATION": str(tmp_path)}}
    task = async_iter(functions.add, list(range(60)))
    burst("--processes", 2, "--threads", 2, CACHES=settings.CACHES, **broker)
    assert sorted(result(task)) == list(range(60))


def test_a_failure_is_a_dead_letter_whose_replay_updates_the_result(broker, topic):
    task = async_task(functions.fail, topic, 1, KeyError, hook=HOOK)
    drain()
    letter = DeadLetter.objects.get()
    assert letter.input.function == "tests.integration.integrations.functions.fail"
    assert (letter.error_class, fetch(task).success) == ("KeyError", False)
    assert "Traceback" in result(task)
    letter.replay()
    drain()
    assert result(task) == "recovered"
    assert trace.notes(f"{topic}.hook") == [False, True]


def test_hooks_and_successors_fire_once_over_retries_and_replays(broker, topic):
    async_chain([(functions.fail, (topic,), {"hook": HOOK}), (functions.step, (topic, "next"))])
    drain(skip_waits=True)
    assert trace.notes(topic) == [*["attempt"] * 5, "next"]
    assert trace.notes(f"{topic}.hook") == [False]
    DeadLetter.objects.replay()
    drain(skip_waits=True)
    assert trace.notes(topic).count("next") == 1


def test_an_acknowledged_failure_is_not_retried(broker, topic):
    async_task(functions.fail, topic, ack_failure=True)
    drain(skip_waits=True)
    assert (trace.notes(topic), DeadLetter.objects.count()) == (["attempt"], 1)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        ("no.such.function", "is not defined"),
        ("math.no_such_function", "is not defined"),
        (functions.unpicklable, "local object"),
    ],
)
def test_what_django_q_would_only_log_is_a_failure(broker, function, complaint):
    task = async_task(function)
    drain()
    assert complaint in DeadLetter.objects.get().error_message
    assert not fetch(task).success


def test_a_package_with_a_wrong_signature_is_not_opened(broker, topic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Conf, "SECRET_KEY", "another site's")
        async_task(bool, functions.Tripwire(topic))
    drain()
    assert (DeadLetter.objects.get().error_class, trace.notes(topic)) == ("BadSignature", [])


def test_a_rollback_leaves_no_task(broker):
    with transaction.atomic():
        async_task(functions.add, 1)
        assert get_broker().queue_size() == 1
        transaction.set_rollback(True)
    assert get_broker().queue_size() == 0


def test_results_are_kept_by_age_and_not_by_the_default_count(broker):
    for number in range(260):
        async_task(functions.add, number, group="large")
    drain()
    assert len(result_group("large")) == 260
    old = list(Task.objects.values_list("pk", flat=True)[:10])
    Task.objects.filter(pk__in=old).update(stopped=timezone.now() - timedelta(days=8))
    runner.prune_results()
    assert len(result_group("large")) == 250


def test_its_signals_are_sent(broker):
    names, seen = ("pre_execute", "post_execute_in_worker", "post_execute"), []

    def receiver(signal, task, **_):
        seen.append((signal, task.get("result")))

    sent = [getattr(signals, name) for name in names]
    for signal in sent:
        signal.connect(receiver)
    async_task(functions.add, 5)
    drain()
    assert seen == list(zip(sent, (None, 5, 5), strict=True))


def test_its_schedules_keep_their_hook_group_and_cluster(broker, topic):
    options = {"name": "steps", "hook": HOOK, "cluster": "slow", "schedule_type": "H"}
    past = timezone.now() - timedelta(days=1)
    schedule(
        "tests.integration.integrations.functions.step", topic, value=3, next_run=past, **options
    )
    for _ in range(2):
        RowScheduler().tick()
    assert drain(queues=["slow"]) == 1
    assert (list(result_group("steps")), trace.notes(f"{topic}.hook")) == ([3], [True])
    assert Schedule.objects.get().success()


@pytest.mark.django_db(transaction=True)
def test_another_cluster_has_its_own_settings(broker, burst, topic):
    own = {"timeout": 3000, "max_attempts": 3, "retry": 0.01}
    others = {"long": own, "quiet": {"save_limit": -1}}
    cluster = {**broker["Q_CLUSTER"], "timeout": 100, "max_attempts": 1, "ALT_CLUSTERS": others}
    names = (None, "long", "quiet")
    timed = [async_task(functions.seconds_allowed, cluster=name) for name in names]
    for name in names:
        async_task(functions.fail, f"{topic}.{name}", cluster=name)
    burst("--processes", 1, **{**broker, "Q_CLUSTER": cluster})
    assert list(map(result, timed)) == [100, 3000, None]
    assert [len(trace.notes(f"{topic}.{name}")) for name in names] == [1, 3, 1]


@pytest.mark.django_db(transaction=True)
def test_post_spawn_is_sent_once_before_the_first_task_of_a_process(broker, burst, topic):
    for _ in range(4):
        async_task(functions.step, topic, "task")
    broker["INSTALLED_APPS"].append("tests.integration.integrations.listening")
    burst("--processes", 1, "--threads", 2, env={"LISTENING_TOPIC": topic}, **broker)
    assert trace.notes(topic) == ["django_q", *["task"] * 4]


def test_attempt_count_counts_retries_and_replays(broker, topic):
    task = async_task(
        functions.fail, topic, 7, hook="tests.integration.integrations.functions.note_attempts"
    )
    drain(skip_waits=True)
    DeadLetter.objects.replay()
    drain(skip_waits=True)
    assert (fetch(task).attempt_count, trace.notes(f"{topic}.hook")) == (8, [5, 8])


def test_a_task_that_ends_in_no_ordinary_exception_has_a_result(broker, topic):
    task = async_task(functions.fail, topic, error=asyncio.CancelledError, hook=HOOK)
    with pytest.raises(asyncio.CancelledError):
        drain()
    assert (trace.notes(f"{topic}.hook"), "CancelledError" in result(task)) == ([False], True)


@pytest.mark.django_db(transaction=True)
def test_an_async_view_can_enqueue(broker):
    async def view():
        return async_task(functions.add, 1, 2), get_broker().queue_size()

    task, size = async_to_sync(view)()
    assert WorkItem.objects.get().input.function == "tests.integration.integrations.functions.add"
    drain()
    assert (size, result(task)) == (1, 3)


@pytest.mark.django_db(transaction=True)
def test_a_wait_for_a_task_of_the_open_transaction_is_refused(broker):
    earlier = async_task(functions.add, 1)
    with transaction.atomic():
        task = async_task(functions.add, 1, group="sums", task_name="sum")
        for wait, key in [(result, task), (fetch, "sum"), (result_group, "sums")]:
            with pytest.raises(TransactionManagementError, match="before the commit"):
                wait(key, wait=200)
        with pytest.raises(TransactionManagementError):
            result(task, wait=200, cached=True)
        assert (result(task), result(earlier, wait=30)) == (None, None)
    assert result(task, wait=30) is None


def test_purging_spares_other_work_on_the_queue(broker):
    async_task(functions.add, 1)
    other = Echo.enqueue()
    assert get_broker().purge_queue() == 1
    assert WorkItem.objects.get(state="ready") == other


def test_no_pickle_is_taken_while_the_broker_is_off():
    with pytest.raises(ImproperlyConfigured, match="broker_class"):
        async_task(functions.add, 1, broker=Broker())


def test_a_check_refuses_the_broker_together_with_a_cluster_queue(broker, settings):
    settings.FRACTOR = {"QUEUES": {"reports": {"engine": "django_q"}}}
    with pytest.raises(SystemCheckError, match="E103"):
        call_command("check", tags=["fractor"])


def test_the_internals_of_django_q_behave_as_the_runner_assumes(broker, monkeypatch):
    closed = []
    monkeypatch.setattr(monitor, "close_old_django_connections", lambda: closed.append(True))
    assert list(inspect.signature(monitor.save_cached).parameters) == ["task", "broker"]
    async_chain([(functions.add, (1,)), (functions.add, (2,))])
    task = runner.SignedPackage.loads(WorkItem.objects.get().input.signed)
    assert task.keys() >= {"id", "name", "func", "args", "kwargs", "chain", "group", "cached"}
    task.update(result=1, success=True, stopped=timezone.now())
    monitor.save_task({**task, "chain": None, "sync": True}, get_broker())
    assert (result(task["id"]), closed, WorkItem.objects.count()) == (1, [], 1)
    monitor.save_task(task, get_broker())
    assert (closed, WorkItem.objects.count()) == ([True], 2)


def test_an_items_logs_are_what_its_task_logged_and_no_more(broker):
    async_task("tests.sample.workers.talking.say", "hello")
    drain()
    assert [entry.message for entry in WorkItem.objects.get().logs] == ["hello"]
