"""Reads the `Retry-After` header of the response that an HTTP client's error carries."""

import re
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from time import time
from typing import Any

from .classification import causes

# The header is a stranger's text, and the end of the wait must fit a `datetime`.
LONGEST_SECONDS = 365 * 86400.0
_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server has asked to be left alone for, if `error` or a cause says."""
    for cause in _with_wrapped(error):
        # These are attributes of any library's exception, and its own error must be reported.
        with suppress(Exception):
            for name, value in _headers(cause).items():
                if name.lower() == "retry-after":
                    return min(max(_seconds(str(value).strip()), 0.0), LONGEST_SECONDS)
    return None


def _with_wrapped(error: BaseException) -> Iterator[BaseException]:
    for cause in causes(error):
        yield cause
        # boto3's transfers do not name the client's error as their cause.
        if type(cause).__name__ == "S3UploadFailedError" and cause.__context__:
            yield cause.__context__


def _headers(error: Any) -> Any:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response["ResponseMetadata"]["HTTPHeaders"]
    # requests and httpx keep the response. urllib and aiohttp put its headers on the error.
    return getattr(response, "headers", None) or getattr(error, "headers", None) or {}


def _seconds(text: str) -> float:
    if _SECONDS.fullmatch(text):
        return float(text)
    if date := parsedate_tz(text):
        return mktime_tz(date) - time()
    raise ValueError(f"{text!r} is neither seconds nor a date.")
