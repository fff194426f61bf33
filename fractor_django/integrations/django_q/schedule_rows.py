"""Reads a row of django-q2's `Schedule`: its slots, and the work that it starts."""

import ast
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from croniter import croniter
from django.conf import settings
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import Schedule
from django_q.tasks import async_task

from fractor_django.core.policies.cron import later_by
from fractor_django.engine.schedules.target import target_named
from fractor_django.registry import registry
from fractor_django.workflow.arguments import with_defaults
from fractor_django.workflow.workflow import restore


def as_column(moment: datetime) -> datetime:
    """Convert a time to the form that the `next_run` column stores."""
    if settings.USE_TZ:
        return moment.astimezone(UTC)
    return timezone.make_naive(moment, timezone.get_default_timezone())


def slots_of(row: Schedule, now: datetime) -> tuple[datetime, datetime | None]:
    """The latest slot that is due, and the first that is not. Earlier missed slots are dropped."""
    due = _aware(row.next_run)
    if row.schedule_type == Schedule.ONCE:
        return due, None
    if row.schedule_type == Schedule.CRON:
        last, following = _slots_around(row.cron or "", now)
        # Without time zones, a time in the hour that the clocks repeat may read as due already.
        while as_column(following) <= as_column(now):
            _, following = _slots_around(row.cron or "", following)
        return max(due, last, key=datetime.timestamp), following
    while (following := _aware(row.calculate_next_run(as_column(due)))) <= now:
        due = following
    return due, following


def start_registered(row: Schedule, slot: datetime) -> object:
    """Enqueue the worker or workflow that a hand-made row names, decoding its arguments as JSON."""
    name = target_named(row.func).name
    args, kwargs = _arguments(row, slot)
    if definition := registry.workflows.get(name):
        if args:
            raise TypeError("A workflow takes keyword arguments only.")
        with_defaults(definition.cls, kwargs)
        arguments = vars(restore(definition.cls, msgspec.json.encode(kwargs).decode()))
        return definition.cls(**arguments).enqueue()
    spec = registry.specs[name]
    if parameters := spec.signature.parameters:
        input: Any = parameters.named(args, kwargs)
    elif len(args) + bool(kwargs) > 1:
        raise TypeError("A worker takes one input: give one argument, or keyword arguments.")
    else:
        input = args[0] if args else kwargs or None
    return registry.workers[name].enqueue(spec.decode_input(msgspec.json.encode(input).decode()))


def start_task(row: Schedule, slot: datetime) -> object:
    """Enqueue one of django-q2's own rows, with the options that its scheduler gives."""
    args, kwargs = _arguments(row, slot)
    options = {"group": row.name or row.pk, **kwargs.pop("q_options", {})}
    options["cluster"] = row.cluster or options.get("cluster") or options.get("broker_name")
    if row.hook:
        options["hook"] = row.hook
    # With `sync`, the task would run here, in the supervisor.
    return async_task(row.func, *args, **kwargs, q_options={**options, "sync": False})


def _slots_around(expression: str, now: datetime) -> tuple[datetime, datetime]:
    """The slots on either side of `now`, by croniter, with which django-q2 validated the row."""
    now = now.astimezone(UTC).astimezone(ZoneInfo(Conf.TIME_ZONE or settings.TIME_ZONE))
    by_real_clock = any(part.startswith(("*", "@hourly")) for part in expression.split()[:2])

    def first(slots: Iterable[datetime]) -> datetime:
        # croniter yields a repeated hour's time twice. Offsets tell; its `fold` is unreliable.
        return next(
            slot
            for slot in slots
            if by_real_clock or slot.utcoffset() == slot.replace(fold=0).utcoffset()
        )

    just_after = later_by(now, timedelta(milliseconds=1))
    try:
        return (
            first(croniter(expression, just_after).all_prev(datetime)),
            first(croniter(expression, now).all_next(datetime)),
        )
    except ValueError as error:
        raise ValueError(f"{expression!r} is no cron expression: {error}.") from None


def _arguments(row: Schedule, slot: datetime) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Parse the row's arguments, which are Python literals: `1, 'a'`, and `x=1` or `{'x': 1}`."""
    try:
        args = ast.literal_eval((row.args or "").strip() or "()")
        text = (row.kwargs or "").strip()
        if text.startswith("{"):
            kwargs = dict(ast.literal_eval(text))
        else:
            call = ast.parse(f"f({text})", mode="eval").body
            if not isinstance(call, ast.Call) or call.args:
                raise ValueError("a keyword argument lacks its name")
            kwargs = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"Its arguments must be Python literals: {error}.") from None
    if row.intended_date_kwarg:
        kwargs[row.intended_date_kwarg] = as_column(slot).isoformat()
    return args if type(args) is tuple else (args,), kwargs


def _aware(moment: datetime) -> datetime:
    if timezone.is_aware(moment):
        return moment
    return timezone.make_aware(moment, timezone.get_default_timezone())
