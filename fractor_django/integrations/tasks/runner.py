"""The worker that runs the tasks of one backend."""

from time import monotonic
from typing import Any, ClassVar

from fractor_django import RetryLater, Work, Worker, WorkResult, current_context
from fractor_django.core.attempts.runner import raised
from fractor_django.core.steps import Suspension
from fractor_django.engine.executor.context import JobContext
from fractor_django.engine.retry_decision import decide_retry
from fractor_django.models import WorkItem
from fractor_django.store.items.attempts import Superseded
from fractor_django.store.states.outcomes import Succeeded

from .api import base, signals, task_backends
from .finishing import finish
from .results import EXCEPTION_PATH, Call, amend, as_stored, load_task, task_result


class RunTask(Worker[Call, Any]):
    """The worker that calls a task. `backend.py` makes a subclass for each alias in `TASKS`."""

    alias: ClassVar[str]

    def process(self, work: Work[Call]) -> Any:
        call, ctx, sender = work.input, current_context(), type(task_backends[self.alias])
        assert isinstance(ctx, JobContext)
        began = monotonic()
        try:
            task = load_task(call, self.alias, ctx.claim.queue)
        except Exception as error:
            return _failure(error)
        result = task_result(ctx.reads.of_item(_load_items, ctx.claim.id), task, call)
        signals.task_started.send_robust(sender, task_result=result)
        context = [base.TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = as_stored(task.call(*context, *call.args, **call.kwargs))
            text = ctx.spec.output_codec.encode(value, f"The result of {call.task}")
        except (RetryLater, Superseded, Suspension):
            raise
        except BaseException as error:
            failure = _failure(error)
            failed = decide_retry(ctx.spec, ctx.claim, failure)
            if failed.wait is None and not ctx.is_snoozed_by(failure):
                path = failure.error_context[EXCEPTION_PATH]
                result.errors.append(
                    base.TaskError(exception_class_path=path, traceback=failure.traceback)
                )
                # Called inside `except`, as receivers read the exception from `sys.exc_info()`.
                finish(result, ctx.claim, failed, began)
            return failure
        finish(amend(result, _return_value=value), ctx.claim, Succeeded(text), began)
        return value


def _load_items(own: int, item_ids: list[int]) -> dict[int, WorkItem]:
    """Load the columns that `task_result` needs, for all the items of a chunk at once."""
    columns = ("state", "created_at", "started_at", "finished_at", "supervisor_id", "last_failure")
    return {item.pk: item for item in WorkItem.objects.filter(pk__in=item_ids).only(*columns)}


def _failure(error: BaseException) -> WorkResult[Any]:
    plain = raised(error)
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    failure: WorkResult[Any] = WorkResult(
        error=error, error_category=plain.error_category, error_context={EXCEPTION_PATH: path}
    )
    failure.raised = True
    return failure
