"""What an attempt calls, and with which argument, for each way that `workflow/kinds.py` names."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import msgspec

from fractor_django.core.exceptions import DefinitionError, UnknownField
from fractor_django.core.work import Priority, Work
from fractor_django.models import WorkflowRun
from fractor_django.store.limits.keys import spawned
from fractor_django.store.states.outcomes import Outcome, Plan, Spawned, Succeeded
from fractor_django.workflow.arguments import arguments_of
from fractor_django.workflow.job_spec import Calls

from .answers import answer, to_the_end
from .context import JobContext
from .output_buffer import OutputBuffer
from .undoing import undo_function

_PRIORITIES = tuple(Priority)


class Call(msgspec.Struct, frozen=True):
    """A function of the user's, and its one argument."""

    function: Callable[[Any], Any]
    argument: Any


def _worker(ctx: JobContext, worker: Any) -> Call:
    spec = ctx.spec
    if worker is None:
        raise DefinitionError(f"{spec.label} has lost the fallback that it started with.")
    work = object.__new__(spec.work_class)
    Work.__init__(work, ctx.work_input(), _PRIORITIES[ctx.claim.priority], spec.timeout)
    return Call(worker.process, work)


def _method(ctx: JobContext, worker: None) -> Call:
    assert ctx.spec.method
    return Call(partial(ctx.spec.method, ctx.arguments), ctx)


def _hook(ctx: JobContext, worker: None) -> Call:
    return Call(_method(ctx, worker).function, WorkflowRun.objects.get(pk=ctx.run_id or 0))


def _lambdas(ctx: JobContext, worker: None) -> Succeeded:
    """Call the job's `when`, `parallel` and `each`, and store the elements as pages."""
    spec = ctx.spec
    if spec.when and not answer(spec.when(ctx), "when", spec.label):
        decision = Plan(skip=True)
    else:
        parallel = spec.parallel(ctx) if callable(spec.parallel) else True
        decision = Plan(serial=not answer(parallel, "parallel", spec.label))
        if ctx.node.each == "plan":
            with OutputBuffer(ctx.claim, str) as buffer:
                buffer.store(_elements(ctx))
    return Succeeded(msgspec.json.encode(decision).decode())


def _elements(ctx: JobContext) -> Iterable[str]:
    spec = ctx.spec
    if ctx.node.source:
        return ctx.source_elements()
    elements = answer(spec.required_each()(ctx), "each", spec.label)
    if isinstance(elements, Generator):
        elements = to_the_end(elements, spec.label)
    if isinstance(elements, str | bytes) or not isinstance(elements, Iterable):
        raise TypeError(
            f"The each= of {spec.label} gave a {type(elements).__name__}. "
            "It must give a list or another iterable of elements."
        )
    encode, what = spec.input_codec.encode, f"An element of {spec.label}"
    return (encode(element, what) for element in elements)


def _child_run(ctx: JobContext, worker: None) -> Spawned:
    """With no instance to start, the child takes the parent's arguments of the same names."""
    child, spec = ctx.work_input(), ctx.spec
    if not isinstance(child, spec.child):
        if spec.input or ctx.node.each:
            raise TypeError(
                f"{spec.label} runs {spec.child.__name__}, and was given a "
                f"{type(child).__name__}. Use input=lambda ctx: {spec.child.__name__}(...)."
            )
        shared = vars(ctx.arguments).items()
        child = spec.child(**{k: v for k, v in shared if k in arguments_of(spec.child)})
    return spawned(child)


def _unknown(ctx: JobContext, worker: None) -> Call:
    raise UnknownField(f"This version of fractor_django lacks the kind of item {ctx.claim.kind!r}.")


#: Each takes the context and the slot's instance of `spec.worker`. It returns the call to make, or
#: the outcome of an item that has none.
PREPARE: dict[Calls | None, Callable[[JobContext, Any], Call | Outcome]] = {
    Calls.WORKER: _worker,
    Calls.METHOD: _method,
    Calls.HOOK: _hook,
    Calls.UNDO: lambda ctx, worker: Call(undo_function(ctx), ctx),
    Calls.LAMBDAS: _lambdas,
    Calls.CHILD_RUN: _child_run,
    Calls.UNKNOWN: _unknown,
}
