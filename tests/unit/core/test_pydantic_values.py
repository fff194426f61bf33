import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Address
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretStr
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from fractor_django import PayloadError
from fractor_django.core.exceptions import UnknownField
from fractor_django.core.serialization.codec import codec_for, leniently

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")
AT = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)


class Line(BaseModel):
    sku: str
    count: int = 1


class Special(Line):
    note: str = "n"


class Aliased(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)
    first_name: str
    id: int = Field(validation_alias="_id", serialization_alias="out")
    owner: int = Field(alias="id")
    deep: int = Field(validation_alias=pydantic.AliasPath("a", 0))


class Rich(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    id: UUID = Field(default_factory=uuid4)
    price: Decimal
    day: date | str
    host: IPv4Address
    hidden: list[Line] = Field(exclude=True)
    pin: SecretStr
    nick: str | None = None

    @pydantic.field_validator("nick")
    @classmethod
    def stripped(cls, nick):
        return nick.strip()

    @pydantic.computed_field
    @cached_property
    def double(self) -> Decimal:
        return self.price * 2


class Page(BaseModel, Generic[T]):
    items: list[T]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    line: Line | None = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Tree(BaseModel):
    children: "list[Tree]" = []


class Encoded(BaseModel):
    blob: pydantic.Base64Bytes
    text: pydantic.Json[list[int]]


@pydantic.dataclasses.dataclass(frozen=True)
class Checked:
    size: int = Field(alias="Size", gt=0)
    pin: SecretStr | None = None


@dataclass(frozen=True)
class Arguments:
    line: Line | None
    checked: list[Checked]


class Packed(msgspec.Struct, frozen=True, rename="upper"):
    line: Line
    checked: Checked | None


class Span(NamedTuple):
    start: datetime


class Row(TypedDict):
    size: int


def holding(annotation, value, **config):
    model = pydantic.create_model("Holder", __config__=ConfigDict(**config), part=(annotation, ...))
    return model, model(part=value)


RICH = Rich(
    price=Decimal("1.10"),
    day=date(2030, 1, 1),
    host=IPv4Address("192.0.2.1"),
    hidden=[Line(sku="a")],
    pin=SecretStr("hunter22"),
)
LINE, CHECKED = Line(sku="a"), Checked(Size=1, pin="hunter22")
STORABLE = [
    (Line, LINE),
    (dict[str, list[Line | None]], {"a": [LINE, None]}),
    (Aliased, Aliased.model_validate({"firstName": "a", "_id": 1, "id": 2, "a": [3]})),
    (Rich, RICH),
    (Page[Line], Page[Line](items=[LINE])),
    (Open, Open(line=LINE, more={"a": [1]})),
    (RootModel[list[Cat | Line]], RootModel[list[Cat | Line]]([LINE, Cat(lives=9)])),
    (Tree, Tree(children=[Tree()])),
    (Encoded, Encoded(blob=b"/w==", text="[1]")),
    (Checked, CHECKED),
    (Arguments, Arguments(LINE, [CHECKED])),
    (Packed, Packed(LINE, CHECKED)),
    (SecretStr, SecretStr("hunter22")),
    (pydantic.Secret[date], pydantic.Secret[date](date(2030, 1, 1))),
    (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
    holding(dict[int, list[pydantic.SecretBytes]], {1: [b"hunter22"]}),
    holding(set[SecretStr], {"hunter22"}),
    holding(dict[datetime, int], {AT: 1}),
    holding(datetime, AT, strict=True),
    holding(tuple[Span, frozenset[datetime], time], ([AT], {AT}, AT.timetz())),
    holding(str, "2030-01-01T09:00:00+01:00[Europe/Berlin]"),
    holding(list[Checked], [CHECKED]),
]


@pytest.mark.parametrize(("annotation", "value"), STORABLE)
def test_a_value_comes_back_as_it_was(annotation, value):
    codec = codec_for(annotation)
    back = codec.decode(codec.encode(value))
    assert back == value
    assert repr(back) == repr(value)


def test_a_value_that_pydantic_holds_in_another_class_is_equal():
    for annotation, value in [
        holding(dict[datetime, datetime], {datetime.now(UTC): datetime.now(UTC)}),
        holding(Any, [np.int64(1)]),
        (Page[int], Page(items=[1])),
    ]:
        assert codec_for(annotation).decode(codec_for(annotation).encode(value)) == value


def test_it_is_known_which_fields_were_set():
    back = codec_for(Rich).decode(codec_for(Rich).encode(RICH))
    assert back.model_fields_set == RICH.model_fields_set
    corrected = json.loads(codec_for(Line).encode(LINE)) | {"count": 2}
    assert codec_for(Line).decode(json.dumps(corrected)).model_fields_set == {"sku", "count"}


class Doubling(BaseModel):
    size: int

    @pydantic.field_validator("size")
    @classmethod
    def doubled(cls, size):
        return size * 2


class Private(BaseModel):
    _seen: int = 0


def with_private():
    value = Private()
    value._seen = 1
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (list[Line], [Special(sku="a")], "`$[0].note` would be dropped"),
        (Line, type("Same", (Line,), {"__module__": __name__})(sku="a"), "`$` is a Same"),
        (*holding(Line, Special(sku="a")), "`$.part.note`"),
        (Doubling, Doubling(size=1), "`$.size` would come back as 4"),
        (Private, with_private(), "`$._seen`"),
        (Line, Line.model_construct(sku=1), "`Line.sku`"),
        (Line, {"sku": "a"}, "Pass a Line"),
        (Any, {"a": RICH}, "annotate it as Rich"),
        (Any, [SecretStr("hunter22")], "`$[0]` is a SecretStr"),
        (*holding(Any, date(2030, 1, 1)), "`$.part` is a date"),
        (*holding(float | None, float("nan")), "`$.part` is nan"),
        (*holding(bytes, b"\xff"), "field `part`"),
        (*holding(range, range(1), arbitrary_types_allowed=True), "field `part`"),
    ],
)
def test_what_would_change_is_refused_by_name(annotation, value, said):
    with pytest.raises(PayloadError) as caught:
        codec_for(annotation).encode(value)
    assert said in str(caught.value)
    assert "hunter22" not in str(caught.value)


