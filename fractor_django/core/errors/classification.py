"""The error table: which category and severity an exception has."""

import errno
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any

from fractor_django.core.exceptions import BusinessError, ProcessCrashed


class ErrorCategory(StrEnum):
    """The kind of thing that went wrong."""

    VALIDATION = "validation"
    TIMEOUT = "timeout"
    NETWORK = "network"
    RESOURCE = "resource"
    BUSINESS = "business"
    SYSTEM = "system"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(f"{value!r} is not a valid ErrorCategory. There are: {', '.join(cls)}.")


class Severity(StrEnum):
    """The urgency with which an error needs a person."""

    CRITICAL = "critical"
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


RETRIABLE = frozenset({ErrorCategory.TIMEOUT, ErrorCategory.NETWORK, ErrorCategory.RESOURCE})
EXPECTED = frozenset({ErrorCategory.VALIDATION, ErrorCategory.BUSINESS})
#: How the classes end that say a reply cannot be read: a `ValueError` that follows the effect.
UNREADABLE = "DecodeError"

Classification = tuple[ErrorCategory, Severity]
# A rule classifies an exception, or returns None to defer to the next class of its MRO.
Rule = Callable[[Any], Classification | None]

_NETWORK = (ErrorCategory.NETWORK, Severity.ERROR)
_RESOURCE = (ErrorCategory.RESOURCE, Severity.ERROR)
_UNKNOWN = (ErrorCategory.UNKNOWN, Severity.ERROR)


def default_severity(category: ErrorCategory) -> Severity:
    return Severity.WARNING if category in EXPECTED else Severity.ERROR


def register_error(
    cls: type[BaseException] | str,
    category: ErrorCategory | str,
    severity: Severity | str | None = None,
) -> None:
    """Give an exception class and its subclasses a category.

    Text such as `"stripe.RateLimitError"` (top-level package, then class name) matches a class
    without importing it. Call this where child processes run it too, such as in `workers.py`.
    """
    is_class = isinstance(cls, type) and issubclass(cls, BaseException)
    if not (is_class or (isinstance(cls, str) and "." in cls)):
        raise TypeError(f"register_error takes an exception class or 'package.Class', not {cls!r}.")
    category = ErrorCategory(category)
    classification = (category, Severity(severity) if severity else default_severity(category))
    if isinstance(cls, str):
        cls = f"{cls.partition('.')[0]}.{cls.rpartition('.')[2]}"
    _rules[cls] = lambda error: classification


def classify(error: BaseException) -> Classification:
    """Classify `error` by its nearest class that has a rule, and failing that by its causes."""
    for cause in causes(error):
        for cls in type(cause).__mro__:
            package = str(cls.__module__).partition(".")[0]
            rule = _rules.get(cls) or _rules.get(f"{package}.{cls.__name__}")
            if rule and (classification := rule(cause)):
                return classification
    return _UNKNOWN


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield `error`, then its cause, and so on. A group's cause is its first error."""
    seen: set[int] = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        yield current
        current = (
            current.exceptions[0] if isinstance(current, BaseExceptionGroup) else current.__cause__
        )


def _by_errno(error: OSError) -> Classification:
    if error.errno in (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN):
        return _NETWORK
    if error.errno == errno.ENOMEM:
        return ErrorCategory.RESOURCE, Severity.CRITICAL
    if error.errno in (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.EDQUOT):
        return _RESOURCE
    return ErrorCategory.SYSTEM, Severity.ERROR


def _timeout(error: TimeoutError) -> Classification:
    # Python raises ETIMEDOUT, a connection that was never answered, as TimeoutError too.
    return _NETWORK if error.errno == errno.ETIMEDOUT else (ErrorCategory.TIMEOUT, Severity.ERROR)


def _by_status(status: object) -> Classification:
    passing = isinstance(status, int) and (status in (408, 429) or status >= 500)
    return _NETWORK if passing else _UNKNOWN


def _by_response(error: Any) -> Classification:
    return _by_status(getattr(error.response, "status_code", None))


def _by_aws_response(error: Any) -> Classification:
    metadata = error.response.get("ResponseMetadata", {})
    # botocore also knows each service's own transient errors: it retried this one if it is such.
    retried = metadata.get("MaxAttemptsReached") and metadata.get("RetryAttempts")
    if retried or _aws_code_passes(error.response):
        return _NETWORK
    return _by_status(metadata.get("HTTPStatusCode"))


