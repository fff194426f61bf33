"""Decides which keys of stored JSON hold secrets."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from fractor_django.registry import registry
from fractor_django.workflow.arguments import arguments_of

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# The words of Django's debug page. It takes them anywhere in a name, and so masks `author`.
_ANYWHERE = re.compile(
    r"pass_?(word|wd|phrase|code)|secret|token(?!i[sz])|signature|credential|cookie"
    r"|authori[sz]ation|authenticat|api_?key"
)
_WORD = re.compile(
    r"pwd|api.*|auth(?!or).*|key(?!word|board|note|frame|stroke).*"
    r"|pass(?!enger|ed|age|ive|ing).*|.*(key|pass|auth|api)s?"
)
_HARMLESS = re.compile(r"(by|com|over|sur|tres)pass|(mon|don|tur|hoc|joc|whis)keys?")


def secret_key_rule() -> Callable[[str], bool]:
    """The test of a key: its own words, or those of a field that is stored under it."""
    return _rule(tuple(registry.specs.values()))


@lru_cache(maxsize=4096)
def sounds_secret(name: str) -> bool:
    """Whether a name by itself says that it holds a secret."""
    words = (word.lower() for word in _WORDS.findall(name))
    return bool(_ANYWHERE.search(name.lower())) or any(
        _WORD.fullmatch(word) and not _HARMLESS.fullmatch(word) for word in words
    )


@lru_cache(maxsize=1)
def _rule(specs: tuple[Any, ...]) -> Callable[[str], bool]:
    types = [
        kind
        for spec in specs
        for kind in (spec.signature.input, spec.signature.output, spec.stored_type)
    ]
    for definition in registry.workflows.values():
        types += [argument.annotation for argument in arguments_of(definition.cls).values()]
    seen: set[type] = set()
    fields = (names for kind in types for names in _renamed_fields(kind, seen))
    aliases = {name for names in fields if any(map(sounds_secret, names)) for name in names}
    return lambda key: key in aliases or sounds_secret(key)


def _renamed_fields(annotation: Any, seen: set[type]) -> Iterator[list[str]]:
    """All the names of each field, at any depth of a type, that may have more than one."""
    parts, cls = list(get_args(annotation)), get_origin(annotation) or annotation
    if hasattr(annotation, "__value__"):
        # A `type` statement may refer to itself.
        parts += [] if annotation in seen else [annotation.__value__]
        seen.add(annotation)
    elif isinstance(cls, type) and cls not in seen:
        seen.add(cls)
        if declared := getattr(cls, "__pydantic_fields__", None):
            for name, field in declared.items():
                read = getattr(field.validation_alias, "choices", [field.validation_alias])
                names = (name, field.alias, field.serialization_alias, *read)
                yield [each for each in names if isinstance(each, str)]
                parts.append(field.annotation)
        else:
            if issubclass(cls, msgspec.Struct):
                pairs = zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
                yield from map(list, pairs)
            with suppress(NameError, TypeError):
                parts += get_type_hints(cls).values()
    for part in parts:
        yield from _renamed_fields(part, seen)
