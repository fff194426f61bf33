"""Reads the typed values of work items and runs."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from fractor_django import ContextError, WorkResult
from fractor_django.core.context import active_context
from fractor_django.core.serialization.codec import leniently
from fractor_django.engine.executor.context import JobContext
from fractor_django.middleware.tenancy import Reader, tenancy
from fractor_django.models import Step, WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.reads.shared import Reads
from fractor_django.store.reads.views import RunView, StoredRun
from fractor_django.store.states.outcomes import Claim, Report
from fractor_django.store.states.packing import load_packed
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import ItemState, Kind


def run_view(run: WorkflowRun) -> RunView:
    # A hook acts on what it reads of its own run, so there a lost field is an error.
    own = getattr(active_context.get(None), "run_id", None) == run.pk
    stored = StoredRun(run.pk, run.name, run.graph_json, run.arguments_json, run.captured_json)
    return RunView(stored, lenient=not own)


def in_own_schema(item: WorkItem) -> Reader:
    """The reader that loads an item's models from its own schema, whatever the caller's is."""
    if not tenancy().layers:
        return tenancy().reader(None)
    return tenancy().reader(captured_for(item))


def captured_for(item: WorkItem) -> str | None:
    """What middleware captured for an item, or for its run."""
    runs = WorkflowRun.objects.filter(pk=item.run_id or 0).values_list("captured_json", flat=True)
    text: str | None = runs.first() if item.run_id else item.captured_json
    return text


def item_input(item: WorkItem) -> Any:
    return in_own_schema(item)(_input, item)


def _input(item: WorkItem) -> Any:
    spec = registry.specs.get(item.name)
    # A dead letter's input is read to be corrected. Read leniently, it would lose unknown fields.
    lenient = item.state != ItemState.DEAD
    if (text := item.input_json) is not None:
        decode = _per_element(item, spec.decode_input if spec else json.loads)
        return leniently(decode, text) if lenient else decode(text)
    if spec is None or item.run_id is None or not for_kind(spec, item.kind).has_input:
        return None
    # A job outside a map stores no input: it is worked out from its run.
    facts = {name: vars(item)[name] for name in Claim._fields if name != "fencing_token"}
    facts["fencing_token"] = item.claim
    view = RunView(StoredRun.load(item.run_id), spec.job, lenient=lenient)
    return JobContext(Claim(**facts), spec, view, Reads()).work_input()


def item_result(item: WorkItem) -> WorkResult[Any]:
    if item.state == ItemState.DEAD:
        result: WorkResult[Any] = item.last_failure.as_result()
        return result
    if item.state == ItemState.CANCELLED:
        code = item.error_code or "cancelled"
        return WorkResult(error=f"{item} was {code}.", error_code=code, error_severity="info")
    if item.state != ItemState.SUCCEEDED:
        raise ContextError(f"{item} is still {item.state}. Call wait() first.")
    spec, text = registry.specs.get(item.name), item.result_json or "null"
    # What a job yields is in its run's output, and not on the item.
    typed = (
        spec
        and item.kind not in (Kind.PLAN, Kind.UNDO_CHILD)
        and not (spec.job and spec.signature.yields)
    )
    decode = _per_element(item, spec.decode_output if spec and typed else json.loads)
    result = WorkResult(in_own_schema(item)(leniently, decode, text))
    result.attempt, result.duration = item.failed_attempts + item.crashes + 1, item.duration or 0
    return result


def step_error(step: Step) -> WorkResult[Any] | None:
    if step.error_json is None:
        return None
    return msgspec.json.decode(step.error_json, type=Report).as_result()


def _per_element(item: WorkItem, decode: Callable[[str], Any]) -> Callable[[str], Any]:
    """An item that holds a batch gives a list."""
    if item.kind != Kind.BATCH:
        return decode
    return lambda text: list(map(decode, load_packed(text).texts))
