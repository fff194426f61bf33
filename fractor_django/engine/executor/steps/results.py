"""Finds the codec of a step's result, by its function's annotation."""

from collections.abc import Callable
from functools import cache, partial
from inspect import unwrap
from types import FunctionType, SimpleNamespace
from typing import Any

from msgspec import inspect as types

from fractor_django.core.serialization.codec import Codec, codec_for
from fractor_django.core.serialization.fields import is_overridden, kinds_in
from fractor_django.core.signature import hints, value_type

_codecs: dict[tuple[Any, Any], Codec] = {}


def result_codec(function: Callable[..., Any]) -> Codec:
    """Closures are new at each call, so a codec is kept by its annotation and not its function."""
    plain: Any = function
    if type(plain) is not FunctionType or plain.__dict__:
        plain = _plain(plain)
        if isinstance(plain, type):
            return codec_for(plain)
        if not isinstance(plain, FunctionType):
            return codec_for(Any)
    key = plain.__module__, plain.__annotations__.get("return", Any)
    if (codec := _codecs.get(key)) is None:
        # Only the result's annotation has to resolve: the arguments are not stored.
        owner = SimpleNamespace(
            __annotations__={"return": key[1]},
            __globals__=plain.__globals__,
            __qualname__=plain.__qualname__,
        )
        codec = _codecs[key] = codec_for(value_type(hints(owner)["return"]))
    return codec


@cache
def may_query(codec: Codec) -> bool:
    """Whether its values can hold a class, such as a model, that is loaded by a query."""
    kinds = kinds_in(types.type_info(codec.annotation))
    return any(isinstance(kind, types.CustomType) or is_overridden(kind) for _, kind in kinds)


def _plain(function: Any) -> Any:
    """The function or class behind decorators, partials, methods and callable objects."""
    if not callable(function):
        raise TypeError(
            f"A step takes a function and then its arguments, not a {type(function).__name__}: "
            "write ctx.step(name, function, argument), and not function(argument)."
        )
    function = unwrap(function)
    if isinstance(function, partial):
        return _plain(function.func)
    if hasattr(function, "__func__"):
        return _plain(function.__func__)
    if isinstance(function, FunctionType | type):
        return function
    return unwrap(type(function).__call__)
