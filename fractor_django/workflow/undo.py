"""Finds the undos of a workflow class, checks them, and gives each its spec."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.serialization.codec import codec_for
from fractor_django.core.serialization.mismatch import type_name
from fractor_django.core.signature import function_signature, hints

from .graph import Node
from .job import Job, Undo
from .job_spec import JobSpec, checked_options
from .typefit import fits


@dataclass(frozen=True, eq=False)
class UndoSpec(JobSpec):
    """The spec of an undo. It reads its run and its element as its job does."""

    undoes: JobSpec = field(kw_only=True)
    #: The type of `result` where the job does not say what it gives.
    result_type: Any = field(kw_only=True)

    def check_shape(self, node: Node) -> None:
        self.undoes.check_shape(node)

    def decode_result(self, text: str) -> Any:
        job = self.undoes
        decode = (
            job.output_codec if self.result_type is Any else codec_for(self.result_type)
        ).decode
        return job.output_upgrade.decode(decode, text, job.result_label)


def undos_of(cls: type, jobs: Mapping[str, Job[Any]]) -> dict[str, Undo]:
    """Each job's undo, by the job's name. A subclass's takes the place of its base's."""
    for name, job in jobs.items():
        for lost in (undo for undo in job.undos if not undo.name):
            raise DefinitionError(
                f"{lost.method.__name__!r}, the undo of job {name!r}, is no attribute of the "
                "class. Declare it in the class's body, under a name that nothing else has."
            )
    found: dict[str, Undo] = {}
    for base in reversed(cls.__mro__):
        own = [value for value in vars(base).values() if isinstance(value, Undo)]
        for undo in own:
            name = undo.job.name
            if name not in jobs:
                raise DefinitionError(f"{undo.name!r} undoes {name!r}, which is none of its jobs.")
            if found.get(name) in own:
                raise DefinitionError(
                    f"job {name!r} has two undos, {found[name].name!r} and {undo.name!r}. "
                    "Keep one, and call the other from it."
                )
            found[name] = undo
    return {name: undo for name, undo in found.items() if getattr(cls, undo.name) is not None}


def undo_spec(job: JobSpec, undo: Undo) -> UndoSpec:
    # A subclass may override the method, as it would any other.
    method = getattr(job.workflow, undo.name)
    try:
        bound = inspect.signature(method).bind("self", "ctx", "result")
    except TypeError:
        raise TypeError("an undo takes (self, ctx, result).") from None
    own = function_signature(method)
    if own.yields:
        raise TypeError("an undo cannot yield, as nothing takes its values.")
    taken = hints(method).get(list(bound.arguments)[-1], Any)
    given = Sequence[job.signature.output] if job.signature.yields else job.signature.output  # type: ignore[name-defined]
    if not fits(given, taken):
        raise TypeError(
            f"it takes {type_name(taken)}, but the result of {job.job!r} is {type_name(given)}. "
            "Make the types agree. The undo of a map gets one element's result."
        )
    result_type = taken if given is Any and not job.child else Any
    codec_for(result_type)
    signature = replace(job.signature, output=Any, yields=False, is_async=own.is_async)
    inherited = {name: getattr(job, name) for name in ("queue", "priority", "retry", "timeout")}
    options = checked_options(inherited | {"atomic": job.atomic} | undo.options, signature)
    if "limit" not in undo.options:
        # An undo must not queue behind the dead letter that has failed its run.
        options["limits"] = tuple(e for e in job.limits if not e.ordered)
    values = {each.name: getattr(job, each.name) for each in fields(JobSpec)} | options
    values.update(label=f"{job.workflow.__name__}.{undo.name}", signature=signature, method=method)
    values.update(worker=None, tolerate=None, fallback=None)
    return UndoSpec(**values, undoes=job, result_type=result_type)
