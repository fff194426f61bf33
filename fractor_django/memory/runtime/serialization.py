"""Packs work and outcomes for the pipe, and unpacks them.

Each value is pickled on its own, so that one that cannot travel harms no other. A plain scalar
goes as it is, which is faster. An outcome is the worker's value or a `Failure`.
"""

import pickle
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from fractor_django.core.attempts.runner import raised
from fractor_django.core.errors.classification import ErrorCategory, Severity
from fractor_django.core.exceptions import PayloadError, RemoteError
from fractor_django.core.result import WorkResult, text_of
from fractor_django.core.work import Priority, Work

SCALARS = frozenset({int, float, str, bool, type(None)})
_new, _set = object.__new__, object.__setattr__
_PROTOCOL = pickle.HIGHEST_PROTOCOL
_TEXTS = (
    "error_class",
    "error_message",
    "error_code",
    "traceback",
    "error_category",
    "error_severity",
)


class Failure(NamedTuple):
    """The outcome of an attempt that gave no value."""

    result: WorkResult[Any]
    #: Whether the worker's `retry` covers the error.
    covered: bool = False
    #: The seconds that a `RetryLater` asked for.
    snooze: float | None = None
    crashed: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """The user's objects are pickled one by one, and text stands in for any that cannot be."""
        result, error = self.result, _pickled(self.result.error)
        if error is None or text_of(pickle.loads(error)) != text_of(result.error):
            error = pickle.dumps(RemoteError(str.__str__(text_of(result.error))))
        texts = {name: getattr(result, name) for name in _TEXTS}
        # `str.__str__` gives a plain copy of a subclass's text.
        fields: dict[str, Any]
        fields = {name: str.__str__(text) for name, text in texts.items() if text is not None}
        fields["retry_after"] = result.retry_after
        context = [tuple(map(_pickled_or_text, entry)) for entry in result.error_context.items()]
        return _restore_failure, (error, fields, context, result.raised, *self[1:])


def pack_work(work: Work[Any]) -> Any:
    if type(work) is not Work or work.priority is not Priority.NORMAL or work.timeout is not None:
        return pickle.dumps(work, _PROTOCOL)
    input = work.input
    if type(input) is bytes:
        # The tuple tells them from a pickle, which would be a copy.
        return (input,)
    return input if type(input) in SCALARS else pickle.dumps((input,), _PROTOCOL)


def packed_size(payload: Any) -> int:
    return sys.getsizeof(payload[0] if type(payload) is tuple else payload)


def unpack_work(payload: Any) -> Work[Any]:
    if type(payload) in SCALARS:
        # Quicker than the constructor, which for a fast job is an eighth of the child's time.
        _set(plain := _new(Work), "input", payload)
        return plain
    work = pickle.loads(payload) if type(payload) is bytes else payload
    return Work(work[0]) if type(work) is tuple else work


def pack_outcome(outcome: Any) -> bytes:
    """Pack a worker's value, or a `Failure`."""
    return pickle.dumps(outcome, _PROTOCOL)


def unpack_outcome(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        return Failure(cannot_travel("result", error))


def cannot_travel(what: str, cause: BaseException) -> WorkResult[Any]:
    """The failure of an item whose input or result could not be pickled or unpickled."""
    reason = f"{type(cause).__name__}: {text_of(cause)}"
    result = raised(PayloadError(f"The {what} cannot be pickled and unpickled. {reason}"))
    result.error_code = f"unpicklable_{what}"
    return result


def _restore_failure(
    error: bytes, fields: dict[str, Any], context: list[Any], was_raised: bool, *rest: Any
) -> Failure:
    result: WorkResult[Any] = WorkResult(
        error="", error_context={_loaded(key): _loaded(value) for key, value in context}
    )
    vars(result).update(fields, raised=was_raised)
    result.error_category = ErrorCategory(fields["error_category"])
    result.error_severity = Severity(fields["error_severity"])
    try:
        result.error = pickle.loads(error)
    except Exception:
        result.error = RemoteError(result.error_message)
    if isinstance(result.error, BaseException) and result.traceback:
        # A traceback does not survive pickling, and `raise result.error` should show it.
        with suppress(Exception):  # The exception may be a frozen dataclass.
            result.error.__cause__ = RemoteError(f"In the child process:\n{result.traceback}")
    return Failure(result, *rest)


def _pickled(value: Any) -> bytes | None:
    with suppress(Exception):
        data = pickle.dumps(value, _PROTOCOL)
        pickle.loads(data)
        return data
    return None


def _pickled_or_text(value: Any) -> bytes:
    return _pickled(value) or pickle.dumps(text_of(value))


def _loaded(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        return f"<cannot be unpickled: {text_of(error)}>"
