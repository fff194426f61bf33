"""The workers and workflows that may run, by their stored names."""

import sys
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from .core.exceptions import DefinitionError
from .core.names import checked_name
from .core.worker import Worker
from .workflow.definition import Definition, define, jobs_of
from .workflow.routine import Routine, worker_routine
from .workflow.workflow import Workflow

MODULES = ("workers", "workflows")


@dataclass
class Registry:
    """A job's or a hook's stored name is its workflow's, a dot, and its own."""

    workers: dict[str, type[Worker[Any, Any]]] = field(default_factory=dict)
    workflows: dict[str, Definition] = field(default_factory=dict)
    routines: dict[str, Routine] = field(default_factory=dict)
    #: Why a class cannot run. `manage.py check` reports these, and so does enqueueing it.
    faults: dict[type, DefinitionError] = field(default_factory=dict)
    _names: dict[type, str] = field(default_factory=dict)

    def discover(self) -> None:
        """Register what each app's `workers` and `workflows` modules, or packages, hold."""
        autodiscover_modules(*MODULES)
        for app in apps.get_app_configs():
            prefixes = tuple(f"{app.name}.{module}." for module in MODULES)
            for name, module in list(sys.modules.items()):
                if f"{name}.".startswith(prefixes):
                    for value in list(vars(module).values()):
                        if _is_concrete(value):
                            self.register(value, app.label)

    def register(self, cls: Any, label: str) -> None:
        """`label` prefixes the stored name of a class that lies in no installed app."""
        if cls in self._names or cls in self.faults:
            return
        app = apps.get_containing_app_config(cls.__module__)
        label = app.label if app else label
        try:
            self._add(cls, _own_name(cls) or f"{label}.{cls.__name__}", label)
        except (TypeError, ValueError) as error:
            self.faults[cls] = DefinitionError(str(error))

    def name_of(self, cls: type) -> str:
        if name := self._names.get(cls):
            return name
        if cls in self.faults:
            raise DefinitionError(str(self.faults[cls]))
        if issubclass(cls, Workflow):
            define(cls)
        elif not _is_concrete(cls):
            raise DefinitionError(f"{cls.__name__} must define process(self, work).")
        raise DefinitionError(
            f"{cls.__name__} is not registered, so no supervisor could run it. Define or import it "
            "in the workers.py or workflows.py of an app in INSTALLED_APPS."
        )

    def stored_names(self, name: str) -> list[str]:
        """The names of the work items that a worker's, a workflow's or a job's name stands for."""
        if name in self.routines:
            return [name]
        workers = [stored for stored in self.workers if stored.partition(".")[2] == name]
        return [name, *workers] + [
            f"{workflow}.{job}"
            for workflow, definition in self.workflows.items()
            for job in definition.routines
            if name in (workflow, workflow.partition(".")[2], job)
        ]

    def _add(self, cls: Any, name: str, label: str) -> None:
        checked_name(name, f"The name of {cls.__name__}")
        definition = define(cls) if issubclass(cls, Workflow) else None
        if definition:
            routines = {f"{name}.{job}": each for job, each in definition.routines.items()}
        else:
            routines = {name: worker_routine(cls)}
        for taken in (name, *routines):
            if taken in self.routines or taken in self.workflows:
                raise DefinitionError(
                    f"{cls.__module__}.{cls.__name__} has the duplicate name {taken!r}. "
                    "Give one of the two classes a name of its own."
                )
        self._names[cls] = name
        self.routines.update(routines)
        if definition is None:
            self.workers[name] = cls
            return
        self.workflows[name] = definition
        for routine in routines.values():
            if routine.child:
                self.register(routine.child, label)


def _is_concrete(value: Any) -> bool:
    if not isinstance(value, type):
        return False
    if issubclass(value, Workflow):
        return bool(jobs_of(value))
    return issubclass(value, Worker) and value.process is not Worker.process


def _own_name(cls: type) -> Any:
    """A stored name is never inherited: two classes would share it."""
    holder = vars(cls).get("Meta") if issubclass(cls, Workflow) else cls
    return vars(holder).get("name") if holder else None


registry = Registry()
