"""Checks what a job's `when`, `parallel` and `each` give, which must be the answer itself."""

from collections.abc import Generator, Iterator
from types import CoroutineType
from typing import Any

from fractor_django.core.result import WorkResult


def answer(value: Any, option: str, label: str) -> Any:
    """Refuse a coroutine or a returned error, either of which would count as true."""
    if isinstance(value, CoroutineType):
        value.close()
        raise TypeError(
            f"The {option}= of {label} gave a coroutine. Use a plain function, or do the async "
            "work in a job that this one needs."
        )
    if isinstance(value, WorkResult) and value.failure:
        raise TypeError(
            f"The {option}= of {label} returned an error, which it must raise instead: "
            f"{value.error_message}"
        )
    return value


def to_the_end(elements: Generator[Any, None, Any], label: str) -> Iterator[Any]:
    """An error that the generator returns must not pass for the end of its elements."""
    answer((yield from elements), "each", label)
