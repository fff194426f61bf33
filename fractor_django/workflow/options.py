"""Refuses the options of a job that are wrong, or that could have no effect on it."""

from collections.abc import Mapping
from typing import Any

from fractor_django.core.options import check_optional_count
from fractor_django.core.policies.limit import as_limits
from fractor_django.core.serialization.mismatch import type_name
from fractor_django.core.signature import element_type
from fractor_django.core.worker import Worker

from .job import Job
from .job_spec import JobSpec, worker_spec
from .tolerate import Tolerate
from .typefit import fits

_NOT_ON_A_CHILD = ("atomic", "batch", "fallback", "limit", "retry", "timeout", "upgrade_output")


def check_options(options: Mapping[str, Any], role: str) -> None:
    """`role` is `method`, `worker` or `child`. An option that restates its default is fine."""
    _check_values(options)
    is_map = "each" in options
    asked = {name: options.get(name) for name in ("batch", "concurrency", "tolerate")}
    asked["parallel"] = options.get("parallel", True) is not True
    for name in asked:
        if asked[name] and not is_map:
            raise TypeError(f"{name}= applies to the elements of a map. Add each=, or remove it.")
    if role == "child":
        if options.get("fair_by"):
            raise TypeError("fair_by= does not apply to a child run. Put it in that class's Meta.")
        for name in _NOT_ON_A_CHILD:
            if options.get(name):
                raise TypeError(f"{name}= does not apply to a child run. Put it on its jobs.")
        if "upgrade" in options and not is_map:
            raise TypeError("upgrade= does not apply to a child run. Give its class an upgrade.")
    # A method has an input only for the sake of its fallback, or of a key.
    keyed = options.get("fair_by") or any(
        callable(limit.key) for limit in as_limits(options.get("limit"))
    )
    if role == "method" and not (keyed or "fallback" in options):
        if "input" in options:
            raise TypeError("input= is for a worker or a child run. A method reads ctx itself.")
        if "upgrade" in options and not is_map:
            raise TypeError(
                "upgrade= converts a stored input, and this method has none. "
                "Give upgrade_output= to the job whose output it reads."
            )


def check_fallback(job: JobSpec, fallback: type[Worker[Any, Any]], given: Any) -> None:
    """`given` is the type of the job's input."""
    name, own = fallback.__name__, worker_spec(fallback).signature
    if fallback.process is Worker.process:
        raise TypeError(f"its fallback {name} must define process(self, work).")
    if job.atomic and own.is_async:
        raise TypeError(
            f"it is atomic, so its fallback {name} cannot be `async def`, as Django's transactions "
            "are synchronous. Make it a plain `def`."
        )
    if not fits(given, own.input):
        raise TypeError(
            f"its fallback {name} takes {type_name(own.input)}, but gets the job's input, which "
            f"is {type_name(given)}. Make the types agree."
        )
    output = own.output
    if own.yields != job.signature.yields:
        output = list[output] if own.yields else element_type(output)  # type: ignore[valid-type]
    if not fits(output, job.signature.output):
        raise TypeError(
            f"its fallback {name} gives {type_name(output)}, which must stand in for "
            f"{type_name(job.signature.output)}. Make the types agree."
        )


def _check_values(options: Mapping[str, Any]) -> None:
    for name in ("input", "when"):
        if name in options and not callable(options[name]):
            raise TypeError(f"{name}= takes a function of the context, such as lambda ctx: ...")
    for name in ("upgrade", "upgrade_output"):
        if name in options and not callable(options[name]):
            raise TypeError(f"{name}= takes a function of the stored JSON value.")
    each, parallel = options.get("each"), options.get("parallel", True)
    if not (each is None or callable(each) or isinstance(each, Job | str)):
        raise TypeError("each= takes a job, or a function of the context such as lambda ctx: ...")
    if not (isinstance(parallel, bool) or callable(parallel)):
        raise TypeError(
            "parallel= takes True, False or lambda ctx: ... A number goes in concurrency=."
        )
    for name in ("atomic", "refresh", "run_if_skipped"):
        if callable(options.get(name)):
            raise TypeError(f"{name}= takes True or False, and no function.")
    check_optional_count(options.get("concurrency"), "concurrency")
    if not isinstance(options.get("tolerate", False), bool | Tolerate):
        raise TypeError("tolerate= takes True or a Tolerate(...).")
    fallback = options.get("fallback", Worker)
    if not (isinstance(fallback, type) and issubclass(fallback, Worker)):
        raise TypeError(f"fallback= takes a Worker class or a @worker function, not {fallback!r}.")
