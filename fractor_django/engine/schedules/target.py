"""The worker or workflow that a schedule starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fractor_django.core.exceptions import DefinitionError
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.workflow.definition import Definition
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.workflow import Workflow, restore, stored_arguments


@dataclass(frozen=True)
class Target:
    """A registered worker or workflow, `cls`, which is stored as `name`."""

    name: str
    cls: Any

    @property
    def is_workflow(self) -> bool:
        return issubclass(self.cls, Workflow)

    @property
    def options(self) -> Definition | JobSpec:
        return registry.workflows[self.name] if self.is_workflow else registry.specs[self.name]

    @property
    def has_keys(self) -> bool:
        """Whether enqueueing it works out keys from its input, which is the user's code."""
        if self.is_workflow:
            return registry.workflows[self.name].has_keys
        return bool(registry.specs[self.name].limits or registry.specs[self.name].fair_by)

    def encode(self, input: Any) -> str:
        """The stored form of a `Cron`'s input."""
        if self.is_workflow:
            return stored_arguments(self._workflow(input))
        spec = registry.specs[self.name]
        return spec.input_codec.encode(self._stored(input), spec.input_label)

    def decode(self, text: str) -> Any:
        if self.is_workflow:
            return restore(self.cls, text)
        return registry.specs[self.name].decode_input(text)

    def enqueue(self, input: Any) -> WorkItem | WorkflowRun:
        if self.is_workflow:
            return self._workflow(input).enqueue()
        item: WorkItem = self.cls.enqueue(self._stored(input))
        return item

    def _stored(self, input: Any) -> Any:
        spec = registry.specs[self.name]
        parameters = spec.signature.parameters
        # A schedule without an input calls a function with its defaults.
        return parameters.by_name({}) if parameters and input is None else spec.as_stored(input)

    def _workflow(self, input: Any) -> Workflow:
        if input is None or isinstance(input, Mapping):
            input = self.cls(**(input or {}))
        if type(input) is not self.cls:
            raise TypeError(
                f"Its input must be a dict of arguments or a {self.cls.__name__}, not {input!r}."
            )
        workflow: Workflow = input
        return workflow


def all_targets() -> list[Target]:
    return [target_named(name) for name in (*registry.workers, *registry.workflows)]


def is_target(name: str) -> bool:
    name = registry.current_name(name)
    return name in registry.workers or name in registry.workflows


def target_named(name: str) -> Target:
    """The worker or workflow that has or had this stored name."""
    if not is_target(name):
        raise DefinitionError(f"{name!r} is not the stored name of a worker or a workflow.")
    name = registry.current_name(name)
    return Target(name, registry.workers.get(name) or registry.workflows[name].cls)
