"""Calls the user's code for a batch, and finds out what has become of each element."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from django.db import transaction

from fractor_django.core.attempts.runner import raised
from fractor_django.core.context import active_context
from fractor_django.core.policies.batch import Works, results_of
from fractor_django.core.result import WorkResult
from fractor_django.store.backends.connect import database
from fractor_django.store.states.outcomes import (
    UNSTORABLE,
    Divided,
    Failed,
    Part,
    Released,
    Snoozed,
    Succeeded,
)

from .batch_context import BatchContext, PackedContext
from .calls import Call
from .context import JobContext
from .failing import FailureHandler
from .invoker import Invoker

_NOT_REACHED = Released()


class BatchInvoker(Invoker):
    """The caller of one batch. It makes each call through the invoker of its job."""

    def __init__(self, invoker: Invoker, failures: FailureHandler, ctx: BatchContext) -> None:
        self.state, self._invoker, self._failures, self._ctx = invoker.state, invoker, failures, ctx
        #: By offset: the failures that are yet to be handled, and whether each is of the work.
        self._failed: dict[int, tuple[WorkResult[Any], bool]] = {}

    def prepare(self, ctx: JobContext, worker: Any) -> Call | Divided:
        assert ctx.spec.batch
        offsets, size = list(range(len(self._ctx.elements))), ctx.spec.batch.size
        if len(offsets) > size and isinstance(self._ctx, PackedContext):
            # A deploy has lowered the size since the batch was made.
            return Divided([Part(offsets[n : n + size], Released()) for n in offsets[::size]])
        return Call(self._together if ctx.spec.takes_batches else self._in_turn, worker)

    def call(self, ctx: JobContext, call: Call) -> Succeeded | WorkResult[Any]:
        """A `WorkResult` is a failure of the whole batch."""
        try:
            failure: WorkResult[Any] | None = call.function(call.argument)
            if failure is not None:
                return failure
            self._handle_failures()
            return self._ctx.success()
        except Exception as error:
            return raised(error)
        finally:
            active_context.set(ctx)

    def on_error(self, ctx: JobContext, result: WorkResult[Any]) -> None:
        if ctx.spec.wrapped:
            for element in self._ctx.working or self._ctx.elements:
                self._invoker.on_error(element, result)

    def _in_turn(self, worker: Any) -> WorkResult[Any] | None:
        """Call the job for each element. One that fails is known, so no other runs again."""
        ctx, invoker = self._ctx, self._invoker
        call = partial(_in_savepoint, invoker.call) if ctx.spec.atomic else invoker.call
        results, in_order = ctx.results, ctx.is_serial
        for offset, element in enumerate(ctx.elements):
            active_context.set(element)
            if prepared := self._prepare(offset, element, worker):
                outcome = call(element, prepared)
                if type(outcome) is Succeeded:
                    results[offset] = outcome.result_json
                    continue
                assert isinstance(outcome, WorkResult)
                self._failed[offset] = outcome, outcome.error_code != UNSTORABLE
            failure = self._failed[offset][0]
            if ctx.spec.atomic and (_is_timeout(failure) or _transaction_is_lost()):
                return failure
            if _is_timeout(failure):
                # Only the first element has had the whole of the timeout to itself.
                if offset:
                    del self._failed[offset]
                self._give_back(offset or 1)
                break
            if in_order:
                self._handle_failures()
                if _runs_again(ctx.outcomes[offset]):
                    self._give_back(offset + 1)
                    break
        return None

    def _together(self, worker: Any) -> WorkResult[Any] | None:
        ctx = self._ctx
        works = self._works(range(len(ctx.elements)), worker)
        process = partial(self._process, worker.process_batch)
        if not ctx.spec.atomic:
            return process(works) if works else None
        while works:
            # The writes for a failed element cannot be told from the rest, so all are undone.
            with transaction.atomic(alias := database().connection.alias):
                failure = process(works)
                if failure is None and len(ctx.results) == len(works):
                    break
                transaction.set_rollback(True, alias)
            if failure is not None:
                return failure
            # The inputs are decoded again, as the call that was undone may have changed them.
            for offset in ctx.results:
                vars(ctx.elements[offset]).pop("each_value", None)
            works = self._works(ctx.results, worker)
            ctx.results.clear()
        return None

    def _process(
        self, process_batch: Callable[[Any], Any], works: dict[int, Any]
    ) -> WorkResult[Any] | None:
        ctx = self._ctx
        ctx.working = [ctx.elements[offset] for offset in works]
        returned = self._invoker.attempt(ctx, Call(process_batch, Works(works.values())))
        if isinstance(returned, WorkResult):
            return returned
        values = results_of(returned, len(works), ctx.spec.label)
        for (offset, work), value in zip(works.items(), values, strict=True):
            outcome = self._invoker.encoded(ctx.spec, value, work)
            if isinstance(outcome, Succeeded):
                ctx.results[offset] = outcome.result_json
            else:
                self._failed[offset] = outcome, outcome.error_code != UNSTORABLE
        return None

    def _works(self, offsets: Iterable[int], worker: Any) -> dict[int, Any]:
        """The work of each of these elements that can be decoded."""
        works, elements = {}, self._ctx.elements
        for offset in offsets:
            active_context.set(elements[offset])
            if prepared := self._prepare(offset, elements[offset], worker):
                works[offset] = prepared.argument
        active_context.set(self._ctx)
        return works

    def _prepare(self, offset: int, element: JobContext, worker: Any) -> Call | None:
        try:
            if not self._ctx.is_decoded:
                element.check_stored()
            call = self._invoker.prepare(element, worker)
        except Exception as error:
            self._failed[offset] = raised(error), False
            return None
        assert isinstance(call, Call)
        return call

    def _give_back(self, start: int) -> None:
        ctx = self._ctx
        ctx.outcomes.update(dict.fromkeys(range(start, len(ctx.elements)), _NOT_REACHED))

    def _handle_failures(self) -> None:
        ctx, failures = self._ctx, self._failures
        untolerated = failures.last
        for offset, (result, own_work) in self._failed.items():
            active_context.set(element := ctx.elements[offset])
            failures.snoozer.forget()
            outcome = ctx.outcomes[offset] = failures.handle(element, result, own_work, own_work)
            if isinstance(outcome, Failed):
                self._invoker.on_error(element, result)
                if result.raised and not outcome.tolerated:
                    untolerated = untolerated or result
        failures.snoozer.forget()
        failures.last = untolerated
        self._failed.clear()


def _in_savepoint(
    call: Callable[[JobContext, Call], Succeeded | WorkResult[Any]], ctx: JobContext, prepared: Call
) -> Succeeded | WorkResult[Any]:
    connection = database().connection
    with transaction.atomic(connection.alias):
        outcome = call(ctx, prepared)
        if isinstance(outcome, Succeeded) and connection.needs_rollback:
            try:
                connection.validate_no_broken_transaction()
            except Exception as error:
                outcome = raised(error)
        if not isinstance(outcome, Succeeded):
            connection.set_rollback(True)
    return outcome


def _transaction_is_lost() -> bool:
    """Whether a savepoint could not be rolled back, so that every later element would fail too."""
    connection = database().connection
    return bool(connection.needs_rollback or connection.closed_in_transaction)


def _is_timeout(failure: WorkResult[Any]) -> bool:
    return failure.raised and failure.error_code == "timeout"


def _runs_again(outcome: object) -> bool:
    return isinstance(outcome, Snoozed | Failed) and outcome.wait is not None
