"""Searches rows for text as pages show it, so that all can be found but what is masked."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

from django.db.models import Model, QuerySet

from fractor_django.insights.masking import (
    LONGEST,
    PACKED,
    PREVIEW,
    Secrets,
    secrets_of_items,
    secrets_of_runs,
    secrets_of_schedules,
    start_of,
    unpacked,
)
from fractor_django.models import Failure, Schedule, WorkflowRun, WorkItem
from fractor_django.store.states.packing import load_packed
from fractor_django.workflow.states import Kind

from .failures import mask_message

_CHUNK, _LONG_CHUNK, _CANDIDATES = 500, 10, 60
#: A page's search stops after this many characters of values that are too long for a row.
LONG_TEXT = 2_000_000
# Each such value is a second read, and counts for at least this many.
_LEAST_COST = 10_000
_LAYOUT = re.compile(r"[\s\\…]+")
_PUNCTUATION = re.compile(r"\W+")


class Phrase:
    """What a user typed. Case, white space and JSON's backslashes do not count."""

    def __init__(self, text: str) -> None:
        self._text = _LAYOUT.sub("", _folded(text))
        self._words = re.findall(r"\w+", _folded(text))
        self._stretches = [_PUNCTUATION.sub("", part) for part in _folded(text).split("*")]

    def is_in(self, shown: Iterable[str | None]) -> bool:
        """Whether a row that shows these texts matches."""
        return self._text in _LAYOUT.sub("", _folded("".join(filter(None, shown))))

    def may_be_in(self, stored: str) -> bool:
        """A quick test of text that is not masked or laid out yet. It never misses a match."""
        folded = _folded(stored)
        if "\\u" in stored:
            return True
        if not all(word in folded for word in self._words):
            return False
        # Words such as `number` and `3` are in most rows, but seldom side by side.
        letters = _PUNCTUATION.sub("", folded)
        return all(stretch in letters for stretch in self._stretches)


class Found(NamedTuple):
    """The ids that match, among the first `read` of those that were given."""

    ids: list[int]
    read: int


class Search:
    """A search of one model's rows. A subclass says which texts its pages show."""

    model: ClassVar[type[Model]]
    #: The columns of plain text, with the name first, and those of JSON.
    plain: ClassVar[tuple[str, ...]]
    values: ClassVar[tuple[str, ...]]

    def __init__(self, text: str) -> None:
        self.phrase = Phrase(text)
        #: For each batch that was found by an element: that element, as it is shown.
        self.elements: dict[int, str] = {}

    def among(self, ids: list[int], enough: int | None = None) -> Found:
        """The matches, in order. With `enough`, it may stop there, or at `LONG_TEXT`."""
        found: list[int] = []
        read = long_text = 0
        for rows, size in self._batches(ids):
            read, long_text = read + size, long_text + sum(row.long for row in rows)
            likely = [row for row in rows if self.phrase.may_be_in(row.stored)]
            for at in range(0, len(likely), _CANDIDATES):
                found += self._confirmed(likely[at : at + _CANDIDATES])
                if enough and len(found) >= enough:
                    return Found(found, read)
            if enough and long_text > LONG_TEXT:
                break
        return Found(found, read)

    def _secrets(self, ids: Collection[int]) -> dict[int, Secrets]:
        raise NotImplementedError

    def _plain_texts(self, columns: dict[str, Any], secrets: Secrets) -> list[str | None]:
        return [columns["name"], f"#{columns['id']}", columns["state"], columns["queue"]]

    def _rows(self, ids: list[int]) -> QuerySet[Any]:
        return self.model._base_manager.filter(id__in=ids)

    def _matching_element(self, batches: list[str], secrets: Secrets) -> str | None:
        for text in (each for batch in batches for each in load_packed(batch).texts):
            likely = len(text) <= LONGEST and self.phrase.may_be_in(text)
            if likely and self.phrase.is_in([shown := secrets.shown(text, None)]):
                return shown
        return None

    def _confirmed(self, rows: list["_Row"]) -> Iterator[int]:
        secrets = self._secrets([row.columns[0] for row in rows])
        for row in rows:
            columns = dict(zip(("id", *self.plain, *self.values), row.columns, strict=True))
            known = secrets[columns["id"]]
            values = [columns[name] or "" for name in self.values]
            if columns.get("kind") == Kind.BATCH:
                batches, values = [text for text in values if text.startswith(PACKED)], []
                if element := self._matching_element(batches, known):
                    self.elements[columns["id"]] = element
                    yield columns["id"]
                    continue
            values = [text for text in values if len(text) <= LONGEST]
            shown = [known.shown(text, None) for text in values if text]
            if self.phrase.is_in([*self._plain_texts(columns, known), *shown]):
                yield columns["id"]

    def _batches(self, ids: list[int]) -> Iterator[tuple[list["_Row"], int]]:
        """Rows in the order of `ids`, with how many ids each batch covers. Some may be gone."""
        for at in range(0, len(ids), _CHUNK):
            chunk = ids[at : at + _CHUNK]
            rows = self._load(chunk, PREVIEW)
            cut = [pk for pk in chunk if pk in rows and rows[pk].long]
            while chunk:
                # Long values are read a few at a time, so that the search can stop between them.
                now, cut = cut[:_LONG_CHUNK], cut[_LONG_CHUNK:]
                rows |= self._load(now, LONGEST) if now else {}
                size = chunk.index(cut[0]) if cut else len(chunk)
                yield [rows[pk] for pk in chunk[:size] if pk in rows], size
                chunk = chunk[size:]

    def _load(self, ids: list[int], most: int) -> dict[int, "_Row"]:
        starts = [start_of(name, most, self.model is WorkItem) for name in self.values]
        loaded, first = {}, 1 + len(self.plain)
        for row in self._rows(ids).values_list("id", *self.plain, *starts):
            cut = [text for text in row[first:] if len(text or "") > LONGEST]
            if any(text.startswith(PACKED) for text in cut):
                # The bound is for each element of a batch, and not for all of them.
                row = (
                    self._rows(row[:1]).values_list("id", *self.plain, *self.values).first() or row
                )
            values = [unpacked(text or "") for text in row[first:]]
            longest = max(map(len, (*values, *filter(None, row[first:]))))
            stored = " ".join([row[1], str(row[0]), *filter(None, row[2:first]), *values])
            loaded[row[0]] = _Row(row, stored, max(longest, _LEAST_COST) * (longest > PREVIEW))
        return loaded


