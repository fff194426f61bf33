"""The text in which one work item holds a batch of a map's elements, or their results.

A succeeded batch's result is the next stage's input as it stands, so the supervisor passes it on
without opening it. The values are compressed, as each stage keeps its own copy of them.
"""

import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import msgspec

from .outcomes import Part

_DIGITS = 10
#: An element's place: the position of the item that gave it, its number among what that item
#: gave, and its `each_index`.
Place = tuple[str, int, int]
#: A place and the number of places that follow from it, itself included.
_Span = tuple[str, int, int, int]


class Elements(NamedTuple):
    """Elements of a map in the order of their places, each with its JSON text."""

    places: list[Place]
    texts: list[str]

    @classmethod
    def in_a_row(cls, prefix: str, first: int, index: int, texts: list[str]) -> "Elements":
        return cls(list(_places([(prefix, first, index, len(texts))])), texts)

    def at(self, offsets: Sequence[int]) -> "Elements":
        return Elements([self.places[n] for n in offsets], [self.texts[n] for n in offsets])

    def cut(self, start: int, stop: int | None = None) -> "Elements":
        return Elements(self.places[start:stop], self.texts[start:stop])

    def extend(self, other: "Elements") -> None:
        self.places.extend(other.places)
        self.texts.extend(other.texts)


class Packed(msgspec.Struct, frozen=True, omit_defaults=True):
    """Packed elements. A result also has `left`: the elements of the input that did not succeed."""

    spans: list[_Span]
    values: bytes
    left: list[Part] = []

    @property
    def size(self) -> int:
        return sum(span[3] for span in self.spans)

    @property
    def places(self) -> list[Place]:
        return list(_places(self.spans))

    @property
    def texts(self) -> list[str]:
        return zlib.decompress(self.values).decode().split("\n") if self.spans else []

    @property
    def elements(self) -> Elements:
        return Elements(self.places, self.texts)

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


load_packed = msgspec.json.Decoder(Packed).decode


def pack(elements: Elements, left: Iterable[Part] = ()) -> Packed:
    values = zlib.compress("\n".join(elements.texts).encode(), 1)
    return Packed(_spans(elements.places), values, list(left))


def paired(input_json: str, result_json: str) -> list[tuple[str, str]]:
    """The JSON of each succeeded element of a batch, with that of its result."""
    given, result = load_packed(input_json), load_packed(result_json)
    inputs = dict(zip(*given.elements, strict=True))
    return [(inputs[place], text) for place, text in zip(*result.elements, strict=True)]


def position_of(place: Place) -> str:
    return f"{place[0]}{place[1]:0{_DIGITS}d}"


def place_of(position: str, each_index: int) -> Place:
    return position[:-_DIGITS], int(position[-_DIGITS:]), each_index


def _places(spans: list[_Span]) -> Iterator[Place]:
    return chain.from_iterable(
        zip(repeat(prefix), range(first, first + count), range(index, index + count))
        for prefix, first, index, count in spans
    )


def _spans(places: list[Place]) -> list[_Span]:
    spans, start = [], 0
    while start < len(places):
        prefix, first, index = places[start]
        # Places only rise, so once one is out of step with the first, all later ones are.
        count = bisect_left(
            range(len(places) - start),
            True,
            key=lambda n: places[start + n] != (prefix, first + n, index + n),
        )
        spans.append((prefix, first, index, count))
        start += count
    return spans