LOST = {"sku": "a", "lost": 1}


@pytest.mark.parametrize(
    ("annotation", "stored", "path"),
    [
        (Line, LOST, "$.lost"),
        (Page[Line], {"items": [LOST]}, "$.items[*].lost"),
        (Open, {"line": LOST, "more": 1}, "$.line.lost"),
        (RootModel[dict[int, Cat | Line]], {"1": LOST}, "$.1.lost"),
        (Arguments, {"line": LOST, "checked": []}, "$.line.lost"),
        (list[Checked], [{"Size": 1, "lost": 1}], "$[0].lost"),
        (Page[Row], {"items": [{"size": 1, "lost": 1}]}, "$.items[*].lost"),
        (holding(int, 1, extra="forbid")[0], {"part": 1, "lost": 1}, "$.lost"),
    ],
)
def test_a_stored_field_is_never_dropped(annotation, stored, path):
    codec, text = codec_for(annotation), json.dumps(stored)
    assert codec.has_fields and codec.may_drop(text)
    with pytest.raises(UnknownField) as caught:
        codec.decode(text)
    assert f"`{path}`" in str(caught.value)
    assert "lost" not in codec.encode(leniently(codec.decode, text))


def test_a_renamed_field_is_unknown_and_a_changed_type_is_not():
    with pytest.raises(UnknownField, match=r"\$\.code"):
        codec_for(Line).decode('{"code": "a"}')
    with pytest.raises(PayloadError, match=r"Line\.sku") as caught:
        codec_for(Line).decode('{"sku": []}')
    assert not isinstance(caught.value, UnknownField)


def test_a_renamed_field_does_not_pass_for_an_extra():
    class Renamed(BaseModel, extra="allow"):
        row: Line | None = None

    text = codec_for(Open).encode(Open(line=LINE, more=1))
    with pytest.raises(UnknownField, match=r"`\$\.line`"):
        codec_for(Renamed).decode(text)
    upgraded = json.loads(text)
    upgraded["row"] = upgraded.pop("line")
    assert codec_for(Renamed).decode(json.dumps(upgraded)) == Renamed(row=LINE, more=1)


def test_a_union_of_models_is_told_how_to_be_stored():
    with pytest.raises(PayloadError, match="RootModel"):
        codec_for(Cat | Line)
