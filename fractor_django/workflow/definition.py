"""Reads a workflow class into its graph and specs, or names what is wrong with it."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.options import check_optional_count, checked_name
from fractor_django.core.policies.cron import Cron
from fractor_django.core.policies.limit import FairBy, Limit, as_run_limits, checked_fair_by
from fractor_django.core.serialization.codec import codec_for
from fractor_django.core.signature import Signature
from fractor_django.core.work import Priority

from .arguments import arguments_of, upgrade_of
from .graph import Graph, Node
from .job import Job, name_of
from .job_spec import JobSpec
from .meta import read_meta
from .resolve import resolve_job
from .states import HOOKS
from .undo import UndoSpec, undo_spec, undos_of


@dataclass(frozen=True, eq=False)
class Definition:
    """A checked workflow class. `specs` has its jobs and its durable hooks, by name."""

    cls: Any
    graph: Graph
    specs: dict[str, JobSpec]
    queue: str | None
    priority: Priority | None
    schedules: Sequence[Cron]
    dead_letter_max_size: int | None
    limits: tuple[Limit, ...]
    fair_by: FairBy | None

    @property
    def has_keys(self) -> bool:
        return bool(self.limits or self.fair_by)

    #: By the name of its job.
    undos: dict[str, UndoSpec]


def jobs_of(cls: type) -> dict[str, Job[Any]]:
    members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    return {name: value for name, value in members.items() if isinstance(value, Job)}


@cache
def define(cls: type) -> Definition:
    try:
        return _define(cls)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{cls.__name__}: {error}") from error


def _define(cls: type) -> Definition:
    root = next(base for base in cls.__mro__ if "_is_workflow" in vars(base))
    jobs = jobs_of(cls)
    _check_names(cls, root, jobs)
    upgrade_of(cls)
    needs = {name: _needs(name, job, jobs) for name, job in jobs.items()}
    nodes: dict[str, Node] = {}
    specs: dict[str, JobSpec] = {}
    for name in _in_order(needs):
        try:
            nodes[name], specs[name] = resolve_job(cls, jobs[name], needs[name], nodes, specs)
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"job {name!r}: {error}") from error
        if specs[name].child:
            define(specs[name].child)

    def overrides(method: str) -> bool:
        return getattr(cls, method) is not getattr(root, method)

    if overrides("around_job") or overrides("on_error"):
        specs = {name: replace(spec, wrapped=True) for name, spec in specs.items()}
    undos = {}
    for name, undo in undos_of(cls, jobs).items():
        if hasattr(root, undo.name):
            raise DefinitionError(_reserved(undo.name))
        try:
            undos[name] = undo_spec(specs[name], undo)
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"undo {undo.name!r}: {error}") from error
        nodes[name] = msgspec.structs.replace(nodes[name], undo=True)
    hooks = tuple(filter(overrides, HOOKS.values()))
    for hook in hooks:
        signature = Signature(Any, Any, False, inspect.iscoroutinefunction(getattr(cls, hook)))
        specs[hook] = JobSpec(
            f"{cls.__name__}.{hook}", signature, method=getattr(cls, hook), workflow=cls
        )
    meta = read_meta(cls)
    check_optional_count(meta.get("dead_letter_max_size"), "Meta.dead_letter_max_size", least=0)
    return Definition(
        cls,
        Graph(tuple(nodes.values()), hooks),
        specs,
        queue=checked_name(meta["queue"], "Meta.queue") if "queue" in meta else None,
        priority=Priority(meta["priority"]) if "priority" in meta else None,
        schedules=meta.get("schedules", ()),
        dead_letter_max_size=meta.get("dead_letter_max_size"),
        limits=as_run_limits(meta.get("limit")),
        fair_by=checked_fair_by(meta.get("fair_by")),
        undos=undos,
    )


def _reserved(name: str) -> str:
    return f"the name {name!r} is reserved by Workflow. Choose another."


def _check_names(cls: type, root: type, jobs: dict[str, Job[Any]]) -> None:
    if not jobs:
        raise DefinitionError("it has no jobs. Declare one with job(...) or @job.")
    for name in getattr(cls, "_duplicates", ()):
        raise DefinitionError(f"the duplicate name {name!r} is declared twice. Rename one of them.")
    arguments = arguments_of(cls)
    for name in (*jobs, *arguments):
        if hasattr(root, name) or name == "Meta":
            raise DefinitionError(_reserved(name))
    for name, job in jobs.items():
        if job.name != name:
            raise DefinitionError(f"{name!r} is a duplicate of job {job.name!r}. Call job() again.")
        annotations = [inspect.get_annotations(base).get(name) for base in cls.__mro__]
        if any(annotation and "Job" not in str(annotation) for annotation in annotations):
            raise DefinitionError(f"the duplicate name {name!r} is both an argument and a job.")
    for argument in arguments.values():
        codec_for(argument.annotation)


def _needs(name: str, job: Job[Any], jobs: dict[str, Job[Any]]) -> tuple[str, ...]:
    given = job.options.get("needs") or ()
    needs = list(given) if isinstance(given, list | tuple | set) else [given]
    if isinstance(each := job.options.get("each"), Job | str):
        needs.append(each)
    for need in needs:
        if not isinstance(need, Job | str) or name_of(need) not in jobs:
            raise DefinitionError(
                f"job {name!r} needs the unknown job {need!r}. Its jobs are: {', '.join(jobs)}."
            )
    return tuple(dict.fromkeys(map(name_of, needs)))


def _in_order(needs: dict[str, tuple[str, ...]]) -> Iterable[str]:
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise DefinitionError(f"its jobs form a cycle: {cycle}. Remove one need.") from None
