"""Turns one declared job into its node of the graph and its spec."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, is_typeddict

from fractor_django.core.serialization.codec import codec_for
from fractor_django.core.serialization.mismatch import type_name
from fractor_django.core.serialization.upgrade import Upgrade
from fractor_django.core.signature import (
    Signature,
    element_type,
    function_signature,
    hints,
    worker_signature,
)
from fractor_django.core.worker import Worker

from .graph import Each, Node
from .job import Job, name_of
from .job_spec import JobSpec, checked_options, former_names, job_upgrade, worker_options
from .options import check_fallback, check_options
from .tolerate import Tolerate
from .typefit import fits


def resolve_job(
    workflow: type,
    job: Job[Any],
    needs: tuple[str, ...],
    nodes: Mapping[str, Node],
    specs: Mapping[str, JobSpec],
) -> tuple[Node, JobSpec]:
    """`nodes` and `specs` hold the jobs that this one needs."""
    options, target = job.options, job.target
    role, signature = _read_target(target)
    check_options(options, role)
    inherited = worker_options(target) if role == "worker" else {}
    shared = checked_options(inherited | options, signature)
    each, source, offered = _read_each(options.get("each"), nodes, specs)
    # With `input=`, the worker's input type describes what that returns, and not the element.
    taken = Any if "input" in options and role != "method" else signature.input
    if each and not fits(offered, taken):
        raise TypeError(_misfit(f"the elements of {source or 'each='!r} are", offered, taken))
    output: Any = Any
    if not each and len(needs) == 1:
        needed, output = nodes[needs[0]], specs[needs[0]].signature.output
        output = Sequence[output] if needed.each or needed.yields else output
        if role == "worker" and not fits(output, taken):
            raise TypeError(_misfit(f"the output of {needs[0]!r} is", output, taken))
    elif not each and signature.parameters and not fits(workflow, taken):
        raise TypeError(_misfit("a job without exactly one need is given", workflow, taken))
    tolerate = options.get("tolerate") or None
    tolerate = Tolerate() if tolerate is True else tolerate
    parallel = options.get("parallel", True)
    label = f"{workflow.__name__}.{job.name}"
    upgrade = Upgrade(options.get("upgrade"), f"the upgrade= of the job {label}")
    # With `input=`, the items of a map hold its elements, and not the worker's inputs.
    if not upgrade.function and role == "worker" and not (each and "input" in options):
        upgrade = job_upgrade(target)
    if not upgrade.function and source and each != "plan":
        given = specs[source].output_upgrade
        upgrade = given if given.function else upgrade
    spec = JobSpec(
        label,
        signature,
        stored_type=_element_type(offered, taken) if each else signature.input,
        upgrade=upgrade,
        output_upgrade=Upgrade(
            options.get("upgrade_output"), f"the upgrade_output= of the job {label}"
        ),
        workflow=workflow,
        job=job.name,
        job_names=(
            job.name,
            *(name.rpartition(".")[2] for name in former_names(options.get("was"))),
        ),
        input=options.get("input"),
        each=None if source else options.get("each"),
        when=options.get("when"),
        parallel=parallel,
        tolerate=tolerate,
        is_map=bool(each),
        follows_children=bool(source and nodes[source].child),
        fallback=options.get("fallback"),
        **{role: target},
        **shared,
    )
    _ = spec.output_codec, each and spec.input_codec
    if spec.fallback:
        check_fallback(spec, spec.fallback, _input_type(spec, bool(each), output))
    # Pages belong to one item, and a stage over child runs finds its elements by their rows.
    packs = each and not (signature.yields or spec.follows_children)
    batch = spec.batch if packs and spec.batch and spec.batch.size > 1 else None
    node = Node(
        job.name,
        needs,
        each,
        source,
        planned=each == "plan" or spec.when is not None or callable(parallel),
        serial=parallel is False,
        concurrency=options.get("concurrency") or 0,
        tolerated_count=tolerate.count if tolerate else None,
        tolerated_ratio=tolerate.ratio if tolerate else None,
        run_if_skipped=bool(options.get("run_if_skipped")),
        yields=signature.yields,
        child=target.__name__ if role == "child" else None,
        queue=spec.queue,
        priority=None if spec.priority is None else int(spec.priority),
        refresh=bool(options.get("refresh")),
        batch=batch.size if batch else 0,
        batch_waits=bool(batch and batch.seconds),
        unpacks=bool(not spec.input and (taken := signature.parameters) and len(taken.types) > 1),
    )
    return node, spec


def _read_target(target: Any) -> tuple[str, Signature]:
    if isinstance(target, type) and issubclass(target, Worker):
        return "worker", worker_signature(target)
    if isinstance(target, type) and hasattr(target, "_is_workflow"):
        return "child", Signature(target, Any, yields=False, is_async=False)
    if inspect.isfunction(target):
        try:
            inspect.signature(target).bind("self", "ctx")
        except TypeError:
            raise TypeError("a job's method takes (self, ctx).") from None
        return "method", function_signature(target)
    raise TypeError(f"job() takes a worker, a Workflow class or a method, not {target!r}.")


def _read_each(
    each: Any, nodes: Mapping[str, Node], specs: Mapping[str, JobSpec]
) -> tuple[Each, str | None, Any]:
    """Where the elements come from, the job that gives them, and their type."""
    if each is None:
        return "", None, Any
    if not isinstance(each, Job | str):
        returned = hints(each).get("return", Any) if inspect.isfunction(each) else Any
        return "plan", None, element_type(returned)
    source = nodes[name_of(each)]
    output = specs[source.name].signature.output
    if source.child and not source.each:
        raise TypeError(f"each= cannot take the child run {source.name!r}. Use a lambda.")
    if source.yields or source.each:
        return "yields" if source.yields else "successes", source.name, output
    if not fits(output, list | tuple | set | frozenset):
        raise TypeError(f"each= needs a list, and {source.name!r} gives {type_name(output)}.")
    return "plan", source.name, element_type(output)


def _element_type(offered: Any, taken: Any) -> Any:
    """A record that extends the one that the job takes comes as it is, with all its fields."""
    if is_typeddict(offered) and is_typeddict(taken):
        extends = offered.__annotations__.keys() > taken.__annotations__.keys()
    else:
        extends = taken in getattr(offered, "__mro__", ()) and codec_for(taken).has_fields
    return offered if extends or taken is Any else taken


def _input_type(spec: JobSpec, is_map: bool, needed: Any) -> Any:
    """`needed` is the output of the job's only need."""
    given = Any if spec.input else spec.stored_type if is_map else needed
    return spec.signature.input if given is Any and spec.worker else given


def _misfit(what: str, offered: Any, taken: Any) -> str:
    return (
        f"it takes {type_name(taken)}, but {what} {type_name(offered)}. "
        "Make the types agree, or convert with input=lambda ctx: ..."
    )
