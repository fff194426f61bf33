"""The schedules that workers and workflows declare."""

from collections import Counter
from dataclasses import dataclass
from hashlib import blake2b

from django.utils import timezone

from fractor_django.core.policies.cron import Cron
from fractor_django.registry import registry
from fractor_django.store.schedules.editing import Terms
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
        return terms_of(name, self, cron)._replace(declared_key=self.keys[0])

    def fault(self) -> str | None:
        """Why the schedule cannot fire, if that can be told in advance."""
        try:
            self.cron.next_slot(timezone.now().astimezone(timezone.get_default_timezone()))
            if not callable(self.cron.input):
                self.encode(self.cron.input)
        except (TypeError, ValueError) as error:
            return f"A schedule of {self.name} is wrong. {error}"
        return None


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
