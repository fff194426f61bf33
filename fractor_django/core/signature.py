"""Reads the input and output types from a worker's or a job's annotations."""

import inspect
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from .exceptions import DefinitionError
from .parameters import Parameters
from .result import WorkResult
from .work import Work
from .worker import Worker, takes_batches

_STREAMS = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)


@dataclass(frozen=True)
class Signature:
    """`output` is the type of each value where the function yields. `Any` means unannotated."""

    input: Any
    output: Any
    yields: bool
    is_async: bool
    work_class: type[Work[Any]] = Work
    #: Only for a `@worker` function, whose `input` is then what a job gives it.
    parameters: Parameters | None = None


def worker_signature(worker: type[Worker[Any, Any]]) -> Signature:
    """What `worker` takes and gives."""
    # mypy does not take a class of workers for hashable, and would say so to every caller.
    return _worker_signature(cast(type, worker))


@cache
def _worker_signature(worker: type[Worker[Any, Any]]) -> Signature:
    if function := getattr(worker, "_worker_function", None):
        parameters = Parameters(function, hints(function))
        return replace(function_signature(function), input=parameters.given, parameters=parameters)
    declared_input, declared_output = _parameters(worker, Worker) or (Any, Any)
    annotation, own = _argument_hint(worker.process), function_signature(worker.process)
    if takes_batches(worker):
        annotation = element_type(_argument_hint(worker.process_batch))
        own = _batch_signature(worker.process_batch)
    work_class = get_origin(annotation) or annotation
    if not (isinstance(work_class, type) and issubclass(work_class, Work)):
        work_class = annotation = Work
    annotated_input = (_parameters(annotation, Work) or (Any,))[0]
    if own.yields and get_origin(declared_output) in (*_STREAMS, abc.Iterable):
        declared_output = element_type(declared_output)
    return Signature(
        input=annotated_input if declared_input is Any else declared_input,
        output=own.output if declared_output is Any else declared_output,
        yields=own.yields,
        is_async=own.is_async,
        work_class=work_class,
    )


def function_signature(function: Callable[..., Any]) -> Signature:
    """For a method whose one argument is generic in its input, as `Context[Row]` is."""
    returned = hints(function).get("return", Any)
    plain = inspect.unwrap(function)
    yields = (
        inspect.isgeneratorfunction(plain)
        or inspect.isasyncgenfunction(plain)
        or get_origin(returned) in _STREAMS
    )
    return Signature(
        input=_known(next(iter(get_args(_argument_hint(function))), Any)),
        output=element_type(returned) if yields else value_type(returned),
        yields=yields,
        is_async=inspect.iscoroutinefunction(plain) or inspect.isasyncgenfunction(plain),
    )


def _batch_signature(process_batch: Callable[..., Any]) -> Signature:
    """The signature for one of its works."""
    own = function_signature(process_batch)
    if own.yields:
        raise DefinitionError(
            f"{process_batch.__qualname__} yields. Return a list with a result for each work."
        )
    members = get_args(own.output) if get_origin(own.output) in (Union, UnionType) else [own.output]
    results = [None if each is NoneType else element_type(each) for each in members]
    return replace(own, output=value_type(reduce(or_, [each or NoneType for each in results])))


def element_type(collection: Any) -> Any:
    """`T` for `list[T]`, `Iterator[T]` and their like, else `Any`."""
    origin, arguments = get_origin(collection), get_args(collection)
    if not (isinstance(origin, type) and issubclass(origin, abc.Iterable | abc.AsyncIterable)):
        return Any
    if origin is tuple and len(set(arguments) - {...}) != 1:
        return Any
    return _known(arguments[0]) if arguments else Any


def hints(owner: Any) -> dict[str, Any]:
    try:
        return get_type_hints(owner, include_extras=True)
    except NameError as error:
        raise DefinitionError(
            f"The annotations of {owner.__qualname__} cannot be read: {error}. Values are stored "
            "by their types, so import that name at run time, at the top of the module."
        ) from error


def _argument_hint(method: Callable[..., Any]) -> Any:
    names = list(inspect.signature(method).parameters)
    return hints(method).get(names[1], Any) if len(names) > 1 else Any


def value_type(returned: Any) -> Any:
    """Drop the `WorkResult` wrapper from a return annotation."""
    members = get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)
    values = [
        get_args(member)[0] if get_origin(member) is WorkResult else member
        for member in members
        if member is not WorkResult
    ]
    values = [_known(value) for value in values]
    return Any if not values or Any in values else reduce(or_, values)


def _parameters(annotation: Any, generic: type) -> tuple[Any, ...] | None:
    """The type arguments that `annotation` gives to its ancestor `generic`."""
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if cls is generic:
        return tuple(map(_known, arguments)) or None
    given = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if issubclass(get_origin(base) or base, generic):
            if get_origin(base) and base.__parameters__:
                base = base[tuple(given.get(name, Any) for name in base.__parameters__)]
            return _parameters(base, generic)
    return None


def _known(annotation: Any) -> Any:
    return Any if isinstance(annotation, TypeVar) or annotation is object else annotation
