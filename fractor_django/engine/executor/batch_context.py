"""The `ctx` of a batch, and that of each element in it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

from fractor_django.core.exceptions import ContextError
from fractor_django.store.reads.sequences import query
from fractor_django.store.reads.shared import Reads
from fractor_django.store.reads.views import RunView
from fractor_django.store.states.outcomes import (
    AFTER_COMMIT,
    Claim,
    Divided,
    Failed,
    Outcome,
    Part,
    Released,
    Succeeded,
)
from fractor_django.store.states.packing import Elements, Place, load_packed, pack, position_of
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.states import Kind

from .context import JobContext


class ElementContext(JobContext):
    """The context of one of the elements that a work item holds. They share its row."""

    # Only a dead element can be corrected, and that has a row of its own.
    corrected = False

    def __init__(self, batch: JobContext, arguments: Any, place: Place, text: str) -> None:
        self.claim, self.spec, self._view = batch.claim, batch.spec, batch._view
        self.reads, self.snoozer, self.arguments = batch.reads, batch.snoozer, arguments
        self.place, self.text = place, text

    @property
    def each_index(self) -> int:
        return self.place[2]

    @property
    def position(self) -> str:
        return position_of(self.place)

    @property
    def _input_text(self) -> str:
        return self.text

    def stored_input(self) -> Any:
        return self.spec.decode_input(self.text)

    @property
    def last_checkpoint(self) -> None:
        return None

    def checkpoint(self, value: Any) -> None:
        """The row's one checkpoint could be mistaken for another element's."""

    def work_input(self) -> Any:
        return self.spec.input(self) if self.spec.input else self.each_value


class BatchContext(JobContext):
    """The context of an attempt at several elements. `claim` is the first of its claims.

    `outcomes` has, by offset, the outcome of each element that gave no result.
    """

    #: Whether all the elements have been decoded at once, and were found to fit.
    is_decoded = False

    def __init__(self, claim: Claim, spec: JobSpec, view: RunView | None, reads: Reads) -> None:
        super().__init__(claim, spec, view, reads)
        self.results: dict[int, str] = {}
        self.outcomes: dict[int, Outcome] = {}
        #: The contexts of the works that `process_batch` has been given.
        self.working: Sequence[JobContext] = ()

    @cached_property
    def elements(self) -> Sequence[JobContext]:
        raise NotImplementedError

    def success(self) -> Succeeded:
        """The outcome that stands for `results` and `outcomes` until the attempt has ended."""
        raise NotImplementedError

    @property
    def each_value(self) -> Any:
        raise _of_one("each_value", "Each work has its input.")

    @property
    def each_index(self) -> int:
        raise _of_one("each_index", "Put the number in the element.")

    @property
    def corrected(self) -> bool:
        raise _of_one("corrected", "Check every input.")

    @property
    def idempotency_key(self) -> str:
        raise _of_one("idempotency_key", "Use ctx.idempotency_keys, which has one for each work.")

    @property
    def idempotency_keys(self) -> list[str]:
        return [each.idempotency_key for each in self.working]

    @cached_property
    def is_serial(self) -> bool:
        sql = "SELECT serial FROM fractor_job WHERE id = ?"
        return bool(self.spec.parallel is not True and query(sql, self.claim.job_id)[0][0])

    def check_stored(self) -> None:
        """Each element's own fields are checked as it is decoded."""
        if self._view:
            self._view.check_arguments()

    def _parts(self) -> list[Part]:
        alike: dict[int, Part] = {}
        for offset, outcome in sorted(self.outcomes.items()):
            alike.setdefault(id(outcome), Part([], outcome)).offsets.append(offset)
        return list(alike.values())


class PackedContext(BatchContext):
    """The context of one work item that holds a batch of a map's elements."""

    is_shared = True

    @cached_property
    def _given(self) -> Elements:
        return load_packed(self._input_text).elements

    @cached_property
    def elements(self) -> Sequence[JobContext]:
        assert self._view
        elements = list(map(ElementContext, repeat(self), repeat(self.arguments), *self._given))
        values = self._view.read(lambda: self.spec.decode_inputs(self._given.texts))
        self.is_decoded = values is not None
        for element, value in zip(elements, values or (), strict=False):
            element.each_value = value
        return elements

    def keyed(self) -> Outcome:
        """Elements with different limits part. One whose key function raises is left alone."""
        groups: dict[Outcome | int, list[int]] = defaultdict(list)
        for offset, element in enumerate(self.elements):
            try:
                groups[element.keyed()].append(offset)
            except Exception:
                groups[offset].append(offset)
        if len(groups) == 1 and not isinstance(only := next(iter(groups)), int):
            return only
        return Divided([Part(offsets, Released()) for offsets in groups.values()])

    def success(self) -> Succeeded:
        places = [self._given.places[offset] for offset in self.results]
        return Succeeded(pack(Elements(places, list(self.results.values())), self._parts()).text)

    def to_commit(self, success: Succeeded) -> list[tuple[Claim, str]]:
        return super().to_commit(success) if self.results else []

    def final(self, outcome: Outcome) -> Outcome:
        return Divided(self._parts()) if _has_ended(outcome) and not self.results else outcome


class GroupContext(BatchContext):
    """The context of work items that were claimed together. Each keeps its own row and claim."""

    def __init__(
        self, claims: Sequence[Claim], spec: JobSpec, view: RunView | None, reads: Reads
    ) -> None:
        super().__init__(claims[0], spec, view, reads)
        self._claims, self.is_shared = claims, len(claims) > 1

    @property
    def claims(self) -> Sequence[Claim]:
        return self._claims

    @cached_property
    def elements(self) -> Sequence[JobContext]:
        elements = [JobContext(claim, self.spec, self._view, self.reads) for claim in self.claims]
        for element in elements:
            element.snoozer = self.snoozer
        return elements

    @property
    def cancelled(self) -> bool:
        """Stopping early would cut short the items that nobody has cancelled."""
        return all(element.cancelled for element in self.elements)

    def work_input(self) -> Any:
        """Only an item that is alone has its limits' keys worked out."""
        return self.elements[0].work_input()

    def success(self) -> Succeeded:
        return Succeeded("")

    def to_commit(self, success: Succeeded) -> list[tuple[Claim, str]]:
        return [(self.claims[offset], text) for offset, text in self.results.items()]

    def final(self, outcome: Outcome) -> Outcome:
        if not _has_ended(outcome):
            return outcome
        succeeded = isinstance(outcome, Succeeded)
        done = [Part([n], Succeeded(t) if succeeded else outcome) for n, t in self.results.items()]
        parts = done + self._parts()
        # The supervisor takes an item that has to run alone for ordinary work.
        return Divided(parts) if self.is_shared else parts[0].outcome


def batch_context(ctx: JobContext, others: Sequence[Claim]) -> BatchContext:
    claim, rest = ctx.claim, (ctx.spec, ctx._view, ctx.reads)
    if claim.kind == Kind.BATCH:
        return PackedContext(claim, *rest)
    return GroupContext([claim, *others], *rest)


def _has_ended(outcome: Outcome) -> bool:
    """Whether the batch got through all its elements, so that what became of each counts."""
    return isinstance(outcome, Succeeded) or (
        isinstance(outcome, Failed) and outcome.decision == AFTER_COMMIT
    )


def _of_one(name: str, advice: str) -> ContextError:
    return ContextError(f"ctx.{name} is of one element, and a batch has several. {advice}")
