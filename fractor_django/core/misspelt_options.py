"""Finds attributes that were meant as options, and that nothing reads.

A class may have attributes of its own, so a likeness to an option is only a warning.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from types import FunctionType
from typing import Any

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.worker import Worker, takes_batches

WORKER_OPTIONS = tuple(inspect.get_annotations(Worker))
_METHODS = (FunctionType, classmethod, staticmethod)

#: What only a workflow reads, and where each belongs.
WORKFLOW_ONLY = {
    **dict.fromkeys(
        ("around_job", "on_error", "on_success", "on_failure", "on_cancel"),
        "Do it in process(), or put it on a workflow that has this worker as a job",
    ),
    "fallback": "Give it to a job of a workflow, as in job(..., fallback=...)",
    "tolerate": "Give it to a map of a workflow, as in job(..., each=..., tolerate=...)",
    "dead_letter_max_size": "Put it in the Meta of a workflow",
}

# What Celery, huey, Dramatiq, RQ and django-q2 call the same things.
_ELSEWHERE = {
    "retry": (
        *("retries", "max_retries", "attempts", "max_attempts", "autoretry_for", "retry_policy"),
        *("retry_delay", "default_retry_delay", "retry_backoff", "retry_kwargs", "backoff"),
    ),
    "timeout": ("time_limit", "soft_time_limit", "job_timeout"),
    "limit": ("rate_limit", "concurrency", "max_concurrency"),
    "fair_by": ("fair_key", "fairness_key"),
    "queue": ("queue_name",),
    "schedules": ("cron", "crontab", "run_every"),
}
_OPTION_FOR = {name: option for option, names in _ELSEWHERE.items() for name in (option, *names)}
_OPTION_FOR |= {option: option for option in WORKER_OPTIONS}

#: How each option is written.
EXAMPLES = {
    "name": 'name = "..."',
    "was": 'was = "app.OldName"',
    "queue": 'queue = "..."',
    "priority": "priority = Priority.HIGH",
    "retry": "retry = Retry(attempts=...)",
    "timeout": "timeout = <seconds>",
    "limit": "limit = Limit(...)",
    "fair_by": "fair_by = lambda input: ...",
    "atomic": "atomic = True",
    "batch": "batch = Batch(size=...)",
    "schedules": "schedules = [Cron(...)]",
}

# What belongs to an enqueue or to a limit, and looks like an option of the class.
_MISPLACED = {
    "debounce": "enqueue(input, unique_key=..., debounce=...)",
    "max_delay": "enqueue(input, unique_key=..., debounce=..., max_delay=...)",
    "unique_key": "enqueue(input, unique_key=...)",
    "ordered": "limit = Limit(key, ordered=True)",
}


def meant_option(name: str) -> str | None:
    """The option of a worker that `name` is, nearly is, or is called in another library."""
    # A slip seldom hits the first letter, and without this `entry` would pass for `retry`.
    alike = [known for known in _OPTION_FOR if known[0] == name[0]]
    return next((_OPTION_FOR[near] for near in get_close_matches(name, alike, 1, 0.8)), None)


def unread_options(cls: type, root: type, jobs: Iterable[object] = ()) -> Iterator[tuple[str, str]]:
    """Each attribute that `cls` adds to `root`, never reads, and seems to mean as an option."""
    bases = [base for base in cls.__mro__ if base not in root.__mro__]
    for name, value in {k: v for base in reversed(bases) for k, v in vars(base).items()}.items():
        if hasattr(root, name) or hasattr(type(value), "__get__"):
            continue
        if (option := meant_option(name)) and not _is_read(cls, name, jobs):
            yield name, option


def ignored_on_worker(worker: type[Worker[Any, Any]]) -> list[str]:
    """A warning, with its fix, for each option that `worker` seems to set and does not."""
    fixes = {name: EXAMPLES[option] for name, option in unread_options(worker, Worker)}
    for name, fix in _MISPLACED.items():
        value = inspect.getattr_static(worker, name, None)
        if not (value is None or hasattr(type(value), "__get__") or _is_read(worker, name)):
            fixes[name] = fix
    warnings = [
        f"{worker.__name__}.{name} is not an option, so it has no effect. "
        f"Write `{fix}`, or start its name with _ if it is your own."
        for name, fix in fixes.items()
    ]
    if takes_batches(worker) and worker.batch is None:
        warnings.append(
            f"{worker.__name__} has process_batch and no batch, so unless a job gives it one it "
            f"gets one work at a time. Write `{EXAMPLES['batch']}`."
        )
    if any(map(meant_option, dir(getattr(worker, "Meta", None)))):
        warnings.append(
            f"{worker.__name__}.Meta has no effect. A worker's options go on the class itself."
        )
    return warnings


def refuse_workflow_options(worker: type[Worker[Any, Any]]) -> None:
    """Raise for a workflow's hook or option on a worker, unless its own code uses that name."""
    for name, advice in WORKFLOW_ONLY.items():
        if getattr(worker, name, None) is not None and not _is_read(worker, name):
            raise DefinitionError(
                f"{worker.__name__}.{name} would have no effect, as only a workflow has it. "
                f"{advice}. If it is your own, start its name with _."
            )


def declared_upgrade(cls: Any) -> Callable[[Any], Any] | None:
    """The `upgrade` of a worker or a workflow. A job, argument or helper of that name is none."""
    declared = inspect.getattr_static(cls, "upgrade", None)
    if declared is vars(Worker)["upgrade"]:
        return None
    if isinstance(declared, classmethod | staticmethod):
        function: Callable[[Any], Any] = cls.upgrade
        if inspect.iscoroutinefunction(function):
            raise TypeError("upgrade cannot be `async def`. Make it a plain `def`.")
        return function
    if inspect.isfunction(declared) and not _is_read(cls, "upgrade"):
        raise TypeError("upgrade is called on the class. Put @classmethod above it.")
    return None


def _is_read(cls: type, name: str, jobs: Iterable[object] = ()) -> bool:
    """Whether `name` is among the names that the methods of `cls`, or its `jobs`, use."""
    members: list[Any] = [*jobs, *(each for _, each in inspect.getmembers_static(cls))]
    members += [each.fget for each in members if type(each) is property]
    methods = [inspect.unwrap(each) for each in members if type(each) in _METHODS]
    codes = [each.__code__ for each in methods if inspect.isfunction(each)]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return any(name in code.co_names for code in codes)
