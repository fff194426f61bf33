"""Checks the options of `enqueue`, and turns them into a `Placement`."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cache
from math import inf
from time import time
from typing import Any
from uuid import UUID

from django.utils import timezone

from fractor_django import Priority
from fractor_django.core.backend import BatchOptions, EnqueueOptions
from fractor_django.core.options import check_within_reach, checked_name, wait_seconds
from fractor_django.core.policies.limit import checked_key
from fractor_django.middleware.chain import capture
from fractor_django.middleware.tenancy import tenancy
from fractor_django.pool.process import exit_if_importing_script
from fractor_django.store.states.insert import Placement

DEFAULT_QUEUE = "default"


def place(
    options: Mapping[str, Any], queue: str | None, priority: Priority | None, batch: bool = False
) -> Placement:
    """`queue` and `priority` are the class's own, which the options override."""
    # A script with no main guard would otherwise enqueue again in each child process.
    exit_if_importing_script()
    given = options and {
        name: value
        for name, value in options.items()
        if value is not None or name not in EnqueueOptions.__annotations__
    }
    placement = (
        _checked(given, queue, priority, batch) if given else default_placement(queue, priority)
    )
    return replace(placement, captured_json=text) if (text := capture()) else placement


@cache
def default_placement(queue: str | None, priority: Priority | None) -> Placement:
    return _checked({}, queue, priority, False)


def _checked(
    given: Mapping[str, Any], queue: str | None, priority: Priority | None, batch: bool
) -> Placement:
    known = (BatchOptions if batch else EnqueueOptions).__annotations__
    for name in given:
        if name not in known:
            raise TypeError(f"There is no option {name!r} here. There are: {', '.join(known)}.")
    if "delay" in given and "run_at" in given:
        raise TypeError("Give delay= or run_at=, not both.")
    expires = given.get("expires")
    at_a_time = isinstance(expires, datetime)
    return Placement(
        queue=checked_name(given["queue"], "queue") if "queue" in given else queue or DEFAULT_QUEUE,
        priority=int(
            Priority(given.get("priority", Priority.NORMAL if priority is None else priority))
        ),
        delay=_delay(given),
        run_at=_instant(given["run_at"], "run_at") if "run_at" in given else None,
        expires_in=None if expires is None or at_a_time else wait_seconds(expires, "expires"),
        expires_at=_instant(expires, "expires") if at_a_time else None,
        unique_key=tenancy().unique_key(checked_name(given["unique_key"], "unique_key"))
        if "unique_key" in given
        else None,
        fair_key=_fair_key(given["fair_key"]) if "fair_key" in given else None,
    )


def _fair_key(key: object) -> str:
    return checked_key(str(key) if isinstance(key, int | UUID) else key, "fair_key")


def max_delay_of(options: Mapping[str, Any]) -> float | None:
    """How long after its first call debounced work is due at the latest. `None` for other work."""
    if options.get("debounce") is None:
        return None
    longest = options.get("max_delay")
    return inf if longest is None else wait_seconds(longest, "max_delay")


def _delay(given: Mapping[str, Any]) -> float:
    if (longest := max_delay_of(given)) is None:
        if "max_delay" in given:
            raise TypeError("max_delay= bounds a debounce. Give debounce= too, or use delay=.")
        return wait_seconds(given["delay"], "delay") if "delay" in given else 0.0
    if "unique_key" not in given:
        raise TypeError("debounce= needs a unique_key=, which says what a call replaces.")
    if "delay" in given or "run_at" in given:
        raise TypeError("debounce= sets when the work starts. Drop delay= and run_at=.")
    delay, expires = min(wait_seconds(given["debounce"], "debounce"), longest), given.get("expires")
    is_span = not isinstance(expires, datetime | None)
    if delay and is_span and wait_seconds(given["expires"], "expires") <= delay:
        raise ValueError(
            f"expires= counts from the call, so this work would expire in its debounce of "
            f"{delay:g} s, and never run. Make expires= longer than that."
        )
    return delay


def _instant(value: object, name: str) -> float:
    if not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, not {value!r}.")
    instant = (value if timezone.is_aware(value) else timezone.make_aware(value)).timestamp()
    check_within_reach(instant - time(), name, value)
    return instant
