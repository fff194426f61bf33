"""The result of one attempt at one piece of work."""

from collections.abc import Mapping
from traceback import format_exception
from typing import Any, Generic

from typing_extensions import TypeVar

from .errors.classification import RETRIABLE, ErrorCategory, Severity, classify, default_severity
from .errors.retry_after import retry_after
from .exceptions import BusinessError
from .work import Work

ResultT = TypeVar("ResultT", default=Any, covariant=True)


class WorkResult(Generic[ResultT]):
    """A value, or an error with its category, severity, code and context.

    Category and severity are inferred from the exception unless they are given.
    """

    # These defaults stay on the class, so that a success is cheap to build.
    error: BaseException | str | None = None
    error_code: str | None = None
    error_category: ErrorCategory | None = None
    error_severity: Severity | None = None
    error_class: str | None = None
    error_message: str | None = None
    traceback: str | None = None
    #: The seconds that the error's `Retry-After` header asks for.
    retry_after: float | None = None
    attempt: int = 1
    duration: float = 0.0
    raised: bool = False
    _context: dict[str, Any] | None = None

    def __init__(
        self,
        result: ResultT | None = None,
        *,
        error: BaseException | str | None = None,
        error_code: str | None = None,
        error_context: Mapping[str, Any] | None = None,
        error_category: ErrorCategory | str | None = None,
        error_severity: Severity | str | None = None,
        work: Work[Any] | None = None,
    ) -> None:
        self.result = result
        self.work = work
        if error is None:
            if error_code or error_context or error_category or error_severity:
                raise TypeError("WorkResult was given error details but no error=.")
            return
        self.error = error
        self.error_message = text_of(error)
        category, severity = ErrorCategory.UNKNOWN, Severity.ERROR
        if isinstance(error, BaseException):
            category, severity = classify(error)
            self.error_class, self.retry_after = type(error).__name__, retry_after(error)
            if error.__traceback__:
                self.traceback = "".join(format_exception(error))
        if isinstance(error, BusinessError):
            error_code = error_code or error.code
            error_context = {**getattr(error, "context", {}), **(error_context or {})}
        if error_category and error_category != category:
            category = ErrorCategory(error_category)
            severity = default_severity(category)
        self.error_category = category
        self.error_severity = Severity(error_severity or severity)
        self.error_code = None if error_code is None else str(error_code)
        self._context = dict(error_context or {})

    @property
    def error_context(self) -> dict[str, Any]:
        """The details that came with the error; empty for a success."""
        return self._context or {}

    @property
    def success(self) -> bool:
        """Whether the result is a value."""
        return self.error is None

    @property
    def failure(self) -> bool:
        """Whether the result is an error."""
        return self.error is not None

    @property
    def retriable(self) -> bool:
        """Whether the error is of a kind that tends to pass: timeout, network or resource."""
        return self.error_category in RETRIABLE

    @property
    def critical(self) -> bool:
        """Whether the error's severity is `critical`."""
        return self.error_severity is Severity.CRITICAL

    @property
    def error_info(self) -> dict[str, Any]:
        """Every `error_*` attribute by name; empty for a success."""
        if self.success:
            return {}
        parts = ("class", "message", "code", "category", "severity", "context")
        return {f"error_{part}": getattr(self, f"error_{part}") for part in parts}

    def __repr__(self) -> str:
        if self.success:
            return f"WorkResult(result={self.result!r})"
        return f"WorkResult(error={self.error_message!r}, error_category='{self.error_category}')"


def text_of(value: object) -> str:
    """`str(value)`, even where its `__str__` is broken."""
    try:
        return str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"
