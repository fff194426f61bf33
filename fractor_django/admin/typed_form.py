"""A form built from typed arguments: a workflow's, or the fields of an event."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin
from uuid import UUID

from django import forms
from django.utils.translation import gettext as _

from fractor_django.core.serialization.codec import codec_for
from fractor_django.core.serialization.dumping import to_json
from fractor_django.core.serialization.entry import field_types, is_secret_text, is_url
from fractor_django.insights.masking import Secrets
from fractor_django.insights.secret_keys import sounds_secret
from fractor_django.workflow.arguments import Argument

from .typed_input import checked_json, typed

_PLAIN: dict[Any, tuple[type[forms.Field], str]] = {
    str: (forms.CharField, "text"),
    int: (forms.IntegerField, "number"),
    float: (forms.FloatField, "number"),
    Decimal: (forms.DecimalField, "number"),
    date: (forms.DateField, "date"),
    datetime: (forms.DateTimeField, "datetime-local"),
    UUID: (forms.UUIDField, "text"),
}
_EMPTY = {str: '""', dict: "{}"} | dict.fromkeys((list, set, frozenset), "[]")
# Ends the name of the field that says what a blank argument means. No argument's name has a dash.
_BLANK = "-blank"


class _Lines(forms.CharField):
    """A list of texts: one a line, or as JSON. Its value is JSON, unless nothing was typed."""

    def to_python(self, value: Any) -> Any:
        with suppress(ValueError, RecursionError):
            listed = json.loads(value or "")
            if isinstance(listed, list) and all(isinstance(each, str) for each in listed):
                return value
        lines = [line.strip() for line in (value or "").splitlines() if line.strip()]
        return json.dumps(lines) if value else ""


class _Json(forms.CharField):
    """A field whose text is JSON already."""

    def to_python(self, value: Any) -> Any:
        return checked_json(value) if value else ""


class Entry(NamedTuple):
    """An argument as the page lays it out. `blank` chooses what its empty field stands for."""

    field: forms.BoundField
    blank: forms.BoundField | None
    required: bool


class TypedForm(forms.Form):
    """A form for the arguments of `build`. Once valid, `instance` is what that has made of them."""

    def __init__(
        self, owner: str, arguments: dict[str, Argument], build: Callable[..., Any], data: Any
    ) -> None:
        # The prefix keeps an argument's name from clashing with a field that the page posts.
        super().__init__(data, prefix="argument", label_suffix="")
        self._owner, self._arguments, self._build = owner, arguments, build
        self.instance: Any = None
        for name, argument in self._arguments.items():
            self.fields.update(_fields(name, argument))

    def entries(self) -> Iterator[Entry]:
        """The fields, by argument."""
        for name, argument in self._arguments.items():
            blank = self[name + _BLANK] if name + _BLANK in self.fields else None
            yield Entry(self[name], blank, _needs_a_value(argument))

    def full_clean(self) -> None:
        super().full_clean()
        if not self.is_bound:
            return
        posted = {key.removeprefix("argument-") for key in self.data if key.startswith("argument-")}
        for name in sorted(posted - self.fields.keys()):
            # The page may have been opened before a deploy that renamed the argument.
            facts = {"owner": self._owner, "name": name}
            self.add_error(None, _("%(owner)s has no argument “%(name)s”.") % facts)
        texts = {name: text for name in self._arguments if (text := self._json_of(name))}
        secrets = Secrets(*(f"{{{json.dumps(name)}: {text}}}" for name, text in texts.items()))
        values: dict[str, Any] = {}
        for name, text in texts.items():
            try:
                values[name] = typed(codec_for(self._arguments[name].annotation), text, secrets)
            except forms.ValidationError as error:
                self.add_error(name, error)
        if not self.errors:
            try:
                self.instance = self._build(**values)
            except Exception as error:
                # A record's own checks may raise anything.
                self.add_error(None, secrets.text(str(error)))

    def _json_of(self, name: str) -> str | None:
        """The JSON that was chosen for an argument. `None` stands for its default, or an error."""
        if name not in self.cleaned_data:
            return None
        value, field, argument = self.cleaned_data[name], self.fields[name], self._arguments[name]
        if value not in field.empty_values:
            is_json = isinstance(field, _Json | _Lines | forms.ChoiceField)
            return value if is_json else to_json(value).decode()
        if meant := self.cleaned_data.get(name + _BLANK):
            return str(meant)
        if _needs_a_value(argument):
            self.add_error(name, field.error_messages["required"])
            return None
        return "null" if argument.required else None


def _needs_a_value(argument: Argument) -> bool:
    return argument.required and not _bare(argument.annotation)[1]


def _fields(name: str, argument: Argument) -> dict[str, forms.Field]:
    """An argument's field, and another for what blank means where that could be several things."""
    kind, optional = _bare(argument.annotation)
    default = (
        None if argument.required else codec_for(argument.annotation).encode(argument.default())
    )
    secret = is_secret_text(kind) or sounds_secret(name)
    choices = [(json.dumps(value), label) for value, label in _choices(kind)]
    # The first meaning is posted as nothing. Each other one is posted as its JSON.
    if default is None:
        meanings = [("", _("None") if optional else "—")]
    else:
        labels = dict([*choices, ("null", _("None"))])
        text = labels.get(json.dumps(json.loads(default))) or Secrets().shown(default, None)
        meanings = [("", _("The default") if secret else _("The default: %s") % text)]
        meanings += [("null", _("None"))] if optional and default != "null" else []
    if choices:
        return {name: forms.ChoiceField(label=name, required=False, choices=meanings + choices)}
    empty = _EMPTY.get(get_origin(kind) or kind)
    meanings += [(empty, _("Empty: %s") % empty)] if empty and empty != default else []
    field = _field_for(kind, secret)
    field.label, field.required = name, False
    if len(meanings) == 1:
        if not _needs_a_value(argument):
            field.help_text += f" · {meanings[0][1]}"
        return {name: field}
    blank = forms.ChoiceField(label=_("If left blank"), required=False, choices=meanings)
    return {name: field, name + _BLANK: blank}


