"""The workers and workflows that may run, by their stored names."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from .core.exceptions import DefinitionError
from .core.function import worker_class, wrapped_worker
from .core.options import checked_name
from .core.worker import Worker, takes_batches
from .workflow.definition import Definition, define, jobs_of
from .workflow.graph import Graph
from .workflow.job_spec import JobSpec, former_names, worker_spec
from .workflow.unwind import OWN
from .workflow.workflow import Workflow

MODULES = ("workers", "workflows")


@dataclass
class Registry:
    """A job's or a hook's stored name is its workflow's, a dot, and its own.

    `specs` also has each under its former names. `workers` and `workflows` have only today's.
    """

    workers: dict[str, type[Worker[Any, Any]]] = field(default_factory=dict)
    workflows: dict[str, Definition] = field(default_factory=dict)
    specs: dict[str, JobSpec] = field(default_factory=dict)
    #: Why a class cannot run. `manage.py check` reports these, and so does enqueueing it.
    faults: dict[type, DefinitionError] = field(default_factory=dict)
    #: Today's stored name for each former one.
    renamed: dict[str, str] = field(default_factory=dict)
    _names: dict[type, str] = field(default_factory=dict)

    def discover(self) -> None:
        """Register what each app's `workers` and `workflows` modules, or packages, hold."""
        autodiscover_modules(*MODULES)
        for app in apps.get_app_configs():
            prefixes = tuple(f"{app.name}.{module}." for module in MODULES)
            for name, module in list(sys.modules.items()):
                if f"{name}.".startswith(prefixes):
                    self.register_module(module, app.label)

    def register_module(self, module: ModuleType, label: str) -> None:
        for name, value in list(vars(module).items()):
            if _is_concrete(cls := worker_class(value)):
                self.register(cls, label)
            elif (hidden := wrapped_worker(value)) and hidden.__name__ == name:
                self.faults[hidden] = DefinitionError(
                    f"{name} has a decorator above @worker, which hides the worker and would not "
                    "apply to its jobs. Put @worker on top."
                )

    def register(self, cls: Any, label: str) -> None:
        """`label` prefixes the stored name of a class that lies in no installed app."""
        if cls in self._names or cls in self.faults:
            return
        app = apps.get_containing_app_config(cls.__module__)
        label = app.label if app else label
        try:
            self._add(cls, _own(cls, "name") or f"{label}.{cls.__name__}", label)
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

    def current_name(self, name: str) -> str:
        return self.renamed.get(name, name)

    def all_names(self, name: str) -> list[str]:
        """A stored name, and the former ones that now stand for it."""
        return [name, *(former for former, now in self.renamed.items() if now == name)]

    def definition(self, name: str) -> Definition | None:
        """The workflow that has or had this stored name."""
        return self.workflows.get(self.current_name(name))

    def job_in(self, workflow: str, graph: Graph, job: str) -> str:
        """What a run's stored graph calls a job, which may have been renamed since."""
        if job in graph.by_name or not (spec := self.specs.get(f"{workflow}.{job}")):
            return job
        return next((name for name in spec.job_names if name in graph.by_name), job)

    def stored_names(self, name: str) -> list[str]:
        """The names of the work items that a worker's, a workflow's or a job's name stands for."""
        if name in self.specs and name not in self.renamed:
            return self.all_names(name)

        def answers(stored: str, spec: JobSpec) -> bool:
            if spec.workflow is None:
                return name == stored.partition(".")[2]
            workflow, _, job = stored.rpartition(".")
            short = workflow.partition(".")[2]
            return name in (workflow, short, job, f"{short}.{job}")

        return [name] + [
            stored
            for stored, spec in self.specs.items()
            if answers(stored, spec) or answers(self.current_name(stored), spec)
        ]

    def _add(self, cls: Any, name: str, label: str) -> None:
        checked_name(name, f"The name of {cls.__name__}")
        definition = define(cls) if issubclass(cls, Workflow) else None
        names = [name, *_former_names(cls, name, label)]
        specs: dict[str, JobSpec] = {}
        # Each stored name that the class answers to, with the one that it has today.
        claimed = [(each, name) for each in names]
        if definition:
            for stored, now, spec in _named_specs(definition, names):
                specs[stored] = spec
                claimed.append((stored, now))
        else:
            specs = dict.fromkeys(names, worker_spec(cls))
        self._refuse_clashes(cls, claimed)
        self.renamed.update((stored, now) for stored, now in claimed if stored != now)
        self._names[cls] = name
        self.specs.update(specs)
        if definition is None:
            self.workers[name] = cls
            return
        self.workflows[name] = definition
        for spec in specs.values():
            if spec.child:
                self.register(spec.child, label)

    def _refuse_clashes(self, cls: type, claimed: list[tuple[str, str]]) -> None:
        counts = Counter(stored for stored, _ in claimed)
        for stored, now in claimed:
            if counts[stored] == 1 and not (stored in self.specs or self.definition(stored)):
                continue
            if counts[stored] > 1 or stored != now or stored in self.renamed:
                advice = "A `was` gives it, but it is in use. Take it out of that `was`."
            else:
                advice = "Give one of the two classes a name of its own."
            raise DefinitionError(
                f"{cls.__module__}.{cls.__name__} has the duplicate name {stored!r}. {advice}"
            )


def _former_names(cls: type, name: str, label: str) -> list[str]:
    try:
        given = former_names(_own(cls, "was"))
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{cls.__name__}: {error}") from error
    # A name with no dot was either its whole `name`, or its class's in the same app.
    labelled = {f"{label}.{each}" for each in given if "." not in each} - {name, *given}
    return [*given, *sorted(labelled)]


def _named_specs(definition: Definition, names: list[str]) -> Iterator[tuple[str, str, JobSpec]]:
    """Each name of each job, undo and hook of a workflow, with today's name and the spec for it."""
    for job, declared in jobs_of(definition.cls).items():
        for former in former_names(declared.options.get("was")):
            if "." in former and former.rpartition(".")[0] not in names:
                raise DefinitionError(
                    f"{definition.cls.__name__}: job {job!r} was {former!r}, but a job cannot move "
                    "between workflows. Give its own old name, and the workflow's in Meta.was."
                )
    for job, spec in definition.specs.items():
        variants = [(job, spec)] + [
            (former, replace(spec, job=former, label=f"{spec.label} (was {former})"))
            for former in spec.job_names[1:]
        ]
        for name in names:
            for own, variant in variants:
                yield f"{name}.{own}", f"{names[0]}.{job}", variant
                if undo := definition.undos.get(job):
                    yield f"{name}.{own}{OWN}", f"{names[0]}.{job}{OWN}", replace(undo, job=own)


def _is_concrete(value: Any) -> bool:
    if not isinstance(value, type):
        return False
    if issubclass(value, Workflow):
        return bool(jobs_of(value))
    return issubclass(value, Worker) and (
        value.process is not Worker.process or takes_batches(value)
    )


def _own(cls: type, option: str) -> Any:
    """A stored name, or a former one, is never inherited: two classes would share it."""
    holder = vars(cls).get("Meta") if issubclass(cls, Workflow) else cls
    return vars(holder).get(option) if holder else None


registry = Registry()
