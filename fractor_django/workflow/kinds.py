"""The kinds of work item: for each, what an attempt calls and which options bind it.

To add a kind, name it in `Kind` and describe it here. If it calls something in a new way, add that
way to `Calls`, and to the table in `engine/executor/calls.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from fractor_django.core.policies.batch import Batch

from .job_spec import Calls, JobSpec, job_upgrade, worker_spec
from .states import Kind


@cache
def for_kind(spec: JobSpec, kind: str) -> JobSpec:
    """A declared spec as it applies to its work items of one kind."""
    return _KINDS.get(kind, _unknown)(spec)


def _work(spec: JobSpec) -> JobSpec:
    """The job itself, under all its options: a worker, a method, or the start of a child run."""
    calls = Calls.CHILD_RUN if spec.child else Calls.WORKER if spec.worker else Calls.METHOD
    return replace(spec, calls=calls)


def _batch(spec: JobSpec) -> JobSpec:
    """The job itself, for several elements. They are parted if the code has lost its `batch`."""
    return replace(_work(spec), batch=spec.batch or Batch(1))


def _plan(spec: JobSpec) -> JobSpec:
    """The job's `when`, `parallel` and `each`. Of the job's options, only `retry` binds them."""
    return replace(
        spec,
        calls=Calls.LAMBDAS,
        has_input=False,
        worker=None,
        # `timeout` is for one element, and a plan may list millions.
        timeout=None,
        limits=(),
        fair_by=None,
        atomic=False,
        batch=None,
        tolerate=None,
        fallback=None,
    )


def _fallback(spec: JobSpec) -> JobSpec:
    """The worker that stands in for a failed item, mostly under that worker's own options."""
    fallback = spec.fallback
    spec = replace(spec, calls=Calls.WORKER, worker=None, fallback=None, batch=None)
    if fallback is None:
        return spec
    own = worker_spec(fallback)
    # Where the job does not say what its input is, the fallback's annotation does.
    takes_own_type = spec.stored_type is Any and not spec.input
    signature = spec.signature
    if signature.input is Any:
        signature = replace(signature, input=own.signature.input)
    return replace(
        spec,
        worker=fallback,
        signature=signature,
        stored_type=own.signature.input if takes_own_type else spec.stored_type,
        # Where these two are `None`, the item keeps the job's.
        queue=own.queue,
        priority=own.priority,
        retry=own.retry,
        timeout=spec.timeout if own.timeout is None else own.timeout,
        # The fallback stands in for what the job's limits guard, so only its own bind it.
        limits=own.limits,
        fair_by=None,
        atomic=spec.atomic or own.atomic,
        upgrade=job_upgrade(fallback)
        if takes_own_type and not spec.upgrade.function
        else spec.upgrade,
    )


def _hook(spec: JobSpec) -> JobSpec:
    """A run's `on_success`, `on_failure` or `on_cancel`. A hook has no options."""
    return replace(spec, calls=Calls.HOOK, stores_result=False, has_input=False)


def _undo(spec: JobSpec) -> JobSpec:
    """A job's undo. It has a stored name of its own, whose spec `undo.py` has made."""
    return replace(spec, calls=Calls.UNDO, stores_result=False, has_input=False)


def _unknown(spec: JobSpec) -> JobSpec:
    """A kind of a later version, which must not be mistaken for the job itself."""
    return replace(_plan(spec), calls=Calls.UNKNOWN)


_KINDS: dict[str, Callable[[JobSpec], JobSpec]] = {
    Kind.WORK: _work,
    Kind.BATCH: _batch,
    Kind.PLAN: _plan,
    Kind.FALLBACK: _fallback,
    Kind.HOOK: _hook,
    Kind.UNDO: _undo,
    Kind.UNDO_CHILD: _unknown,
}
