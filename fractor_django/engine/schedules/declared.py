"""The schedules that workers and workflows declare."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import blake2b
from inspect import iscode, isfunction
from typing import Any

from django.utils import timezone

from fractor_django.core.policies.cron import Cron
from fractor_django.registry import registry
from fractor_django.store.schedules.editing import Terms
from fractor_django.store.schedules.firing import ScheduleRow
from fractor_django.store.schedules.legacy import PREFIX

from .target import Target, all_targets


@dataclass(frozen=True)
class Declaration(Target):
    """One `Cron` of a worker or a workflow. `number` tells apart those with the same times."""

    cron: Cron
    number: int

    @property
    def keys(self) -> list[str]:
        """What finds its row: today's key, and then one for each former name of its class.

        A key omits the input, so a row keeps its state when that changes. 0.1.0 makes the same.
        """
        keys = []
        for name in registry.all_names(self.name):
            identity = f"{name} {self.cron.expression} {self.cron.tz} {self.number}"
            digest = blake2b(identity.encode(), digest_size=6).hexdigest()
            label = f"{name[:40]} {self.cron.tz or ''}"[:76].strip()
            keys.append(f"{PREFIX}{label} {digest}")
        return keys

    @property
    def terms(self) -> Terms:
        cron = self.cron
        words = [self.name, cron.expression, cron.tz, self.number > 1 and f"#{self.number}"]
        name = " ".join(word for word in words if word)
        terms = terms_of(name, self, cron)
        return terms._replace(declared_key=self.keys[0], input_digest=self.input_digest)

    @cached_property
    def input_digest(self) -> str:
        """What finds its row when a deploy has changed its `number`."""
        input = self.cron.input
        text = repr(_traits(input)) if callable(input) else self.encode(input)
        return blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()

    def fault(self) -> str | None:
        """Why the schedule cannot fire, if that can be told in advance."""
        try:
            self.cron.next_slot(timezone.now().astimezone(timezone.get_default_timezone()))
            if not callable(self.cron.input):
                self.encode(self.cron.input)
        except (TypeError, ValueError) as error:
            return f"A schedule of {self.name} is wrong. {error}"
        return None


def _traits(value: Any) -> object:
    """What is the same of an input function in each process, and wherever it is in its file."""
    if isinstance(value, partial):
        return _traits((value.func, value.args, tuple(value.keywords.items())))
    if isfunction(value):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        plain = tuple(each for each in cells if not callable(each))
        return value.__qualname__, _traits((value.__code__, value.__defaults__, plain))
    if iscode(value):
        return value.co_names, _traits(value.co_consts)
    if isinstance(value, tuple):
        return list(map(_traits, value))
    if isinstance(value, str | int | float):
        return value
    return getattr(value, "__qualname__", type(value).__name__)


def identity(terms: Terms) -> tuple[str, str, str | None, str | None]:
    """What a declared schedule starts, when, and with what."""
    return registry.current_name(terms.target), terms.expression, terms.tz, terms.input_digest


def declaration_of(row: ScheduleRow, declared: dict[str, Declaration]) -> Declaration | None:
    """The row's key may be that of another host's code, which numbers its schedules otherwise."""
    by_key = declared.get(row.declared_key or "")
    if by_key is None or by_key.input_digest == row.input_digest:
        return by_key
    times = by_key.name, row.expression, row.tz
    alike = (e for e in declared.values() if (e.name, e.cron.expression, e.cron.tz) == times)
    return next((each for each in alike if each.input_digest == row.input_digest), by_key)


def terms_of(name: str, target: Target, cron: Cron) -> Terms:
    return Terms(name, target.name, cron.expression, cron.tz, cron.overlap, cron.catch_up)


def declarations() -> tuple[list[Declaration], list[tuple[type, str]]]:
    """Every declared schedule, and the classes whose `schedules` is no list of `Cron`."""
    found, faults = [], []
    for target in all_targets():
        name, cls = target.name, target.cls
        crons = (registry.workflows[name] if target.is_workflow else cls).schedules
        if not (isinstance(crons, list | tuple) and all(isinstance(c, Cron) for c in crons)):
            faults.append((cls, f"The schedules of {name} must be a list of Cron, not {crons!r}."))
            continue
        seen: Counter[str] = Counter()
        for cron in crons:
            seen[times := f"{cron.expression} {cron.tz}"] += 1
            found.append(Declaration(name, cls, cron, seen[times]))
    return found, faults


def declarations_by_key() -> dict[str, Declaration]:
    return {key: each for each in declarations()[0] for key in each.keys}
