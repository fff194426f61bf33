"""Types of the commands' arguments."""

from argparse import ArgumentTypeError
from threading import TIMEOUT_MAX


def positive_seconds(text: str) -> float:
    """A time that a timer can wait."""
    if not 0 < float(text) < TIMEOUT_MAX:
        raise ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")
    return float(text)
