"""The parameters of a `@worker` function, and the record that holds one call's arguments."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from types import UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Optional,
    TypedDict,
    TypeVar,
    Union,
    get_args,
    get_origin,
    is_typeddict,
)

import msgspec
from msgspec.structs import astuple
from typing_extensions import is_protocol

from .exceptions import DefinitionError, PayloadError


class Parameters:
    """Converts between a function's arguments, their record, and the input that a job gives it."""

    def __init__(self, function: Callable[..., Any], annotations: Mapping[str, Any]) -> None:
        self._function, self._label = function, function.__name__
        self._signature = inspect.signature(function)
        declared = list(self._signature.parameters.values())
        for each in declared:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise DefinitionError(
                    f"{self._label} takes {each}, but arguments are stored by name and type. "
                    "Name each parameter, or take a list or a dict."
                )
        #: Each parameter's type, in order.
        self.types = {each.name: _type_of(each, annotations) for each in declared}
        self._keywords = [each.name for each in declared if each.kind is each.KEYWORD_ONLY]
        self._positional = len(declared) - len(self._keywords)
        fields = [(each.name, self.types[each.name], _default_of(each)) for each in declared]
        keywords = msgspec.defstruct(
            "_", fields[self._positional :], kw_only=True, frozen=True, forbid_unknown_fields=True
        )
        #: The class of the records. It takes its arguments as the function does.
        self.record: Any = msgspec.defstruct(
            self._label,
            fields[: self._positional],
            bases=(keywords,),
            module=function.__module__,
            namespace={"__getattr__": _lacking},
        )
        #: The name of the parameter, where there is just one.
        self.only = declared[0].name if len(declared) == 1 else None
        #: The type of the input that a job gives: the one argument, or a mapping of several.
        self.given: Any = self.types[self.only] if self.only else self._mapping_type()
        #: Whether a dict is the one argument. Otherwise it can only be the arguments by name.
        self.takes_a_dict = bool(self.only) and _may_be_dict(self.given)

    def record_of(self, given: Any) -> Any:
        """The record for an input as a job, a schedule or a correction gives it."""
        if type(given) is self.record:
            return given
        if self.only and (self.takes_a_dict or type(given) is not dict):
            return self.record(**{self.only: given})
        return self.by_name({} if given is None else given)

    def by_name(self, arguments: Any) -> Any:
        """The record for a mapping of arguments."""
        try:
            return self.record(**arguments)
        except TypeError as error:
            if type(arguments) is self.record:
                return arguments
            if isinstance(arguments, Mapping):
                raise self.wrong_call(error) from None
            example = ", ".join(f"{name!r}: ..." for name in self.types)
            raise PayloadError(
                f"{self._label} takes a mapping of its arguments here, such as {{{example}}}, "
                f"and not {type(arguments).__name__}."
            ) from None

    def each_by_name(self, calls: Iterable[Any]) -> Iterator[Any]:
        """`by_name` for each of many mappings, without a call's cost for each."""
        record = self.record
        for arguments in calls:
            try:
                yield record(**arguments)
            except TypeError:
                yield self.by_name(arguments)

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call by name, without the defaults."""
        return self._signature.bind(*args, **kwargs).arguments

    def wrong_call(self, error: TypeError, advice: str = "") -> PayloadError:
        call = f"{self._label}({', '.join(self.types)})"
        return PayloadError(f"{call} was called wrongly: {error}.{advice}")

    def taken(self, given: Any) -> Any:
        """As `record_of`, but a function without parameters ignores what its job is given."""
        return self.record_of(given if self.types else None)

    def call(self, given: Any) -> Any:
        values = astuple(given if type(given) is self.record else self.taken(given))
        if not self._keywords:
            return self._function(*values)
        keywords = dict(zip(self._keywords, values[self._positional :], strict=True))
        return self._function(*values[: self._positional], **keywords)

    def _mapping_type(self) -> Any:
        fields = {
            name: self.types[name] if each.default is each.empty else NotRequired[self.types[name]]
            for name, each in self._signature.parameters.items()
        }
        return TypedDict(f"dict of {self._label}'s arguments", fields) if fields else Any  # type: ignore[operator]


def _lacking(record: Any, name: str) -> Any:
    raise AttributeError(
        f"The input of {type(record).__name__} is the record of its arguments "
        f"({', '.join(record.__struct_fields__)}), which has no {name!r}."
    )


def _type_of(parameter: inspect.Parameter, annotations: Mapping[str, Any]) -> Any:
    annotation = annotations.get(parameter.name, Any)
    if annotation is object or isinstance(annotation, TypeVar):
        return Any
    # `copy_to: str = None` is common, and its default must be storable.
    takes_none = parameter.default is None and annotation is not Any
    return Optional[annotation] if takes_none else annotation  # noqa: UP045


def _may_be_dict(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        return any(map(_may_be_dict, arguments[:1] if origin is Annotated else arguments))
    cls = origin or annotation
    if cls is Any or not isinstance(cls, type) or is_typeddict(cls) or is_protocol(cls):
        return True
    return issubclass(dict, cls) or issubclass(cls, Mapping)


def _default_of(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return msgspec.NODEFAULT
    # msgspec refuses a mutable default, which Python allows.
    return msgspec.field(default_factory=repeat(parameter.default).__next__)
