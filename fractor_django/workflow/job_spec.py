"""The job spec: the code and options behind one stored name, with every default filled in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.misspelt_options import declared_upgrade, refuse_workflow_options
from fractor_django.core.options import checked_name, optional_seconds
from fractor_django.core.policies.batch import Batch, as_batch
from fractor_django.core.policies.limit import FairBy, Limit, as_limits, checked_fair_by
from fractor_django.core.policies.retry import Retry
from fractor_django.core.serialization.codec import Codec, codec_for, on_trial
from fractor_django.core.serialization.upgrade import Upgrade
from fractor_django.core.signature import Signature, worker_signature
from fractor_django.core.work import Priority, Work
from fractor_django.core.worker import Worker, takes_batches

from .graph import Node
from .tolerate import Tolerate

SHARED_OPTIONS = ("queue", "priority", "retry", "timeout", "limit", "atomic", "batch", "fair_by")
_NO_UPGRADE = Upgrade(None, "a copy of it")


class Calls(Enum):
    """What an attempt calls."""

    WORKER = auto()  # `spec.worker`, with a `Work`
    METHOD = auto()  # `spec.method`, with the context
    HOOK = auto()  # `spec.method`, with the run
    UNDO = auto()  # `spec.method`, with the context and the result to undo
    LAMBDAS = auto()  # `spec.when`, `spec.parallel` and `spec.each`
    CHILD_RUN = auto()  # nothing: it starts a run of `spec.child`
    UNKNOWN = auto()  # nothing: a later version has stored the item


@dataclass(frozen=True, eq=False)
class JobSpec:
    """The code and options of a worker on its own, a job of a workflow, or a workflow's hook.

    `label` is its name in messages. `stored_type` is the type of the input on its work items.
    """

    label: str
    signature: Signature
    stored_type: Any = Any
    queue: str | None = None
    priority: Priority | None = None
    retry: Retry | None = None
    timeout: float | None = None
    limits: tuple[Limit, ...] = ()
    fair_by: FairBy | None = None
    atomic: bool = False
    batch: Batch | None = None
    #: The upgrades of the input on its work items, and of its stored output.
    upgrade: Upgrade = _NO_UPGRADE
    output_upgrade: Upgrade = _NO_UPGRADE
    # What is declared: one of these three.
    worker: type[Worker[Any, Any]] | None = None
    method: Callable[..., Any] | None = None
    child: Any = None
    # `kinds.for_kind` sets these three.
    calls: Calls | None = None
    stores_result: bool = True
    #: False for a kind of item that only reads its run.
    has_input: bool = True
    # The rest is set only in a workflow.
    workflow: Any = None
    #: The job's name in the runs that these work items belong to.
    job: str | None = None
    #: Every name of that job: today's, and then those of its `was`.
    job_names: tuple[str, ...] = ()
    input: Callable[[Any], Any] | None = None
    each: Callable[[Any], Any] | None = None
    when: Callable[[Any], Any] | None = None
    parallel: bool | Callable[[Any], Any] = True
    tolerate: Tolerate | None = None
    fallback: type[Worker[Any, Any]] | None = None
    #: Whether its workflow has `around_job` or `on_error`.
    wrapped: bool = False
    is_map: bool = False
    #: Whether it maps over child runs, so that the inputs of its work items are their ids.
    follows_children: bool = False

    def check_shape(self, node: Node) -> None:
        """Raise if the code has changed so that a run's saved graph would misread its output."""
        if node.yields != self.signature.yields or (node.child is None) != (not self.child):
            raise DefinitionError(
                f"{self.label} has changed between returning, yielding and running a child "
                "since this run started. Restore its code and replay it, or start a new run."
            )
        if self.is_map and not node.each:
            raise DefinitionError(
                f"{self.label} has gained each= since this run started. "
                "Restore its code and replay it, or start a new run."
            )
        parameters = self.signature.parameters
        if node.unpacks and parameters and parameters.takes_a_dict and not self.input:
            raise DefinitionError(
                f"{self.label} took several arguments when this run started, and its one "
                f"parameter {parameters.only!r} would get the mapping of them all. Give the job an "
                "input= that says what to pass, and replay it."
            )

    def required_each(self) -> Callable[[Any], Any]:
        if self.each is None:
            raise DefinitionError(f"{self.label} has lost the each= that this run started with.")
        return self.each

    @cached_property
    def work_class(self) -> type[Work[Any]]:
        return worker_signature(self.worker).work_class if self.worker else Work

    @cached_property
    def takes_batches(self) -> bool:
        return bool(self.worker and takes_batches(self.worker))

    @cached_property
    def input_codec(self) -> Codec:
        return codec_for(self.stored_type)

    @cached_property
    def output_codec(self) -> Codec:
        output = self.signature.output
        # Outside a workflow nothing streams, so what a worker yields is stored as one list.
        return codec_for(list[output] if self.signature.yields and not self.job else output)  # type: ignore[valid-type]

    def as_stored(self, input: Any) -> Any:
        """`input` as a work item holds it: for a function on its own, as a record."""
        parameters = self.signature.parameters
        return parameters.record_of(input) if parameters and not self.job else input

    def decode_input(self, text: str) -> Any:
        return self.upgrade.decode(self.input_codec.decode, text, self.input_label)

    def decode_inputs(self, texts: list[str]) -> list[Any] | None:
        """All at once, which is quicker. `None` if any needs `decode_input`, or fails there."""
        return self.input_codec.decode_all(texts)

    def decode_output(self, text: str) -> Any:
        return self.output_upgrade.decode(self.output_codec.decode, text, self.result_label)

    def upgraded_output(self, text: str) -> str:
        """The stored output as today's JSON, for a reader that does not decode it whole."""

        def fitting(text: str, what: str) -> str:
            on_trial(self.output_codec.decode, text, what)
            return text

        upgrade = self.output_upgrade
        return upgrade.decode(fitting, text, self.result_label) if upgrade.function else text

    @cached_property
    def input_label(self) -> str:
        return f"The input of {self.label}"

    @cached_property
    def result_label(self) -> str:
        return f"The result of {self.label}"


