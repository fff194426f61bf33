"""Masks secrets. Every text and value of a user's that a page shows goes through `Secrets`."""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
from django.db.models import Case, OuterRef, When
from django.db.models.functions import Left
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext as _

from fractor_django.models import JobRun, Schedule, WorkflowRun, WorkItem
from fractor_django.models.page import input_page
from fractor_django.models.routing import EngineQuerySet
from fractor_django.store.backends.connect import database
from fractor_django.store.reads import dashboard
from fractor_django.store.states.packing import load_packed
from fractor_django.workflow.states import ItemState

from .secret_keys import secret_key_rule, sounds_secret

MASK = "*" * 20
#: The longest JSON text that a page shows, and the longest that a row of a list does.
LONGEST, PREVIEW = 200_000, 2_000
# Shorter values stay in texts: a `key` of 2 would mask every 2.
SHORTEST_SECRET = 4

#: How the text of a batch of elements starts.
PACKED = '{"spans":'

_PACKED_VALUES = re.compile(r'"values":"((?:[A-Za-z0-9+/=]{4})*)')
_OF_ITEM = ("input_json", "result_json", "checkpoint_json", "captured_json")
_OF_RUN = ("arguments_json", "captured_json", "parent__arguments_json", "root__arguments_json")
_STARTERS = ("parent_item", "parent__parent_item", "root__parent_item")


class Secrets:
    """The values under secret keys in some JSON texts, and those that `others` know."""

    def __init__(self, *texts: str | None, others: Collection["Secrets"] = ()) -> None:
        self.is_secret = secret_key_rule()
        self._texts, self._others = texts, others

    def including(self, text: str | None) -> "Secrets":
        """These secrets, and those of one more JSON text."""
        return Secrets(text, others=[self])

    def text(self, text: str | None) -> str:
        """Free text, with a mask for each secret that it quotes."""
        # The longest secret is tried first, as one may start with another.
        quoted = sorted((each for each in self._spellings if each in (text or "")), key=len)
        pattern = "|".join(map(re.escape, reversed(quoted)))
        return re.sub(pattern, MASK, text or "") if quoted else text or ""

    def shown(self, text: str | None, indent: int | None = 2) -> str | None:
        """JSON text for display, with a mask under each secret key and for each quoted secret."""
        if text is None:
            return None
        known = self if text in self._texts else self.including(text)
        if len(text := unpacked(text)) > LONGEST:
            return _("(%(size)s: too large to show)") % {"size": filesizeformat(len(text))}
        return dumped(known._masked(json.loads(text)), indent)

    def preview(self, start: str | None) -> str | None:
        """The result of `start_of`, on one line. A cut value cannot be parsed to mask it."""
        large = start is not None and max(len(start), len(unpacked(start))) > PREVIEW
        return _("(a large value)") if large else self.shown(start, None)

    def hides(self, key: str, value: Any) -> bool:
        """Whether a value is a secret, or is a text or a number that quotes one."""
        plain = not isinstance(value, dict | list)
        return self.is_secret(key) or (plain and self._masked(value) != value)

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                # A field's name stays, even where a password is the same word.
                key if key.isidentifier() and self.is_secret(key) else self.text(key): (
                    MASK if self.is_secret(key) else self._masked(part)
                )
                for key, part in value.items()
            }
        if isinstance(value, list):
            return [self._masked(part) for part in value]
        if isinstance(value, str):
            return self.text(value)
        return MASK if self._spellings and json.dumps(value) in self._spellings else value

    @cached_property
    def _spellings(self) -> set[str]:
        """Each secret as it is, and as a `repr`, JSON or a URL would quote it."""
        found = set[str]().union(*(other._spellings for other in self._others))
        for text in map(unpacked, filter(None, self._texts)):
            if "{" in text and len(text) <= LONGEST:
                for secret in self._within(json.loads(text, parse_int=str, parse_float=str)):
                    found |= {secret, repr(secret)[1:-1]}
                    found |= {json.dumps(secret, ensure_ascii=e)[1:-1] for e in (True, False)}
                    found |= {escape(secret, errors="replace") for escape in (quote, quote_plus)}
        return found

    def _within(self, value: Any, secret: bool = False) -> Iterator[str]:
        if isinstance(value, dict):
            for key, part in value.items():
                if key == "input_json" and isinstance(part, str):
                    # The job that starts a schedule's slot carries that schedule's input as text.
                    with suppress(ValueError):
                        part = json.loads(part, parse_int=str, parse_float=str)
                yield from self._within(part, secret or self.is_secret(key))
        elif isinstance(value, list):
            for part in value:
                yield from self._within(part, secret)
        elif secret and isinstance(value, str) and len(value) >= SHORTEST_SECRET:
            yield value


