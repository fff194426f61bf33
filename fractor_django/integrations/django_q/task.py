"""Runs one django-q2 task in a child, and gives its last outcome to django-q2's own saving."""

import pickle
import pydoc
import sys
import threading
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from multiprocessing import current_process
from typing import Any

from django.db import router
from django.db.models.signals import pre_save
from django.db.transaction import get_autocommit
from django.utils import timezone
from django_q import monitor, signals
from django_q.conf import Conf, error_reporter
from django_q.models import Success, Task
from django_q.signing import SignedPackage
from django_q.tasks import async_chain
from django_q.utils import get_func_repr

from fractor_django import RetryLater, Work, Worker, WorkResult, current_context
from fractor_django.api.placement import DEFAULT_QUEUE
from fractor_django.conf import config
from fractor_django.core.attempts.runner import raised
from fractor_django.core.steps import Suspension
from fractor_django.core.text import storable
from fractor_django.engine.executor.context import JobContext
from fractor_django.engine.retry_decision import decide_retry
from fractor_django.engine.supervisor.maintenance import Duty, extra_duties
from fractor_django.integrations.configured import cluster_settings
from fractor_django.models import Failure
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database, exclusively
from fractor_django.store.items.attempts import Superseded

from . import waiting
from .broker import NAME, Broker, Package, enqueued_task
from .options import ACKNOWLEDGED, option, retry_of
from .time_limit import time_limit, timed_out

PRUNED_AT_ONCE = 500

# The id of the task that this attempt saves, and its attempts so far, where they are several.
_attempts: ContextVar[tuple[str, int] | None] = ContextVar("attempts", default=None)


class RunTask(Worker[Package, None]):
    """The worker for all tasks. Its checkpoint counts kills, and notes a continued chain."""

    name = NAME
    retry = retry_of(Conf.PREFIX)

    _spawn_lock = threading.Lock()
    _spawned = False

    def __init__(self) -> None:
        # Receivers prepare the process, so its other slots wait for them.
        with RunTask._spawn_lock:
            if not RunTask._spawned:
                RunTask._spawned = True
                signals.post_spawn.send_robust(sender="django_q", proc_name=current_process().name)

    def process(self, work: Work[Package]) -> WorkResult[None] | None:
        ctx = current_context()
        assert isinstance(ctx, JobContext)
        marks = dict(ctx.last_checkpoint or {})
        cluster = Conf.PREFIX if ctx.claim.queue == DEFAULT_QUEUE else ctx.claim.queue
        if (retry := retry_of(cluster)) != ctx.spec.retry:
            # All clusters share this worker, and a failure is retried by the context's spec.
            ctx.spec = replace(ctx.spec, retry=retry)
        task = SignedPackage.loads(work.input.signed)
        task["cluster"] = cluster
        task.setdefault("timeout", option(cluster, "timeout"))
        task.setdefault("save", option(cluster, "save_limit") >= 0)
        failure = _execute(task, ctx, marks)
        # django-q2 fires hooks and successors at every save, so only the last attempt is saved.
        if failure is None or (
            decide_retry(ctx.spec, ctx.claim, failure).wait is None
            and not ctx.is_snoozed_by(failure)
        ):
            broker = Broker(task["cluster"])
            if ctx.attempt > 1:
                # The pass that reports a kill does not run the task.
                failures = Failure.objects.filter(item_id=ctx.claim.id).count()
                _attempts.set((task["id"], failures + 1 - marks.get("kills", 0)))
            _save(task, broker, first=ctx.attempt == 1)
            _continue_chain(task, broker, ctx, marks)
            signals.post_execute.send_robust(sender="django_q", task=task)
        return failure


def start() -> None:
    """Let django-q2's tasks run here."""
    registry.register(RunTask, "django_q")
    signals.pre_enqueue.connect(_note_task)
    waiting.start()
    pre_save.connect(_count_attempts, Task)
    # The default of 250 would delete the results of a large group before anyone has read them.
    if "save_limit" not in cluster_settings():
        Conf.SAVE_LIMIT = 0
        if config().keep_finished is not None:
            extra_duties.append(Duty("prune django-q2's results", 600, prune_results))


