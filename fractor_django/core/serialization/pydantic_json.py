"""The difference between pydantic's JSON of a value and the stored one.

pydantic leaves out excluded fields, secrets, zones, and which fields were set. `completed` adds
them, `bare` gives pydantic what it can read, and `restored` puts the rest on what it built.
"""

from collections import deque
from dataclasses import fields, is_dataclass
from datetime import datetime, time
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from .dumping import SCALARS
from .known_types import unwrapped
from .value_type import SECRET
from .zones import read_zoned, without_zone, zoned_text

_UNSET = "$unset"
# Under `extra="allow"`, the keys that were fields. One that the model has lost is no extra.
_DECLARED = "$declared"
_ABSENT: Any = object()


def field_values(value: Any) -> dict[str, Any] | None:
    """The fields of a model or a dataclass by name, with a model's extras."""
    if isinstance(value, BaseModel):
        declared = value.__pydantic_fields__
        own = {name: part for name, part in vars(value).items() if name in declared}
        return own | (value.model_extra or {})
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def completed(value: Any, dumped: Any = _ABSENT) -> Any:
    """The stored form of `value`, given pydantic's own if it wrote one."""
    if type(value) in SCALARS:
        return value if dumped is _ABSENT else dumped
    value = unwrapped(value)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return {SECRET: completed(value.get_secret_value())}
    if isinstance(value, RootModel):
        return completed(value.root, dumped)
    if (named := field_values(value)) is not None:
        if isinstance(dumped, str) and not isinstance(value, BaseModel):
            return dumped
        return _completed_record(value, named, dumped if isinstance(dumped, dict) else {})
    if isinstance(value, dict):
        if dumped is _ABSENT:
            return {_jsonable(key): completed(part) for key, part in value.items()}
        if isinstance(dumped, dict):
            return {
                zoned_text(key) or text: completed(value[key], dumped[text])
                for key, text in _paired_keys(value, dumped).items()
            }
    if isinstance(value, list | tuple | set | frozenset | deque):
        if dumped is _ABSENT:
            return [completed(part) for part in value]
        if isinstance(dumped, list) and len(dumped) == len(value):
            return list(map(completed, value, dumped))
    return _jsonable(value) if dumped is _ABSENT else zoned_text(value) or dumped


def bare(raw: Any) -> Any:
    if isinstance(raw, dict):
        if raw.keys() == {SECRET}:
            return bare(raw[SECRET])
        marks = _UNSET, _DECLARED
        return {without_zone(key): bare(part) for key, part in raw.items() if key not in marks}
    return [bare(part) for part in raw] if isinstance(raw, list) else without_zone(raw)


def restored(value: Any, raw: Any, lost: list[str], path: str = "") -> Any:
    """`value` with what `bare` took from `raw`. Adds to `lost` the fields that pydantic ignored."""
    if type(value) in SCALARS:
        return _rezoned(value, raw) if isinstance(raw, str) else value
    if isinstance(value, RootModel):
        vars(value)["root"] = restored(value.root, raw, lost, path)
    elif isinstance(value, Secret | SecretStr):
        inner = raw.get(SECRET, raw) if isinstance(raw, dict) else raw
        return type(value)(restored(value.get_secret_value(), inner, lost, path))
    elif isinstance(raw, str):
        return _rezoned(value, raw)
    elif isinstance(raw, dict) and (named := field_values(value)) is not None:
        _restore_record(value, named, raw, lost, path)
    elif isinstance(raw, dict) and isinstance(value, dict):
        keys, parts = _paired_keys(value, raw), dict(value)
        lost += [f"{path}.{text}" for text in sorted(raw.keys() - keys.values())]
        value.clear()
        for key, part in parts.items():
            if (text := keys.get(key)) is None:
                value[key] = part
            else:
                value[_rezoned(key, text)] = restored(part, raw[text], lost, f"{path}.{text}")
    elif isinstance(raw, list) and isinstance(value, set | frozenset):
        # A set has no order to pair by, so each element is found by its JSON.
        stored = {repr(bare(each)): each for each in raw}
        pairs = [(part, stored.get(repr(bare(completed(part))))) for part in value]
        return type(value)(restored(*pair, lost, f"{path}[*]") for pair in pairs)
    elif isinstance(raw, list) and isinstance(value, list | tuple | deque):
        for index, pair in enumerate(zip(list(value), raw, strict=False)):
            if (part := restored(*pair, lost, f"{path}[*]")) is not pair[0]:
                value = _replaced(value, index, part)
    return value


def _completed_record(value: Any, named: dict[str, Any], dumped: dict[str, Any]) -> dict[str, Any]:
    declared, stored, unset = getattr(value, "__pydantic_fields__", {}), {}, []
    for name, part in named.items():
        if isinstance(value, BaseModel) and name not in value.model_fields_set:
            # Validators never see a default, and many could not take this one.
            if part is None and name in declared and declared[name].default is None:
                continue
            unset.append(name)
        stored[_keys(value, name)[0]] = completed(part, dumped.get(name, _ABSENT))
    extras = getattr(value, "__pydantic_extra__", None)
    if extras is not None and (own := [key for key in stored if key not in extras]):
        stored[_DECLARED] = own
    return stored | {_UNSET: unset} if unset else stored


def _restore_record(
    value: Any, named: dict[str, Any], raw: dict[str, Any], lost: list[str], path: str
) -> None:
    left, extras = dict(raw), getattr(value, "__pydantic_extra__", None) or {}
    unset, declared = left.pop(_UNSET, None), left.pop(_DECLARED, None)
    if isinstance(declared, list):
        lost += [f"{path}.{key}" for key in extras if key in declared]
    for name, part in named.items():
        key = next((key for key in _keys(value, name) if key in left), None)
        if key is None:
            continue
        if (new := restored(part, left.pop(key), lost, f"{path}.{key}")) is not part:
            if name in extras:
                extras[name] = new
            else:
                object.__setattr__(value, name, new)
    lost += [f"{path}.{key}" for key in left]
    if isinstance(value, BaseModel) and isinstance(unset, list):
        for name, field in type(value).model_fields.items():
            # A field that someone has corrected since counts as set.
            if name in unset and (field.default_factory or field.default == named[name]):
                value.model_fields_set.discard(name)


def _keys(record: Any, name: str) -> list[str]:
    """The keys that pydantic reads a field from, in its order."""
    field = getattr(record, "__pydantic_fields__", {}).get(name)
    alias = field and field.validation_alias
    return [each for each in (*getattr(alias, "choices", [alias]), name) if isinstance(each, str)]


def _paired_keys(value: dict[Any, Any], written: dict[str, Any]) -> dict[Any, str]:
    """The JSON key for each key of a dict. A `TypedDict` may have another order, or fewer."""
    if len(value) == len(written) and not all(key in written for key in value):
        return dict(zip(value, written, strict=True))
    return {key: key for key in value if key in written}


def _rezoned(value: Any, text: str) -> Any:
    plain = without_zone(text)
    if plain is text:
        return value
    if isinstance(value, datetime | time) and value == type(value).fromisoformat(plain):
        return read_zoned(text)
    # Text that only looks like a zoned time.
    return text if isinstance(value, str) and value == plain else value


def _replaced(sequence: Any, index: int, part: Any) -> Any:
    if not isinstance(sequence, tuple):
        sequence[index] = part
        return sequence
    return tuple.__new__(type(sequence), (*sequence[:index], part, *sequence[index + 1 :]))


def _jsonable(value: Any) -> Any:
    return zoned_text(value) or to_jsonable_python(value)
