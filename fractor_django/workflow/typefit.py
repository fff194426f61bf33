"""Whether one job's output can be the next one's input."""

from collections import abc
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, is_typeddict

from fractor_django.core.signature import element_type


def fits(output: Any, input: Any) -> bool:
    """False only where no value of `output` could be an `input`."""
    return any(_fits(given, taken) for given in _members(output) for taken in _members(input))


def _members(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return tuple(member for part in get_args(annotation) for member in _members(part))
    return (type(None) if annotation is None else annotation,)


def _fits(output: Any, input: Any) -> bool:
    given, taken = _class_of(output), _class_of(input)
    if given is None or taken is None or (given, taken) == (int, float):
        return True
    sequences = (list, tuple, abc.Sequence)
    if not (issubclass(given, taken) or (given in sequences and taken in sequences)):
        return False
    return fits(element_type(output), element_type(input))


def _class_of(annotation: Any) -> type | None:
    cls = get_origin(annotation) or annotation
    if is_typeddict(cls):
        return dict
    plain = isinstance(cls, type) and cls is not Any and not getattr(cls, "_is_protocol", False)
    return cls if plain else None
