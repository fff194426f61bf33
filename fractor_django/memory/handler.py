"""The child's side: one worker instance, and the items of its slot."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from fractor_django.core.attempt import Attempts, raised
from fractor_django.core.context import Context, active_context
from fractor_django.core.exceptions import RetryLater
from fractor_django.core.result import WorkResult
from fractor_django.core.worker import Worker
from fractor_django.pool.child import Channel, Handler
from fractor_django.pool.connections import SlotConnections

from .transit import SCALARS, cannot_travel, pack_failure, pack_value, unpack_work


class WorkerHandler(Handler):
    """Answers with a packed value, or with (packed failure, covered by `retry`, seconds asked)."""

    def __init__(
        self,
        worker: type[Worker[Any, Any]],
        kwargs: Mapping[str, Any],
        batch: bool,
        channel: Channel,
    ) -> None:
        if batch and sys.platform == "linux":
            # Its share of the CPU is the same, but on waking it does not push the supervisor aside.
            with suppress(OSError):
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        self._worker = worker(**kwargs)
        self._retry = worker.retry
        self._process = self._worker.process
        self._attempts = Attempts()
        self._connections = SlotConnections()
        self._context = Context()
        active_context.set(self._context)

    def run(self, payload: Any) -> Any:
        # A later attempt comes in a list, after its number.
        self._context.attempt, payload = payload if type(payload) is list else (1, payload)
        try:
            work = unpack_work(payload)
        except Exception as error:
            return self._failure(cannot_travel("input", error))
        # What it sets, such as Django's language, must not reach the next attempt.
        value = copy_context().run(self._attempts.run, self._process, work)
        if self._connections.opened:
            try:
                self._connections.abandon_transactions()
            except Exception as error:
                value = value if isinstance(value, WorkResult) else raised(error)
        if type(value) in SCALARS:
            return value
        if isinstance(value, WorkResult):
            self._connections.drop_broken()
            return self._failure(value)
        try:
            return pack_value(value)
        except Exception as error:
            return self._failure(cannot_travel("result", error))

    def close(self) -> None:
        try:
            self._attempts.resolve(self._worker.close())
        finally:
            self._attempts.close()

    def _failure(self, result: WorkResult[Any]) -> tuple[Any, ...]:
        # Judged here, because the exception's class may not survive the journey.
        covered = self._retry is not None and self._retry.covers(result)
        after = result.error.after if isinstance(result.error, RetryLater) else None
        return pack_failure(result), covered, after