def prune_results() -> bool:
    """Delete a page of the successes that are older than `KEEP_FINISHED`. True if more remain."""
    old = Success.objects.filter(
        stopped__lt=timezone.now() - timedelta(seconds=config().keep_finished or 0)
    )
    ids = list(old.order_by().values_list("pk", flat=True)[:PRUNED_AT_ONCE])
    if ids:
        # The other columns are pickles, which a supervisor does not open.
        Success.objects.filter(pk__in=ids).only("pk").delete()
    return len(ids) == PRUNED_AT_ONCE


def _note_task(task: dict[str, Any], **_: Any) -> None:
    function = storable(get_func_repr(task["func"]) or "")[:200]
    enqueued_task.set((function, (task["id"], task["name"], task.get("group"))))


def _count_attempts(instance: Any, **_: Any) -> None:
    """django-q2 counts a task's saves, and its hook reads that count as the row is saved."""
    if (known := _attempts.get()) and known[0] == instance.pk:
        instance.attempt_count = known[1]


def _execute(
    task: dict[str, Any], ctx: JobContext, marks: dict[str, int]
) -> WorkResult[None] | None:
    """Fill the outcome into `task`, and return the failure if there is one."""
    function, failure = task["func"], None
    timeout = task.pop("timeout")
    try:
        if marks.pop("killed", False):
            marks["kills"] = marks.get("kills", 0) + 1
            ctx.checkpoint(marks)
            raise timed_out(timeout)
        function = function if callable(function) else _locate(function)
        signals.pre_execute.send(sender="django_q", func=function, task=task)
        if not callable(function):
            raise ValueError(f"Function {task['func']} is not defined")
        with time_limit(timeout, lambda: ctx.checkpoint({**marks, "killed": True})):
            task["result"] = function(*task["args"], **task["kwargs"])
        if task["save"]:
            # django-q2's saving only logs a result that it cannot store.
            pickle.dumps(task["result"])
    except (RetryLater, Superseded, Suspension):
        raise
    except BaseException as error:
        failure = raised(error)
        if task.get("ack_failure"):
            failure.error_code = ACKNOWLEDGED
        task["result"] = f"{failure.error_message} : {failure.traceback}"
        if error_reporter:
            error_reporter.report()
    task.update(success=failure is None, stopped=timezone.now())
    signals.post_execute_in_worker.send_robust(sender="django_q", func=function, task=task)
    return failure


def _locate(path: str) -> Any:
    """`pydoc.locate`, as django-q2 uses, but without its slow try at importing the function."""
    parent, _, name = path.rpartition(".")
    # `import_module` waits for another slot that is still importing it.
    if sys.modules.get(parent) and not hasattr(module := import_module(parent), "__path__"):
        return getattr(module, name, None)
    return pydoc.locate(path)


def _save(task: dict[str, Any], broker: Broker, first: bool) -> None:
    # `sync` keeps django-q2 from closing this slot's connections.
    saved = {**task, "chain": None, "sync": True}
    if task.get("cached"):
        # `save_cached` rewrites a group's list with no lock: a cluster has one process that saves.
        with exclusively("django-q2's cache"):
            monitor.save_cached(saved, broker)
    elif not (first and _insert(task)):
        monitor.save_task(saved, broker)


def _insert(task: dict[str, Any]) -> bool:
    """Save a first result without the search for an earlier one, which takes as long again.

    Return false where django-q2 has more to do: a limit to keep, a row to update, an error to log.
    """
    if Conf.SAVE_LIMIT > 0 or not task["save"] or not get_autocommit(router.db_for_write(Task)):
        return False
    values = {field.name: task[field.name] for field in Task._meta.fields if field.name in task}
    try:
        Task.objects.create(**values | {"func": get_func_repr(task["func"]), "attempt_count": 1})
    except Exception:
        return False
    return True


def _continue_chain(
    task: dict[str, Any], broker: Broker, ctx: JobContext, marks: dict[str, int]
) -> None:
    """Enqueue the rest of the chain once, whatever reruns and replays follow."""
    if task.get("chain") and not marks.get("chained"):
        with database().transaction():
            async_chain(list(task["chain"]), task["group"], task["cached"], False, broker)
            ctx.checkpoint({**marks, "chained": True})
