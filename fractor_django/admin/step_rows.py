"""An item's steps as a timeline, and the events that no wait has taken, with secrets masked."""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from django.db.models import Q
from django.db.models.functions import Left
from django.http import HttpRequest
from django.utils.translation import gettext as _

from fractor_django.core.steps import EventState, StepKind, StepState
from fractor_django.insights.masking import LONGEST, PREVIEW, Secrets, named, start_of
from fractor_django.models import Event, Failure, Step
from fractor_django.store.backends.connect import database
from fractor_django.store.states.outcomes import Report

from .failures import masked_failure
from .timeline import Timeline

STEPS, EVENTS, CHILDREN = 50, 20, 20
_OPEN = (StepState.WAITING, StepState.PENDING, StepState.RETRYING, StepState.REPLAYED)


class Events(NamedTuple):
    """Some events, each with its masked texts, and whether there are more."""

    rows: list[Any]
    more: bool


class History(NamedTuple):
    """A page of an item's steps, and its untaken events. `secrets` has theirs too."""

    steps: list[Any]
    #: The `step` in the addresses of the pages before and after this one.
    earlier: int | None
    later: int | None
    events: Events
    secrets: Secrets


def history_of(item: Any, secrets: Secrets, request: HttpRequest) -> History:
    """The newest steps. With `?step=`, those up to that position, and that one's value in full."""
    asked = request.GET.get("step", "")
    chosen = int(asked) if asked.isdecimal() and len(asked) < 10 else None
    records = Step.objects.filter(item=item.pk).defer("value_json", "type_json")
    shown = records if chosen is None else records.filter(position__lte=chosen)
    steps: list[Any] = list(
        shown.annotate(text=start_of("value_json")).order_by("-position")[: STEPS + 1]
    )
    earlier = steps.pop().position if len(steps) > STEPS else None
    later = None
    if chosen is not None:
        later = chosen + STEPS if records.filter(position__gt=chosen).exists() else None
    for step in steps:
        step.whole = step.position == chosen
        if _most(step) > PREVIEW and len(step.text or "") > PREVIEW:
            own = records.filter(position=step.position)
            step.text = own.values_list(start_of("value_json", LONGEST), flat=True).first()
    values = [named(s.name, s.text) for s in steps if s.text and len(s.text) <= _most(s)]
    to = Q(item=item.pk) | Q(run=item.run_id) if item.run_id else Q(item=item.pk)
    events, secrets = untaken_events(to, Secrets(*values, others=[secrets]))
    if steps:
        _describe(steps, item, secrets)
    return History(steps[::-1], earlier, later, events, secrets)


def untaken_events(to: Q, secrets: Secrets) -> tuple[Events, Secrets]:
    """Those of the events that are pending or were refused, and `secrets` with theirs."""
    untaken = Event.objects.filter(to, state__in=(EventState.PENDING, EventState.REFUSED))
    light = untaken.defer("value_json").annotate(text=Left("value_json", LONGEST + 1))
    # The query is unordered, so that it can stop early however many events there are.
    rows: list[Any] = sorted(light[: EVENTS + 1], key=lambda event: event.pk)
    values = [named(each.name, each.text) for each in rows if len(each.text) <= LONGEST]
    secrets = Secrets(*values, others=[secrets])
    for event in rows:
        event.shown_name, event.shown_refusal = map(secrets.text, (event.name, event.refusal))
        event.shown = secrets.preview(event.text)
    return Events(rows[:EVENTS], len(rows) > EVENTS), secrets


def _most(step: Any) -> int:
    return LONGEST if step.whole or step.kind == StepKind.CHILD else PREVIEW


def _describe(steps: list[Any], item: Any, secrets: Secrets) -> None:
    now, waiting = datetime.fromtimestamp(database().now(), UTC), item.waiting_step
    for step in steps:
        is_open = step.state in _OPEN
        step.current = bool(waiting and waiting.position == step.position)
        step.overdue = bool(step.due_at and step.due_at <= now)
        step.label, step.tone = _state_of(step, item)
        end = (now if step.current else None) if is_open else step.finished_at
        step.seconds = end and max(0.0, (end - step.started_at).total_seconds())
        step.shown_name, step.children, step.shown = secrets.text(step.name), [], None
        step.large = len(step.text or "") > _most(step)
        if step.kind == StepKind.CHILD:
            run_ids = [] if step.large else json.loads(step.text or "[]")
            step.children, step.more_children = run_ids[:CHILDREN], len(run_ids[CHILDREN:])
        elif not (step.large or is_open or step.text in (None, "null")):
            step.shown = secrets.shown(step.text, 2 if step.whole else None)
        step.failure, step.context = _failure_of(step, secrets)
    stretches = [(at := s.started_at.timestamp(), at + (s.seconds or 0)) for s in steps]
    timeline = Timeline(stretches, squeezed=False)
    for step, stretch in zip(steps, stretches, strict=True):
        step.bar = timeline.bar(stretch)


def _state_of(step: Any, item: Any) -> tuple[str, str]:
    """A word for a record's state, and the state whose colour it has."""
    if step.state in _OPEN and item.finished:
        return _("unfinished"), "cancelled"
    if step.state == StepState.WAITING and not step.current:
        return _("going on"), "running"
    states: dict[str, tuple[str, str]] = {
        StepState.SUCCEEDED: (_("succeeded"), "succeeded"),
        StepState.DELIVERED: (_("received"), "succeeded"),
        StepState.FAILED: (_("failed"), "failed"),
        StepState.TIMED_OUT: (_("timed out"), "failed"),
        StepState.WAITING: (_("waiting"), "warning"),
        StepState.RETRYING: (_("retrying"), "warning"),
        StepState.REPLAYED: (_("replayed"), "warning"),
        StepState.PENDING: (_("pending"), "pending"),
    }
    return states[step.state]


def _failure_of(step: Any, secrets: Secrets) -> tuple[Failure | None, str | None]:
    if not step.error_json:
        return None, None
    report = msgspec.json.decode(step.error_json, type=Report)
    # A child's error may quote that run's secrets, which are not known here.
    of_child = step.kind == StepKind.CHILD
    failure = Failure(
        error_category=report.category,
        error_severity=report.severity,
        error_code=report.code,
        error_class=None if of_child else report.error_class,
        error_message=_("A child run did not succeed.") if of_child else report.message,
        context_json="{}" if of_child else report.context_json,
        traceback=None if of_child else report.traceback,
    )
    return masked_failure(failure, secrets)