class ItemSearch(Search):
    """Searches work items: their names, inputs, results and last errors."""

    model = WorkItem
    _FAILURE = ("error_class", "error_message", "error_code", "error_category", "context_json")
    plain: ClassVar[tuple[str, ...]] = (
        *("name", "state", "queue", "kind", "unique_key", "held_by"),
        *(f"last_failure__{name}" for name in _FAILURE),
    )
    values: ClassVar[tuple[str, ...]] = ("input_json", "result_json")

    def _secrets(self, ids: Collection[int]) -> dict[int, Secrets]:
        return secrets_of_items(ids)

    def _plain_texts(self, columns: dict[str, Any], secrets: Secrets) -> list[str | None]:
        texts = super()._plain_texts(columns, secrets)
        texts += [secrets.text(columns[name]) for name in ("unique_key", "held_by")]
        texts += [columns["kind"]] if columns["kind"] != "work" else []
        failure = Failure(**{name: columns[f"last_failure__{name}"] for name in self._FAILURE})
        if failure.error_category:
            mask_message(failure, secrets)
            texts += [str(failure), failure.error_category, failure.error_code]
            texts.append(secrets.shown(failure.context_json, None))
        return texts


class WaitingSearch(ItemSearch):
    """Searches waiting items, which also show their event's name and their run's arguments."""

    plain = (*ItemSearch.plain, "records__name")
    values = ("input_json", "run__arguments_json")

    def _rows(self, ids: list[int]) -> QuerySet[Any]:
        return super()._rows(ids).filter(records__state="waiting")

    def _plain_texts(self, columns: dict[str, Any], secrets: Secrets) -> list[str | None]:
        return [*super()._plain_texts(columns, secrets), secrets.text(columns["records__name"])]


class ScheduleSearch(Search):
    """Searches schedules: their names, targets, times, errors and inputs."""

    model = Schedule
    plain = ("name", "scope", "target", "expression", "tz", "error")
    values = ("input_json",)

    def _secrets(self, ids: Collection[int]) -> dict[int, Secrets]:
        return secrets_of_schedules(ids)

    def _plain_texts(self, columns: dict[str, Any], secrets: Secrets) -> list[str | None]:
        return [secrets.text(columns[name]) for name in self.plain]


class RunSearch(Search):
    """Searches runs: their names and arguments."""

    model = WorkflowRun
    plain = ("name", "state", "queue")
    values = ("arguments_json",)

    def _secrets(self, ids: Collection[int]) -> dict[int, Secrets]:
        return secrets_of_runs(ids)


class _Row(NamedTuple):
    """A row's columns, all of them as one text, and what its long values count for."""

    columns: tuple[Any, ...]
    stored: str
    long: int


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
