"""The form that answers a wait for an event, built from the event's type."""

import dataclasses
from functools import partial
from types import NoneType
from typing import Any

import msgspec

from fractor_django.core.serialization.codec import codec_for
from fractor_django.core.serialization.entry import field_types, is_pydantic
from fractor_django.workflow.arguments import Argument

from .typed_form import TypedForm


def event_form(name: str, kind: Any, data: Any = None) -> TypedForm:
    """A record gets a field for each of its own, and any other type one. `instance` is JSON."""
    encode = partial(codec_for(kind).encode, what=f"The event {name!r}")
    if kind in (None, NoneType):
        return TypedForm(name, {}, lambda: "null", data)
    try:
        if (arguments := _fields_of(kind)) is not None:
            return TypedForm(name, arguments, lambda **values: encode(kind(**values)), data)
    except (NameError, TypeError, ValueError):
        # A field's type cannot be resolved here, or its default does not fit that type.
        pass
    argument = Argument("value", kind, None if kind is Any else dataclasses.MISSING)
    return TypedForm(name, {"value": argument}, lambda value=None: encode(value), data)


def _fields_of(kind: Any) -> dict[str, Argument] | None:
    """The arguments of a record's constructor."""
    if is_pydantic(kind):
        found = [_of_pydantic(*pair) for pair in kind.__pydantic_fields__.items()]
    elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        found = [_of_struct(each) for each in msgspec.structs.fields(kind)]
    elif types := field_types(kind):
        found = [Argument(f.name, types[f.name], f) for f in dataclasses.fields(kind) if f.init]
    else:
        return None
    return {each.name: each for each in found}


def _of_pydantic(name: str, field: Any) -> Argument:
    alias = field.validation_alias or name
    if not isinstance(alias, str):
        raise TypeError(f"The field {name!r} is read from several places.")
    required = field.is_required()
    default = dataclasses.MISSING if required else field.get_default(call_default_factory=True)
    return Argument(alias, field.annotation, default)


def _of_struct(field: msgspec.structs.FieldInfo) -> Argument:
    if field.required:
        return Argument(field.name, field.type, dataclasses.MISSING)
    has_factory = field.default is msgspec.NODEFAULT
    return Argument(
        field.name, field.type, field.default_factory() if has_factory else field.default
    )
