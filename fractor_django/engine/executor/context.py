"""The `ctx` of a durable attempt."""

import json
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from time import monotonic
from typing import Any, get_origin

from fractor_django.core.context import Failures, Outputs
from fractor_django.core.exceptions import ContextError
from fractor_django.core.result import WorkResult
from fractor_django.core.serialization.codec import check_fields, codec_for
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.items import attempts
from fractor_django.store.limits.keys import find_keys
from fractor_django.store.reads.sequences import Paged, off_loop
from fractor_django.store.reads.shared import Reads
from fractor_django.store.reads.views import RunView
from fractor_django.store.states.large_inputs import WHOLE_INPUT
from fractor_django.store.states.outcomes import Claim, Failed, Outcome, Succeeded
from fractor_django.workflow.graph import Node
from fractor_django.workflow.job_spec import Calls, JobSpec
from fractor_django.workflow.states import Kind

from .log_capture import slot_log
from .snoozing import Snoozer
from .steps.context import RecordingContext

# A job may ask in a tight loop; the database is asked, or told, at most this often.
POLL_SECONDS = 0.1
_OF_ELEMENT = (Kind.WORK, Kind.BATCH, Kind.FALLBACK)


class JobContext(RecordingContext):
    """The context of one claim. It reads the item's row and its run only when asked."""

    _asked_at = _told_at = 0.0
    _cancelled = _tells_supervisor = False
    #: Whether the attempt is at several elements, any of which may be why it fails.
    is_shared = False
    #: The executor sets this before an attempt.
    snoozer: Snoozer
    #: How the attempt has ended, for middleware: its error if it had one, and what follows.
    failure: WorkResult[Any] | None = None
    outcome: Outcome | None = None

    def __init__(self, claim: Claim, spec: JobSpec, view: RunView | None, reads: Reads) -> None:
        self.claim, self.spec, self._view, self.reads = claim, spec, view, reads

    @property
    def attempt(self) -> int:  # type: ignore[override]
        counted = (self.journal and self._running_step) or self.claim
        return counted.failed_attempts + self.claim.crashes + 1

    @property
    def run_id(self) -> int | None:  # type: ignore[override]
        return self.claim.run_id

    @property
    def name(self) -> str:  # type: ignore[override]
        return registry.current_name(self.claim.name)

    @property
    def queue(self) -> str:  # type: ignore[override]
        return self.claim.queue

    @property
    def item_id(self) -> int:  # type: ignore[override]
        return self.claim.id

    @property
    def failed(self) -> Failed | None:
        return self.outcome if isinstance(self.outcome, Failed) else None

    @property
    def captured_json(self) -> str | None:
        return self._view.run.captured_json if self._view else self.claim.captured_json

    @cached_property
    def arguments(self) -> Any:
        return self._in_run("arguments").arguments

    @property
    def output(self) -> Outputs:
        return self._in_run("output").output

    @property
    def failures(self) -> Failures:
        return self._in_run("failures").failures

    @cached_property
    def each_value(self) -> Any:
        self._require_element("each_value")
        if self._follows_children:
            return self._in_run("each_value").child_output(self.claim.input_json or "")
        return self._in_run("each_value").read(self.stored_input)

    @cached_property
    def each_index(self) -> int:
        self._require_element("each_index")
        index: int = self._read("each_index")
        return index

    @property
    def corrected(self) -> bool:
        # Starting anew behind an undo raises both counts.
        return bool(self._read("revision") > (self._read("redone") or 0))

    @property
    def cancelled(self) -> bool:
        if not self._cancelled and monotonic() - self._asked_at > POLL_SECONDS:
            self._cancelled = off_loop(lambda: attempts.is_cancelled(database(), self.claim))
            self._asked_at = monotonic()
        return self._cancelled

    @property
    def idempotency_key(self) -> str:
        if step := self._running_step:
            own = self.claim.kind, str(step.key[1]), step.key[2], step.revision
            return _digest(self._key_of_steps, *own)
        return self._item_key

    @cached_property
    def _key_of_steps(self) -> str:
        # A correction leaves this alone: a step that was cut short has no record to say so.
        return _digest(self.claim.id, self._read("created_at"), self._read("redone"))

    @cached_property
    def _item_key(self) -> str:
        # `created_at` tells apart items of two databases, such as staging and production.
        own: object = self.claim.id
        if self.claim.kind in _OF_ELEMENT and self.spec.job and self.node.batch:
            # An element of a batch changes rows when it fails.
            own = self.claim.job_id, self.position
        return _digest(own, self._read("created_at"), self._read("revision"))

    @cached_property
    def last_checkpoint(self) -> Any:
        return json.loads(self._read("checkpoint_json") or "null")

    def checkpoint(self, value: Any) -> None:
        _ = self.last_checkpoint
        self._write("checkpoint_json", codec_for(Any).encode(value, "The checkpoint"))

    def progress(self, done: float, total: float, message: str = "") -> None:
        if done >= total or monotonic() - self._told_at > POLL_SECONDS:
            facts = {"done": done, "total": total, "message": str(message)[:200]}
            self._report(json.dumps(facts, default=float))
            self._told_at = monotonic()

    def is_snoozed_by(self, failure: WorkResult[Any]) -> bool:
        """Whether the item will be put back at no cost, if its attempt ends in `failure`."""
        return self.snoozer.snooze(self.claim, failure, began=True) is not None

    @property
    def node(self) -> Node:
        return self._in_run("node").graph.by_name[self.spec.job or ""]

    @property
    def position(self) -> str:
        position: str = self._read("position")
        return position

    @property
    def claims(self) -> Sequence[Claim]:
        return (self.claim,)

    def keyed(self) -> Outcome:
        """The outcome of working out the keys of the item's limits."""
        return find_keys(self.spec, self.claim, self.work_input())

    def to_commit(self, success: Succeeded) -> list[tuple[Claim, str]]:
        """The results that an atomic attempt stores in its own transaction."""
        return [(self.claim, success.result_json)]

    def final(self, outcome: Outcome) -> Outcome:
        """What the supervisor is told of an attempt that ended so."""
        return outcome

    def check_shape(self) -> None:
        self.spec.check_shape(self.node)

    def check_stored(self) -> None:
        """Raise `UnknownField` if the run's arguments or this element hold an unknown field.

        It loads no model's row, and leaves every other misfit to whoever reads the value.
        """
        spec, view = self.spec, self._view
        if view is None:
            return
        view.check_arguments()
        # A worker's own input is decoded before the worker is called.
        if self.claim.input_json is None or (spec.worker and not spec.input):
            return
        codec = spec.input_codec
        if codec.has_fields and not self._follows_children and codec.may_drop(self._input_text):
            check_fields(spec.decode_input, self._input_text)

    def stored_input(self) -> Any:
        # An input that the claim left out is large, so it is read apart from its chunk's.
        return self.spec.decode_input(self.claim.input_json or self._input_text)

    @cached_property
    def _input_text(self) -> str:
        text: str = self.claim.input_json or Reads().of_item(
            attempts.read_column, self.claim.id, WHOLE_INPUT
        )
        return text

    @property
    def _follows_children(self) -> bool:
        """Whether the job's elements are the ids of child runs."""
        source = self.node.source
        return bool(source and self._in_run("each_value").graph.by_name[source].child)

    def work_input(self) -> Any:
        """What the job's worker or child run is given."""
        spec, view = self.spec, self._view
        # Outside a map, a job's item has an input only where a replay has corrected it.
        if view is None or (self.claim.input_json is not None and not self.node.each):
            return self.stored_input()
        if spec.input:
            return spec.input(self)
        if self.node.each:
            return self.each_value
        if len(self.node.needs) != 1:
            return self.arguments
        taken = spec.signature.input
        output = view.read_output(self.node.needs[0], None if spec.child else spec)
        wants_list = (get_origin(taken) or taken) is list
        return list(output) if wants_list and isinstance(output, Paged) else output

    def source_elements(self) -> list[str]:
        return self._in_run("output").listed_elements(self.node.source or "")

    def _in_run(self, name: str) -> RunView:
        if self._view is None:
            raise self._outside_workflow(name)
        return self._view

    def _require_element(self, name: str) -> None:
        self._in_run(name)
        if self.spec.calls is Calls.LAMBDAS:
            raise ContextError(
                f"{self.spec.label} read ctx.{name} in its each=, when= or parallel=, which "
                "are asked once for the whole job. Read it in the job itself, or in input=."
            )
        if not (self.spec.job and self.node.each):
            raise ContextError(
                f"{self.spec.label} read ctx.{name}, but it is no map. Give the job each=."
            )

    def _read(self, column: str) -> Any:
        return self.reads.of_item(attempts.read_column, self.claim.id, column)

    def _report(self, progress_json: str) -> None:
        # In the job's transaction a write would be hidden, and would lock the row against a cancel.
        db, log = database(), slot_log.get()
        self._tells_supervisor |= db.shared and db.connection.in_atomic_block
        tells = self._tells_supervisor and not self.spec.atomic
        if not (tells and log and log.report(self.claim, progress_json)):
            self._write("progress_json", progress_json)

    def _write(self, column: str, text: str) -> None:
        # In an atomic job nobody could see the write before the end, and a failure would undo it.
        if not self.spec.atomic:
            off_loop(lambda: attempts.write_column(database(), self.claim, column, text))


def _digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()
