"""Writes an annotation as JSON, by import paths, so that another process can rebuild it."""

from functools import lru_cache, reduce
from operator import or_
from pkgutil import resolve_name
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

_NAMED: dict[str, Any] = {"None": type(None), "...": ...}


@lru_cache(maxsize=1024)
def dump_type(annotation: Any) -> str:
    return msgspec.json.encode(_described(annotation), enc_hook=repr).decode()


def load_type(text: str) -> Any:
    """The annotation, or `Any` where this process cannot import a part of it."""
    try:
        return _rebuilt(msgspec.json.decode(text))
    except (ImportError, AttributeError, TypeError, ValueError):
        return Any


def _described(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _described(arguments[0])
    if origin is Literal:
        return ["Literal", *arguments]
    if origin is not None and arguments:
        head = "Union" if origin in (Union, UnionType) else _described(origin)
        return [head, *map(_described, arguments)]
    if annotation is ...:
        return "..."
    if annotation is None or annotation is type(None):
        return "None"
    return f"{annotation.__module__}:{getattr(annotation, '__qualname__', annotation.__name__)}"


def _rebuilt(described: Any) -> Any:
    if isinstance(described, str):
        return _NAMED.get(described) or resolve_name(described)
    head, *arguments = described
    if head == "Literal":
        return Literal[tuple(arguments)]
    parts = tuple(map(_rebuilt, arguments))
    return reduce(or_, parts) if head == "Union" else _rebuilt(head)[parts]
