"""The child's side of an in-memory worker that has `process_batch`."""

from typing import Any

from fractor_django.core.attempts.runner import raised
from fractor_django.core.policies.batch import Works, results_of
from fractor_django.core.result import WorkResult
from fractor_django.core.work import Work

from .handler import WorkerHandler
from .serialization import cannot_travel, unpack_work


class BatchHandler(WorkerHandler):
    """The pool's handler for one slot. It answers packed works with a list of their outcomes."""

    def run(self, payload: Any) -> Any:
        outcomes: list[Any] = [None] * len(payload)
        works: dict[int, Work[Any]] = {}
        for offset, each in enumerate(payload):
            self._context.attempt, packed = each if type(each) is list else (1, each)
            try:
                works[offset] = unpack_work(packed)
            except Exception as error:
                outcomes[offset] = self._failure(cannot_travel("input", error))
        if not works:
            return outcomes
        own = [self._timeout if work.timeout is None else work.timeout for work in works.values()]
        timeout = min((each for each in own if each is not None), default=None)
        returned = self._attempt("process_batch", Works(works.values()), timeout)
        if isinstance(returned, WorkResult):
            return self._failure(returned)
        try:
            values = results_of(returned, len(works), self._context.name)
        except Exception as error:
            return self._failure(raised(error))
        for offset, value in zip(works, values, strict=True):
            outcomes[offset] = self._packed(value)
        return outcomes
