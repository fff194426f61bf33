"""Enqueues workers' items and workflows' runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from typing import Any

from django.db.models.base import ModelState

from fractor_django import PayloadError, Priority, Work, Worker
from fractor_django.core.backend import BatchOptions, EnqueueOptions
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from fractor_django.store.debounced import mark_debounced
from fractor_django.store.items import enqueue as store
from fractor_django.store.items import timers
from fractor_django.store.limits.keys import keys_of, run_keys
from fractor_django.store.runs import start
from fractor_django.store.runs.debounce import debounce_run
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.states.insert import NO_KEYS, Keys, Placement, insert_numbered, insert_one
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.workflow import Workflow, stored_arguments

from .placement import default_placement, max_delay_of, place
from .tracing import traced

RUNS_PER_PAGE = 1000


@traced
def enqueue(worker: type[Worker[Any, Any]], input: Any, options: EnqueueOptions) -> WorkItem:
    name = registry.name_of(worker)
    spec, db = registry.specs[name], database()
    placement = place(options, spec.queue, spec.priority)
    new = placement.item(name, *_encode(spec, input, placement))
    if placement.unique_key:
        with db.transaction():
            item_id, is_new = store.enqueue_unique(db, new, longest := max_delay_of(options))
            if longest is not None:
                mark_debounced(db, "item", item_id)
            item: WorkItem = WorkItem.objects.get(pk=item_id)
        item.created = is_new
        return item
    item_id, state, created_at, due_at, expires_at = insert_one(db, new)
    # The item is built by hand, as reading its row back would cost more than the insert.
    item = WorkItem.__new__(WorkItem)
    created = datetime.fromtimestamp(created_at, UTC)
    item.__dict__ = {
        **_blank_item(),
        "_state": _stored_state(db),
        "id": item_id,
        "name": name,
        "state": state,
        "queue": placement.queue,
        "priority": placement.priority,
        "created_at": created,
        "due_at": created if due_at == created_at else datetime.fromtimestamp(due_at, UTC),
        "expires_at": expires_at and datetime.fromtimestamp(expires_at, UTC),
        "input_json": new.input_json,
        "limits_json": new.limits_json,
        "order_key": new.order_key,
        "fair_key": new.fair_key,
        "captured_json": placement.captured_json,
    }
    return item


@traced
def enqueue_many(
    worker: type[Worker[Any, Any]], inputs: Iterable[Any], options: BatchOptions
) -> int:
    name = registry.name_of(worker)
    spec, db = registry.specs[name], database()
    placement = place(options, spec.queue, spec.priority, batch=True)
    if isinstance(inputs, str | bytes):
        raise TypeError("enqueue_many takes an iterable of inputs. For one input, use enqueue.")

    def rows() -> Iterator[tuple[str, Keys]]:
        number = 0
        try:
            for input in inputs:
                yield _encode(spec, input, placement)
                number += 1
        except PayloadError as error:
            raise PayloadError(f"Input {number}: {error} Nothing was enqueued.") from None

    with db.transaction(guarded=False):
        return store.enqueue_many(db, name, placement, rows())


@traced
def start_run(workflow: Workflow, options: EnqueueOptions) -> WorkflowRun:
    name = registry.name_of(type(workflow))
    definition, db = registry.workflows[name], database()
    placement = place(options, definition.queue, definition.priority)
    key, new, longest = placement.unique_key, _new_run(workflow, placement), max_delay_of(options)
    with db.transaction():
        while True:
            twins = (start.twin_of(db, each, key) for each in registry.all_names(name) if key)
            twin_id = next(filter(None, twins), None)
            if twin_id and timers.expire_if_due(db, twin_id):
                continue
            if twin_id and db.snapshot_level():
                start.raise_if_changed(db, twin_id)
            if not twin_id:
                run_id = next(iter(_start(db, name, placement, [new])), None)
            elif longest is None:
                run_id = twin_id
            else:
                run_id = debounce_run(db, twin_id, definition.graph, placement, new, longest)
            if run_id:
                if longest is not None:
                    mark_debounced(db, "run", run_id)
                run: WorkflowRun = WorkflowRun.objects.get(pk=run_id)
                run.created = run_id != twin_id
                return run


@traced
def start_runs(cls: type[Workflow], workflows: Iterable[Workflow], options: BatchOptions) -> int:
    name = registry.name_of(cls)
    definition, db = registry.workflows[name], database()
    placement = place(options, definition.queue, definition.priority, batch=True)

    def rows() -> Iterator[start.NewRun]:
        for workflow in workflows:
            if type(workflow) is not cls:
                raise TypeError(
                    f"{cls.__name__}.enqueue_many takes its instances, not {workflow!r}."
                )
            yield _new_run(workflow, placement)

    with db.transaction(guarded=False):
        pages = store.in_pages(rows(), RUNS_PER_PAGE)
        return sum(len(_start(db, name, placement, page)) for page in pages)


def enqueue_stored(
    name: str, queue: str | None, priority: Priority | None, rows: list[tuple[str, str | None]]
) -> list[int]:
    """Enqueue work that has no keys, from its stored input and captured values. Return its ids."""
    db, placement = database(), default_placement(queue, priority)
    placements = {text: replace(placement, captured_json=text) for _, text in rows}
    if name not in registry.workflows:
        return insert_numbered(db, [placements[c].item(name, text) for text, c in rows])
    graph, started = registry.workflows[name].graph, []
    with Settlement(db) as settlement:
        for captured, alike in groupby(rows, key=lambda row: row[1]):
            arguments = [start.NewRun(text) for text, _ in alike]
            started += start.start_runs(settlement, name, graph, placements[captured], arguments)
    return [run_id for run_id, _ in started]


def _new_run(workflow: Workflow, placement: Placement) -> start.NewRun:
    keys = run_keys(workflow, placement.fair_key)
    return start.NewRun(stored_arguments(workflow), None, keys.limits_json, keys.fair_key)


def _start(
    db: Database, name: str, placement: Placement, arguments: list[start.NewRun]
) -> list[int]:
    with Settlement(db) as settlement:
        started = start.start_runs(
            settlement, name, registry.workflows[name].graph, placement, arguments
        )
    return [run_id for run_id, _ in started]


def _encode(spec: JobSpec, input: Any, placement: Placement) -> tuple[str, Keys]:
    if isinstance(input, Work):
        raise PayloadError("enqueue takes the input itself, not a Work. Pass priority= beside it.")
    text = spec.input_codec.encode(input, spec.input_label)
    has_keys = spec.limits or spec.fair_by
    return text, keys_of(spec, input, placement.fair_key) if has_keys else NO_KEYS


@cache
def _blank_item() -> dict[str, Any]:
    return {
        field.attname: field.db_default if field.has_db_default() else None
        for field in WorkItem._meta.concrete_fields
    }


def _stored_state(db: Database) -> ModelState:
    state = ModelState()
    state.adding, state.db = False, db.connection.alias
    return state
