"""Cancels, replays, discards and reruns. A large selection goes in pages, a transaction each."""

import json
from array import array
from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import iadd
from typing import Any, TypeVar

from django.db import Error as DatabaseError
from django.db.models import Q, QuerySet

from fractor_django import DefinitionError, PayloadError, ReplayRefused, Workflow
from fractor_django.core.loggers import logger
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import transact
from fractor_django.store.items import cancel, replay, run_now
from fractor_django.store.items.replay import Replayed
from fractor_django.store.items.replay_plan import RunCancelled
from fractor_django.workflow.arguments import encode_arguments
from fractor_django.workflow.job import JobName, name_of
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.kinds import for_kind

from .corrected_keys import corrected_fair_key
from .reading import in_own_schema

T = TypeVar("T")
PAGE = 2000


def cancel_items(items: QuerySet[WorkItem], kill: bool) -> int:
    return sum(_in_pages(partial(cancel.cancel_items, kill=kill), items))


def cancel_run(run: WorkflowRun, kill: bool) -> bool:
    return transact(lambda db: cancel.cancel_runs(db, [run.pk], kill)) > 0


def run_item_now(item: WorkItem) -> bool:
    return transact(lambda db: run_now.run_now(db, item.pk))


def replay_letters(letters: QuerySet[WorkItem]) -> int:
    return _count_or_raise(replay_what_can_be(letters))


def replay_what_can_be(letters: QuerySet[WorkItem]) -> Replayed:
    return reduce(iadd, _in_pages(replay.replay, letters), Replayed())


def discard(letters: QuerySet[WorkItem]) -> int:
    # A child run's letters are newer than its parent's, whose discard would drop them uncounted.
    return sum(_in_pages(replay.discard, letters, newest_first=True))


def replay_with(letter: DeadLetter, input: Any) -> int:
    return _count_or_raise(correct(letter, input))


def correct(letter: DeadLetter, input: Any) -> Replayed:
    spec, read = correctable_spec(letter), in_own_schema(letter)
    text = read(spec.input_codec.encode, spec.as_stored(input), spec.input_label)
    # The store knows an unchanged input only by its exact text. It then resumes a child run, and
    # refuses a debounced call that a later one has replaced.
    matters = Q(child_run__isnull=False) | Q(debounced=True)
    stored = (
        DeadLetter.objects.filter(matters, pk=letter.pk)
        .values_list("input_json", flat=True)
        .first()
    )
    if stored and read(_is_same_input, spec, stored, text):
        text = stored
    if spec.fair_by and (current := DeadLetter.objects.filter(pk=letter.pk).first()):
        key = read(corrected_fair_key, spec, current, text)
        return transact(lambda db: replay.replay_under_key(db, letter.pk, text, key))
    return transact(lambda db: replay.replay(db, [letter.pk], text))


def correctable_spec(letter: DeadLetter) -> JobSpec:
    """The spec whose `input_codec` a corrected input must pass. Raise if it takes none."""
    spec = registry.specs.get(letter.name)
    if spec is None:
        raise DefinitionError(f"This host has no code named {letter.name!r} to check an input by.")
    takes_input = spec.worker or letter.position is not None
    if not (takes_input and for_kind(spec, letter.kind).has_input):
        raise PayloadError(
            f"{spec.label} reads its run and has no input of its own to replace. "
            "Replay it as it is, or start a new run with other arguments."
        )
    return spec


def rerun_from(run: WorkflowRun, job: JobName) -> None:
    name = registry.job_in(run.name, run.graph, name_of(job))
    transact(lambda db: replay.rerun_from(db, run.pk, name))


def _is_same_input(spec: JobSpec, stored: str, text: str) -> bool:
    """Whether today's code encodes these two inputs alike, in any order of keys."""
    try:
        texts = [_encoded_anew(spec, each) for each in (stored, text)]
    except DatabaseError:
        raise
    except Exception:
        # An upgrade, or a record's own checks, may raise anything.
        return False
    # Compared as text, since Python takes 1, 1.0 and True for equal.
    return len({json.dumps(json.loads(each), sort_keys=True) for each in texts}) == 1


def _encoded_anew(spec: JobSpec, text: str) -> str:
    value = spec.decode_input(text)
    if isinstance(value, Workflow):
        # A workflow keeps the text that it came from, which lacks the defaults added since.
        return encode_arguments(type(value), vars(value))
    return spec.input_codec.encode(value)


def _count_or_raise(replayed: Replayed) -> int:
    """Raise only if nothing was replayed, as raising may roll the caller's transaction back."""
    # Passing over the letters of cancelled runs is routine for whoever replays all that there are.
    if not (replayed.count or all(isinstance(each, RunCancelled) for each in replayed.refusals)):
        raise ReplayRefused(replayed.why_not())
    if replayed.refusals:
        logger.warning("%s", replayed.why_not())
    return replayed.count


def _in_pages(
    change: Callable[..., T], items: QuerySet[WorkItem], newest_first: bool = False
) -> Iterator[T]:
    """Call `change(db, item_ids=...)` for each page of `items`, in a transaction of its own."""
    # All ids are read first, so that an item which dies again meanwhile is not taken twice. Not
    # by `iterator()`, whose server-side cursor fails behind PgBouncer.
    found = items.values_list("id", flat=True)
    ids = array("q", sorted(found, reverse=True) if newest_first else found)
    for at in range(0, len(ids), PAGE):
        yield transact(partial(change, item_ids=ids[at : at + PAGE].tolist()))
