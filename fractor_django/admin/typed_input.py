"""Checks JSON that a user typed into a form, and words what is wrong with it."""

import json
import re
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from fractor_django.core.serialization.codec import Codec
from fractor_django.insights.masking import Secrets

_EXPECTED = re.compile(r"Expected `([\w |]+)`, got `(\w+)`(?: - at `(\$.*)`)?")
_MISSING = re.compile(r"Object missing required field `(.*?)`(?: - at `(\$.*)`)?")


def checked_json(text: str) -> str:
    """Return `text` if it is JSON, or raise the form's error."""
    try:
        json.dumps(json.loads(text), allow_nan=False)
    except json.JSONDecodeError as error:
        problem = _(
            "This is not valid as JSON: see line %(line)d, column %(column)d. Text and keys go in "
            'double quotes, as in {"name": ["a", 1]}.'
        )
        raise forms.ValidationError(
            problem % {"line": error.lineno, "column": error.colno}
        ) from None
    except (ValueError, RecursionError):
        problem = _("This is not valid as JSON: a number is out of range, or it nests too deeply.")
        raise forms.ValidationError(problem) from None
    return text


def typed(codec: Codec, text: str, secrets: Secrets) -> Any:
    """Decode JSON as its type, or raise the form's error, in which `secrets` are masked."""
    try:
        value = codec.decode(text, _("This"))
        codec.encode(value, _("This"))
    except Exception as error:
        # A dataclass's own checks may raise anything, and quote anything.
        raise forms.ValidationError(secrets.including(text).text(_worded(str(error)))) from None
    return value


def _worded(message: str) -> str:
    """The two commonest of msgspec's errors in plain words. Any other stays as it is."""
    kinds = {
        "int": _("a whole number"),
        "float": _("a number"),
        "str": _("text"),
        "bool": _("true or false"),
        "array": _("a list"),
        "object": _("an object with keys"),
    }
    if found := _EXPECTED.search(message):
        wanted = _(" or ").join(kinds.get(each, each) for each in found[1].split(" | "))
        facts = {"wanted": wanted, "given": kinds.get(found[2], found[2])}
        said, place = _("It must be %(wanted)s, not %(given)s.") % facts, found[3]
    elif found := _MISSING.search(message):
        said, place = _("The key “%s” is missing.") % found[1], found[2]
    else:
        return message
    return f"{_('At %s:') % place} {said}" if place else said
