"""Turns values into JSON text and back, by their annotated type.

msgspec does not validate what it encodes, so every value is decoded again and compared.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, cached_property
from itertools import accumulate, islice
from typing import Any, Literal, TypeVar, get_origin
from weakref import WeakSet

import msgspec
from msgspec import inspect as types

from fractor_django.core.exceptions import PayloadError, UnknownField

from .dumping import quick_json, to_json
from .fields import Fields, is_overridden, kinds_in, skips_fields
from .known_types import finders, on_change, value_type_of
from .libraries import library_type
from .mismatch import find_mismatch, has_uncompared_fields, type_name
from .reviving import revived
from .value_type import FieldsLost
from .zone_probe import zone_probe

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
_SHALLOW_BYTES = 2 * MAX_DEPTH

T = TypeVar("T")
_Mode = Literal["strict", "lenient", "trial"]
#: How values are decoded. It is no argument, as it must reach through msgspec to nested workflows.
decoding: ContextVar[_Mode] = ContextVar("decoding", default="strict")


_REGISTER = (
    "Change the annotation, or call register_type for it in an app's workers.py or ready(), "
    "which every process runs"
)


def _load_custom(cls: Any, raw: Any, trial: bool = False) -> Any:
    found = value_type_of(cls)
    if found is None or found.load is None:
        raise TypeError(f"{type_name(cls)} is not a type that can be stored. {_REGISTER}")
    if found.stand_in and (trial or decoding.get() == "trial"):
        return found.stand_in(cls, raw)
    try:
        return found.load(cls, raw)
    except FieldsLost as lost:
        if decoding.get() != "lenient":
            raise
        return lost.without()


_from_json = msgspec.json.Decoder().decode
# A search for its first character alone is much quicker, and so comes first.
_ZONE_END = ']"'
_PLACE = re.compile(r" - at `(\$.*)`$")
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class Codec:
    """Stores values of one type. `Any` takes only JSON's own values."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        try:
            self._load = msgspec.json.Decoder(annotation, dec_hook=_load_custom).decode
            self._echo = msgspec.json.Decoder(
                annotation, dec_hook=lambda cls, raw: _load_custom(cls, raw, True)
            ).decode
        except (TypeError, NameError) as error:
            advice = ""
            if "custom type" in str(error):
                advice = " Give each a field of its own, or for pydantic use RootModel[A | B]."
            raise PayloadError(
                f"{type_name(annotation)} cannot be stored: {error}.{advice}"
            ) from error
        self._kind = types.type_info(annotation)
        self.study()
        _codecs.add(self)

    def study(self) -> None:
        """Work out which steps this type needs. A registration may change that."""
        found = [each for _, cls in self._classes() if (each := value_type_of(cls))]
        self._is_quick = not any(each.same for each in found)
        self._equality_tells = (
            self._is_quick
            and not any(each.is_wrapper for each in found)
            and not has_uncompared_fields(self.annotation)
        )
        self._has_zone = zone_probe(self._kind)
        self._overrides = any(is_overridden(kind) for _, kind in kinds_in(self._kind))
        self._prune = Fields(self._kind).prune
        self._is_plain = not (self._has_zone or self._overrides or skips_fields(self._kind))
        self._nests = any(each.has_fields for each in found)
        #: Whether a value of this type can hold a field that the type lacks.
        self.has_fields = self._nests or self._prune is not None

    def encode(self, value: Any, what: str = "The value") -> str:
        """Return JSON text that decodes to something equal to `value`, or raise `PayloadError`."""
        if self._is_quick:
            try:
                if self._has_zone is None or not self._has_zone(value):
                    data = quick_json(value)
                    if len(data) > _SHALLOW_BYTES:
                        _check_limits(data, what)
                    echo = self._echo(data)
                    if self._equality_tells and echo == value:
                        return data.decode()
                    if not find_mismatch(value, quick_json, echo):
                        return data.decode()
            except PayloadError:
                raise
            except Exception:
                pass  # The thorough way either stores it, or says what is wrong.
        return self._encode_thoroughly(value, what)

    def decode(self, text: str, what: str = "The stored value") -> Any:
        """Raise `UnknownField` rather than drop a field, and `PayloadError` for other misfits."""
        try:
            if self._is_plain:
                try:
                    return self._load(text)
                except msgspec.ValidationError:
                    # A record that refuses unknown fields names only the first, in other words.
                    if not self._prune:
                        raise
            if self._prune and (paths := self._prune(value := _from_json(text))):
                refuse_fields(what, type_name(self.annotation), (f"${path}" for path in paths))
                text = quick_json(value).decode()
            if self._overrides or (self._has_zone and "]" in text and _ZONE_END in text):
                return self._revive(text)
            return self._load(text)
        except msgspec.DecodeError as error:
            if paths := _lost_paths(error):
                refuse_fields(what, type_name(self.annotation), paths)
            if isinstance(error.__cause__, UnknownField):
                raise UnknownField(
                    f"{what} holds a workflow that changed. {error.__cause__}"
                ) from None
            raise PayloadError(f"{what} is not a {type_name(self.annotation)}: {error}.") from None

    def decode_all(self, texts: list[str]) -> list[Any] | None:
        """Decode values that fit as they stand, in one call. `None` if there is any doubt."""
        if not self._is_quick or self._overrides or self._nests:
            return None
        text = f"[{','.join(texts)}]"
        if self._has_zone and _ZONE_END in text:
            return None
        try:
            values: list[Any] = self._load_all(text)
            # Values that encode to the same text have lost no field.
            return values if not self._prune or quick_json(values) == text.encode() else None
        except Exception:
            return None

    @cached_property
    def _load_all(self) -> Callable[[str], Any]:
        return msgspec.json.Decoder(list[self.annotation], dec_hook=_load_custom).decode  # type: ignore[name-defined]

    def faults(self) -> Iterator[str]:
        """Why parts of this type can never be stored, by today's registrations."""
        for path, cls in self._classes():
            found = value_type_of(cls)
            fault = found.fault(get_origin(cls) or cls) if found else None
            if fault or found is None or found.load is None:
                said = fault or f"nothing says how to store that. {_REGISTER}"
                yield f"`{path}` is annotated as {type_name(cls)}, and {said}."

    def may_drop(self, text: str) -> bool:
        """A quick test that builds no value. False means that `decode` finds no unknown field."""
        return self._nests or bool(self._prune and self._prune(_from_json(text)))

    def _classes(self) -> Iterator[tuple[str, Any]]:
        """The classes in this type that need a value type, with their paths."""
        for path, kind in kinds_in(self._kind):
            if isinstance(kind, types.CustomType) or is_overridden(kind):
                yield path, kind.cls  # type: ignore[attr-defined]

    def _encode_thoroughly(self, value: Any, what: str) -> str:
        try:
            data = to_json(value)
            _check_limits(data, what)
            revives = self._overrides or self._has_zone
            echo = on_trial(self._revive if revives else self._echo, data)
            problem = find_mismatch(value, to_json, echo)
        except PayloadError:
            raise
        except RecursionError:
            raise _too_deep(what) from None
        except Exception as error:
            said = f"`{lost[0]}` would be dropped" if (lost := _lost_paths(error)) else error
            problem = find_mismatch(value, to_json) or f"{said}{self._expectation(error)}"
        if problem:
            raise PayloadError(f"{what} cannot be stored: {problem}.")
        return data.decode()

    def _revive(self, text: str | bytes) -> Any:
        value = revived(self._kind, _from_json(text), _load_custom)
        return msgspec.convert(value, self.annotation, str_keys=True, dec_hook=_load_custom)

    def _expectation(self, error: Exception) -> str:
        if not isinstance(error, msgspec.ValidationError):
            return ""
        if _PLACE.search(str(error)):
            return ". Pass what is annotated there, or change that annotation"
        return f". It is annotated as {type_name(self.annotation)}: pass that, or change the type"