def worker_spec(worker: type[Worker[Any, Any]]) -> JobSpec:
    signature = worker_signature(worker)
    options = worker_options(worker)
    try:
        spec = JobSpec(
            worker.__name__,
            signature,
            signature.parameters.record if signature.parameters else signature.input,
            upgrade=worker_upgrade(worker),
            worker=worker,
            **checked_options(options, signature),
        )
        _ = spec.input_codec, spec.output_codec
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{worker.__name__}: {error}") from error
    return spec


def worker_options(worker: type[Worker[Any, Any]]) -> dict[str, Any]:
    """What a worker declares. The defaults of its `Work` subclass win, as they do in memory."""
    refuse_workflow_options(worker)
    options = {name: getattr(worker, name) for name in SHARED_OPTIONS}
    if takes_batches(worker) and worker.batch is None:
        # A job may give the size. Until then, `process_batch` gets one work at a time.
        options["batch"] = 1
    work_class = worker_signature(worker).work_class
    for name in ("priority", "timeout"):
        default = getattr(work_class, name)
        # A property is computed for each work, and no work exists before the claim.
        if default != getattr(Work, name) and not isinstance(default, property):
            options[name] = default
    return options


def former_names(was: object) -> tuple[str, ...]:
    """Check a `was` option, and return its names."""
    names = was if isinstance(was, list | tuple) else () if was is None else (was,)
    return tuple(dict.fromkeys(checked_name(name, "A name in was") for name in names))


def worker_upgrade(worker: type[Worker[Any, Any]]) -> Upgrade:
    place = f"the classmethod {worker.__name__}.upgrade(cls, stored)"
    if worker_signature(worker).parameters:
        place = f"the upgrade= of the function {worker.__name__}"
    return Upgrade(declared_upgrade(worker), place)


def job_upgrade(worker: type[Worker[Any, Any]]) -> Upgrade:
    """A worker's upgrade, for the input as a job stores it.

    A function's upgrade always gets the arguments by name, but a job stores a lone one bare.
    """
    upgrade, parameters = worker_upgrade(worker), worker_signature(worker).parameters
    if (convert := upgrade.function) and parameters and (name := parameters.only):
        return replace(upgrade, function=lambda stored: convert({name: stored})[name])
    return upgrade


def checked_options(options: Mapping[str, Any], signature: Signature) -> dict[str, Any]:
    """The `JobSpec` fields for the options that workers and jobs share."""
    queue, priority, retry, timeout, limit, atomic, batch, fair_by = map(
        options.get, SHARED_OPTIONS
    )
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"retry must be a Retry(...), not {retry!r}.")
    if batch and "each" in options and any(each.ordered for each in as_limits(limit)):
        raise TypeError("a map in batches cannot keep an ordered limit. Use parallel=False.")
    if atomic and signature.is_async:
        raise TypeError(
            "atomic cannot be used with `async def`, as Django's transactions are synchronous. "
            "Make it a plain `def`."
        )
    return {
        "queue": None if queue is None else checked_name(queue, "queue"),
        "priority": None if priority is None else Priority(priority),
        "retry": retry,
        "timeout": optional_seconds(timeout, "timeout"),
        "limits": tuple(
            replace(each, key=_of_record(each.key, signature)) for each in as_limits(limit)
        ),
        "fair_by": _of_record(checked_fair_by(fair_by), signature),
        "atomic": bool(atomic),
        "batch": as_batch(batch),
    }


def _of_record(key: Any, signature: Signature) -> Any:
    """A function's key is worked out from the record of its arguments, also in a job."""
    if (parameters := signature.parameters) and callable(key):
        return lambda input: key(parameters.taken(input))
    return key