def secrets_of_items(item_ids: Collection[int], briefly: bool = False) -> defaultdict[int, Secrets]:
    """For each work item: the secrets of all that it stores, of its steps, and of its run.

    With `briefly`, a batch that has reported nothing gives only those of `first_elements`.
    """
    own = _own_texts(item_ids, briefly)
    runs = secrets_of_runs({run_id for run_id, _ in own.values() if run_id})
    found = {pk: Secrets(*texts, others=[runs[run_id]]) for pk, (run_id, texts) in own.items()}
    return defaultdict(Secrets, found)


def _own_texts(item_ids: Collection[int], briefly: bool) -> dict[int, tuple[Any, list[str]]]:
    """For each work item: its run's id, and the JSON texts of its columns and its steps."""
    items = WorkItem.objects.filter(id__in=item_ids)
    columns = (start_of(column, LONGEST) for column in _OF_ITEM)
    rows = list(items.values_list("id", "run_id", "last_failure", "progress_json", *columns))
    found, steps = {}, defaultdict(list)
    for pk, name, text in dashboard.step_values(database(), [row[0] for row in rows], PREVIEW):
        steps[pk].append(named(name, text))
    for pk, run_id, failure, progress, *texts in rows:
        if briefly and not (failure or progress) and (texts[0] or "").startswith(PACKED):
            texts = first_elements(texts[0])
        found[pk] = run_id, [*texts, *steps[pk]]
    return found


def secrets_of_schedules(schedule_ids: Collection[int]) -> defaultdict[int, Secrets]:
    """For each schedule: the secrets of its input and of its captured context."""
    columns = (start_of(column, LONGEST, False) for column in ("input_json", "captured_json"))
    rows = (
        EngineQuerySet[Schedule](Schedule).filter(id__in=schedule_ids).values_list("id", *columns)
    )
    return defaultdict(Secrets, {pk: Secrets(*texts) for pk, *texts in rows})


def named(name: str, text: str) -> str:
    """A step's or an event's value, for `Secrets`. Bare text has no key, so its name stands in."""
    return f'{{"secret": {text}}}' if text.startswith('"') and sounds_secret(name) else text


def first_elements(start: str) -> list[str]:
    """Those elements of a batch that are whole in its first `PREVIEW` characters, as JSON."""
    if not (values := _PACKED_VALUES.search(start[:PREVIEW])):
        return []
    stream = zlib.decompressobj()
    lines = stream.decompress(base64.b64decode(values[1]), PREVIEW).split(b"\n")
    return [line.decode() for line in (lines if stream.eof else lines[:-1])]


def secrets_of_runs(run_ids: Collection[int]) -> defaultdict[int, Secrets]:
    """For each run: the secrets of its arguments, its ancestors', and its single jobs' outputs.

    A child run also has those of the items that started it, its parent and its root.
    """
    texts = defaultdict[int, list[str]](list)
    runs = WorkflowRun.objects.filter(id__in=run_ids)
    starters: dict[int, set[int]] = {}
    for run_id, *row in runs.values_list(
        "id", *_STARTERS, *(start_of(c, LONGEST) for c in _OF_RUN)
    ):
        starters[run_id] = set(filter(None, row[: len(_STARTERS)]))
        texts[run_id] += row[len(_STARTERS) :]
    stored = _own_texts(set[int]().union(*starters.values()), briefly=False)
    above = defaultdict(Secrets, {pk: Secrets(*each) for pk, (_run, each) in stored.items()})
    # Jobs are looked up first, so that the planner stays off the items of a large map.
    jobs = JobRun.objects.filter(run__in=run_ids, total=1, succeeded=1).values("id")
    outputs = WorkItem.objects.filter(job__in=jobs, state=ItemState.SUCCEEDED)
    for run_id, output in outputs.values_list("run_id", start_of("result_json", LONGEST)):
        texts[run_id].append(output)
    found = defaultdict[int, Secrets](Secrets)
    for run_id, item_ids in starters.items():
        found[run_id] = Secrets(*texts[run_id], others=[above[pk] for pk in item_ids])
    return found


def unpacked(text: str) -> str:
    """A batch's compressed elements as a JSON list. Any other text is returned as it is."""
    if text.startswith(PACKED):
        with suppress(msgspec.DecodeError, zlib.error, UnicodeDecodeError):
            return f"[{','.join(load_packed(text).texts)}]"
    return text


def start_of(column: str, most: int = PREVIEW, of_item: bool = True) -> Left:
    """A query expression for enough of a column to tell whether it is longer than `most`."""
    if column == "input_json" and of_item:
        apart = When(input_json="", then=input_page(OuterRef("id")))
        return Left(Case(apart, default=column), most + 1)
    return Left(column, most + 1)


def dumped(value: Any, indent: int | None) -> str:
    """A value as JSON that can be sent as UTF-8, which a lone surrogate could not."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()