def _aws_code_passes(response: dict[str, Any]) -> bool:
    """Whether botocore lists the error's code as transient. AWS throttles with status 400."""
    try:
        from botocore.retries import standard

        context = standard.RetryContext(attempt_number=1, parsed_response=response)
        checkers = standard.ThrottledRetryableChecker(), standard.TransientRetryableChecker()
    except (ImportError, AttributeError):
        # botocore does not promise to keep these names, and the job's own error must be reported.
        return False
    return any(checker.is_retryable(context) for checker in checkers)


def _by_smtp_replies(*codes: object) -> Classification | None:
    """Classify SMTP reply codes, of which 4xx tells the sender to try again later."""
    return _NETWORK if any(code in range(400, 500) for code in codes) else None


def _by_refused_recipients(error: Any) -> Classification | None:
    # Every recipient was refused, so another attempt sends nobody a second copy.
    replies = error.recipients.values() if isinstance(error.recipients, dict) else ()
    return _by_smtp_replies(*(reply[0] for reply in replies if isinstance(reply, tuple)))


def _by_wrapped(error: object) -> Classification | None:
    """Classify the real error of a wrapper that does not name it as its `__cause__`."""
    return classify(error) if isinstance(error, BaseException) else None


def _sqlite(error: Exception) -> Classification | None:
    name = getattr(error, "sqlite_errorname", "")
    return _RESOURCE if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")) else None


def _postgresql(error: Any) -> Classification | None:
    # The driver's own errors, such as a closed connection, have no SQLSTATE.
    state = error.sqlstate or "08"
    if state.startswith(("08", "57P")):
        return _NETWORK
    if state.startswith(("40", "53", "55P03")):
        return _RESOURCE
    return (ErrorCategory.TIMEOUT, Severity.ERROR) if state == "57014" else None


# A class is named by its top-level package and its own name.
_rules: dict[type | str, Rule] = {
    OSError: _by_errno,
    TimeoutError: _timeout,
    "urllib.HTTPError": lambda error: _by_status(error.code),
    "requests.HTTPError": _by_response,
    "httpx.HTTPStatusError": _by_response,
    "aiohttp.ClientResponseError": lambda error: _by_status(error.status),
    "botocore.ClientError": _by_aws_response,
    "boto3.S3UploadFailedError": lambda error: _by_wrapped(error.__context__),
    "boto3.RetriesExceededError": lambda error: _by_wrapped(error.last_exception),
    "s3transfer.RetriesExceededError": lambda error: _by_wrapped(error.last_exception),
    "smtplib.SMTPResponseException": lambda error: _by_smtp_replies(error.smtp_code),
    "smtplib.SMTPRecipientsRefused": _by_refused_recipients,
    "sqlite3.OperationalError": _sqlite,
    "psycopg.OperationalError": _postgresql,
}

_TABLE: dict[ErrorCategory, list[type[BaseException] | str]] = {
    ErrorCategory.VALIDATION: [
        ValueError,
        TypeError,
        "django.ValidationError",
        "msgspec.ValidationError",
    ],
    ErrorCategory.TIMEOUT: [
        "requests.Timeout",
        "requests.ConnectTimeout",
        "httpx.TimeoutException",
        "aiohttp.ServerTimeoutError",
        "urllib3.TimeoutError",
        "redis.TimeoutError",
        "botocore.ConnectTimeoutError",
        "botocore.ReadTimeoutError",
    ],
    ErrorCategory.NETWORK: [
        ConnectionError,
        "socket.gaierror",
        "ssl.SSLEOFError",
        "http.IncompleteRead",
        "urllib.URLError",
        "requests.ConnectionError",
        "requests.ChunkedEncodingError",
        "requests.RetryError",
        "httpx.NetworkError",
        "httpx.ProxyError",
        "httpx.RemoteProtocolError",
        "aiohttp.ClientConnectionError",
        "aiohttp.ClientPayloadError",
        "urllib3.NewConnectionError",
        "urllib3.ProtocolError",
        "urllib3.ProxyError",
        "urllib3.MaxRetryError",
        "smtplib.SMTPConnectError",
        "smtplib.SMTPServerDisconnected",
        "redis.ConnectionError",
        "redis.ClusterDownError",
        "redis.SlotNotCoveredError",
        "redis.TryAgainError",
        "botocore.ConnectionError",
        "botocore.HTTPClientError",
        "botocore.IncompleteReadError",
        "django.InterfaceError",
    ],
    ErrorCategory.BUSINESS: [BusinessError],
}

for _category, _classes in _TABLE.items():
    for _cls in _classes:
        register_error(_cls, _category)
register_error(MemoryError, ErrorCategory.RESOURCE, Severity.CRITICAL)
register_error(RecursionError, ErrorCategory.SYSTEM, Severity.CRITICAL)
register_error(ProcessCrashed, ErrorCategory.SYSTEM, Severity.CRITICAL)
