"""A workflow's typed arguments: checked on the way in, and stored as one JSON object."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, get_origin

import msgspec

from fractor_django.core.codec import MAX_BYTES, codec_for
from fractor_django.core.exceptions import PayloadError
from fractor_django.core.signature import hints

from .job import Job

# Every element of a map restores its run's arguments, and they may hold the whole list.
_EAGER_BYTES = 1000
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    annotation: Any
    _default: Any

    @property
    def required(self) -> bool:
        default = self._default
        if isinstance(default, dataclasses.Field):
            return default.default is default.default_factory is dataclasses.MISSING
        return default is dataclasses.MISSING

    def default(self) -> Any:
        if not isinstance(self._default, dataclasses.Field):
            return copy.deepcopy(self._default)
        factory = self._default.default_factory
        return self._default.default if factory is dataclasses.MISSING else factory()


@cache
def arguments_of(workflow: type) -> dict[str, Argument]:
    return {
        name: Argument(name, annotation, default)
        for name, annotation in hints(workflow).items()
        if ClassVar not in (annotation, get_origin(annotation))
        and not isinstance(default := getattr(workflow, name, dataclasses.MISSING), Job)
    }


def with_defaults(workflow: type, given: Mapping[str, Any]) -> dict[str, Any]:
    declared = arguments_of(workflow)
    if unknown := [name for name in given if name not in declared]:
        raise PayloadError(
            f"{workflow.__name__} has no argument {unknown[0]!r}. "
            f"It takes: {', '.join(declared) or 'none'}."
        )
    if missing := [name for name in declared if name not in given and declared[name].required]:
        raise PayloadError(
            f"{workflow.__name__} needs the argument {missing[0]!r}. Pass it by name."
        )
    return {name: given[name] if name in given else declared[name].default() for name in declared}


def encode_arguments(workflow: type, values: Mapping[str, Any]) -> str:
    parts = {
        name: msgspec.Raw(
            codec_for(argument.annotation).encode(
                values[name], f"The argument {name!r} of {workflow.__name__}"
            )
        )
        for name, argument in arguments_of(workflow).items()
    }
    data = msgspec.json.encode(parts)
    if len(data) > MAX_BYTES:
        raise PayloadError(f"The arguments of {workflow.__name__} take more than 16 MiB together.")
    return data.decode()


def decode_arguments(
    workflow: type, text: str, lazily: bool
) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
    """Return their values and, `lazily`, a function in place of each large one.

    Arguments that the class has dropped since are left out, and new ones get their default.
    """
    stored = _split(workflow, text)
    values, later = with_defaults(workflow, stored.parts), dict[str, Callable[[], Any]]()
    for name, raw in stored.parts.items():
        if lazily and stored.fits and len(raw) > _EAGER_BYTES:
            later[name] = partial(_decode, workflow, name, values.pop(name))
        else:
            values[name] = _decode(workflow, name, raw)
    stored.fits = True
    return values, later


@dataclasses.dataclass
class _Stored:
    parts: dict[str, msgspec.Raw]
    #: Whether they have been decoded once. A misfit found inside a job could be tolerated.
    fits: bool = False


@lru_cache(maxsize=8)
def _split(workflow: type, text: str) -> _Stored:
    declared = arguments_of(workflow)
    return _Stored({name: raw for name, raw in _read_object(text).items() if name in declared})


def _decode(workflow: type, name: str, raw: msgspec.Raw) -> Any:
    return codec_for(arguments_of(workflow)[name].annotation).decode(
        bytes(raw).decode(), f"The stored argument {name!r} of {workflow.__name__}"
    )