def _field_for(kind: Any, secret: bool) -> forms.Field:
    if is_secret_text(kind) or (secret and kind is str):
        hidden = forms.PasswordInput({"autocomplete": "off"})
        return forms.CharField(strip=False, widget=hidden, help_text=_("secret text"))
    if _is_text(kind):
        return forms.CharField(strip=kind is not str, help_text=_("text"))
    if kind in _PLAIN:
        make, input_type = _PLAIN[kind]
        words = {int: _("a whole number"), date: _("a date"), datetime: _("a date and time")}
        field = make(help_text=words.get(kind, "UUID" if kind is UUID else _("a number")))
        field.widget.input_type = input_type
        return field
    box = forms.Textarea({"rows": 3, "spellcheck": "false"})
    if get_origin(kind) is list and any(map(_is_text, get_args(kind))):
        return _Lines(widget=box, help_text=_("a list, one a line"))
    if names := field_types(kind):
        box.attrs["placeholder"] = json.dumps(dict.fromkeys(names, "..."))
    return _Json(widget=box, help_text=_("%s, as JSON") % _short_name(kind))


def _short_name(kind: Any) -> str:
    """A type as its author wrote it, without the modules."""
    if parts := get_args(kind):
        names = [_short_name(part) for part in parts]
        union = get_origin(kind) in (Union, UnionType)
        return (
            " | ".join(names) if union else f"{_short_name(get_origin(kind))}[{', '.join(names)}]"
        )
    return "None" if kind is NoneType else str(getattr(kind, "__name__", kind))


def _choices(kind: Any) -> list[tuple[Any, str]]:
    if kind is bool:
        return [(True, _("Yes")), (False, _("No"))]
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [(member.value, getattr(member, "label", member.name)) for member in kind]
    return [(value, str(value)) for value in get_args(kind)] if get_origin(kind) is Literal else []


def _is_text(kind: Any) -> bool:
    return kind is str or is_url(kind) or (isinstance(kind, type) and issubclass(kind, PurePath))


def _bare(annotation: Any) -> tuple[Any, bool]:
    """The type without `Annotated` and `| None`, and whether it takes `None`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _bare(parts[0])
    if origin in (Union, UnionType) and NoneType in parts:
        others = [part for part in parts if part is not NoneType]
        return _bare(others[0])[0] if len(others) == 1 else annotation, True
    return annotation, False
