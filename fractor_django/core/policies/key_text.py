"""Turns what a key function returns into the text of its key."""

import re
from functools import cache
from inspect import isroutine
from typing import Any

from fractor_django.core.loggers import logger

_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+>")


class UnusableKey(ValueError):
    """A value whose text would not be the same each time for the same thing."""


def key_text(key: Any) -> str:
    if isinstance(key, str | int):
        return str(key)
    return str(_stable(key))


@cache
def warn_of_none(option: str, owner: str) -> None:
    logger.warning(
        'The %s of %s gave None. That does not lift the limit: all such work shares the key "None".'
        " Return a text of your own for it.",
        *(option, owner),
    )


def _stable(key: Any) -> Any:
    if type(key) in (tuple, list):
        return type(key)(map(_stable, key))
    # A model instance's own text is a name that two rows may share. This layer imports no Django.
    model = getattr(getattr(key, "_meta", None), "concrete_model", None)
    if model and not isinstance(key, type):
        if key.pk is None:
            raise UnusableKey(f"this {model.__name__} is not saved, so it has no identity.")
        return f"{model._meta.label} {key.pk}"
    if not isinstance(key, str) and (_ADDRESS.fullmatch(str(key)) or isroutine(key)):
        raise UnusableKey(
            f"{str(key)[:100]} differs in each call. "
            "Give text, an id or a saved model instance, from a plain def."
        )
    return key
