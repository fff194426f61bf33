"""The child's side of the in-memory supervisor: one worker instance for each slot."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from fractor_django.core.attempts.runner import raised
from fractor_django.core.context import Context, active_context
from fractor_django.core.exceptions import RetryLater
from fractor_django.core.options import optional_seconds, seconds
from fractor_django.core.result import WorkResult
from fractor_django.core.worker import Worker
from fractor_django.pool.handler import Channel, Handler

from .optional_django import new_isolation
from .serialization import SCALARS, Failure, cannot_travel, pack_outcome, unpack_work


class WorkerHandler(Handler):
    """The pool's handler for one slot. It answers a packed work with a packed outcome."""

    def __init__(
        self,
        worker: type[Worker[Any, Any]],
        kwargs: Mapping[str, Any],
        batch: bool,
        channel: Channel,
    ) -> None:
        if batch and sys.platform == "linux":
            # With SCHED_BATCH a child keeps its share of the CPU, but does not preempt on waking.
            with suppress(OSError):
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        self._retry = worker.retry
        self._timeout = optional_seconds(worker.timeout, "timeout")
        self._context = Context()
        self._context.name = worker.__name__
        active_context.set(self._context)
        self._channel, self._isolation = channel, new_isolation(copy_context(), channel)
        self._state = self._isolation.new_state()
        self._constructor = partial(worker, **kwargs)
        self._isolation.build(self._state, self._constructor)

    def begin_chunk(self, payloads: list[Any]) -> None:
        self._isolation.resume()

    def run(self, payload: Any) -> Any:
        self._context.attempt = 1
        if type(payload) is list:
            # A later attempt comes after its number.
            self._context.attempt, payload = payload
        try:
            work = unpack_work(payload)
        except Exception as error:
            return self._failure(cannot_travel("input", error))
        value = self._attempt("process", work, work.timeout)
        return value if type(value) in SCALARS else self._packed(value)

    def end_chunk(self) -> None:
        self._isolation.pause()

    def rest(self) -> None:
        self._isolation.rest()

    def close(self) -> None:
        self._isolation.close()

    def _attempt(self, method: str, argument: Any, own_timeout: float | None) -> Any:
        isolation, state = self._isolation, self._state
        try:
            if state.worker is None:
                with self._channel.off_the_clock():
                    isolation.build(state, self._constructor)
            timeout = self._timeout if own_timeout is None else seconds(own_timeout, "timeout")
            if timeout is not None or isolation.deadline.at is not None:
                isolation.deadline.start(timeout)
            return isolation.run(state, state.attempts.run, getattr(state.worker, method), argument)
        except Exception as error:
            return raised(error)

    def _packed(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if isinstance(value, WorkResult):
            return self._failure(value)
        try:
            return pack_outcome(value)
        except Exception as error:
            return self._failure(cannot_travel("result", error))

    def _failure(self, result: WorkResult[Any]) -> bytes:
        # `covers` is asked here, because the exception's class may not survive pickling.
        covered = self._retry is not None and self._retry.covers(result)
        snooze = result.error.after if isinstance(result.error, RetryLater) else None
        return pack_outcome(Failure(result, covered, snooze))