_codecs: WeakSet[Codec] = WeakSet()


def _study_again() -> None:
    for codec in list(_codecs):
        codec.study()


on_change.append(_study_again)
finders.append(library_type)


@cache
def codec_for(annotation: Any) -> Codec:
    return Codec(annotation)


def encode_untyped(value: Any, what: str) -> str:
    """The JSON of a value whose reader alone knows its type."""
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return codec_for(value.__class__).encode(value, what)
    try:
        if isinstance(value, dict):
            keys = _from_json(to_json(dict.fromkeys(value)))
            parts = [encode_untyped(part, what) for part in value.values()]
            data = quick_json(dict(zip(keys, map(msgspec.Raw, parts), strict=True)))
        else:
            data = quick_json([msgspec.Raw(encode_untyped(part, what)) for part in value])
    except RecursionError:
        raise _too_deep(what) from None
    except PayloadError:
        raise
    except (TypeError, ValueError) as error:
        raise PayloadError(f"{what} has keys that cannot be stored: {error}.") from None
    _check_limits(data, what)
    return data.decode()


def refuse_fields(what: str, owner: str, paths: Iterable[str]) -> None:
    """Raise `UnknownField`, unless the value is decoded `leniently`."""
    if decoding.get() != "lenient":
        named = [f"`{path}`" for path in islice(paths, 10)]
        noun = "field" if len(named) == 1 else "fields"
        raise UnknownField(f"{what} has the {noun} {', '.join(named)}, which {owner} lacks.")


def leniently(decode: Callable[..., T], *arguments: Any) -> T:
    """Decode a value that is only looked at. Fields that no upgrade converts are left out."""
    try:
        return decode(*arguments)
    except UnknownField:
        return _in_mode("lenient", decode, arguments)


def on_trial(decode: Callable[..., T], *arguments: Any) -> T:
    """Decode only to see whether a value fits. Stand-ins take the place of models' rows."""
    return _in_mode("trial", decode, arguments)


def check_fields(decode: Callable[..., Any], *arguments: Any) -> None:
    """Raise `UnknownField` if `decode` would. Any other fault is left for whoever reads it."""
    try:
        on_trial(decode, *arguments)
    except UnknownField:
        raise
    except Exception:
        return


def _lost_paths(error: Exception) -> list[str]:
    """The whole paths of the fields that a value type missed, if that is what msgspec reports."""
    if not isinstance(error.__cause__, FieldsLost):
        return []
    place = _PLACE.search(str(error))
    return [f"{place[1] if place else '$'}{path}" for path in error.__cause__.paths]


def _in_mode(mode: _Mode, decode: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    token = decoding.set(mode)
    try:
        return decode(*arguments)
    finally:
        decoding.reset(token)


def _check_limits(data: bytes, what: str) -> None:
    if len(data) > MAX_BYTES:
        raise PayloadError(
            f"{what} takes {len(data) / 2**20:.1f} MiB, and the limit is 16 MiB. "
            "Store it elsewhere and pass its path or key, or yield it in parts."
        )
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        brackets = _STRINGS.sub(b"", data).translate(None, _NOT_BRACKETS)
        if max(accumulate(map(_STEP.__getitem__, brackets)), default=0) > MAX_DEPTH:
            raise _too_deep(what)


def _too_deep(what: str) -> PayloadError:
    return PayloadError(
        f"{what} is nested more than {MAX_DEPTH} levels deep, or contains itself. Flatten it."
    )
