"""A workflow's `Meta`, and options that were put beside it by mistake."""

from inspect import getmembers_static
from typing import Any

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.misspelt_options import EXAMPLES, meant_option, unread_options

from .arguments import arguments_of
from .job import Job

OPTIONS = (
    "name",
    "was",
    "queue",
    "priority",
    "schedules",
    "dead_letter_max_size",
    "limit",
    "fair_by",
)


def read_meta(cls: type) -> dict[str, Any]:
    """The options that are set. `Meta` holds nothing else, so an unknown name is a fault."""
    declared = getattr(cls, "Meta", None)
    names = [name for name in dir(declared) if not name.startswith("_")]
    for name in names:
        if name not in OPTIONS:
            option = meant_option(name)
            advice = f"{_advice(option)}." if option else f"It takes: {', '.join(OPTIONS)}."
            raise DefinitionError(f"Meta has no option {name!r}. {advice}")
    return {name: getattr(declared, name) for name in names if getattr(declared, name) is not None}


def ignored_on_workflow(cls: type) -> list[str]:
    """A warning, with its fix, for each option on the class itself, where none is read."""
    jobs = [each.target for _, each in getmembers_static(cls) if type(each) is Job]
    return [
        f"{cls.__name__}.{name} is not an option, so it has no effect. "
        f"{_advice(option)}, or start its name with _ if it is your own."
        for name, option in unread_options(cls, object, jobs)
        if name not in arguments_of(cls) and not isinstance(getattr(cls, name), Job)
    ]


def _advice(option: str) -> str:
    if option in OPTIONS:
        return f"Write `{EXAMPLES[option]}` in its Meta"
    return f"Give each job its own, as in `job({EXAMPLES[option].replace(' = ', '=')})`"
