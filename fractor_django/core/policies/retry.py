"""The retry policy, and the decision that both supervisors take by it."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from fractor_django.core.errors.classification import EXPECTED, RETRIABLE, ErrorCategory
from fractor_django.core.exceptions import RemoteError
from fractor_django.core.loggers import logger
from fractor_django.core.options import Duration, check_count, seconds
from fractor_django.core.result import WorkResult

ErrorKind = type[BaseException] | ErrorCategory | str
ErrorKinds = ErrorKind | Iterable[ErrorKind]


def error_kinds(on: ErrorKinds) -> tuple[ErrorKind, ...]:
    """Check an `on=` option, and return it as exception classes and categories."""
    kinds = list(on) if isinstance(on, Iterable) and not isinstance(on, str | type) else [on]
    return tuple(
        kind if isinstance(kind, type) and issubclass(kind, BaseException) else ErrorCategory(kind)
        for kind in kinds
    )


def matches(result: WorkResult[Any], on: ErrorKinds) -> bool:
    return any(
        kind is Exception or _is_a(result, kind)
        if isinstance(kind, type)
        else result.error_category is kind
        for kind in error_kinds(on)
    )


def _is_a(result: WorkResult[Any], kind: type[BaseException]) -> bool:
    """A stored error, such as a child run's, is matched by its class's name alone."""
    if isinstance(result.error, kind):
        return True
    if not isinstance(result.error, RemoteError):
        return False
    named = {cls for cls in _family(BaseException) if cls.__name__ == result.error_class}
    # Libraries reuse names such as `ConnectionError`. A traceback gives the module too.
    lines = {line.partition(":")[0] for line in (result.traceback or "").splitlines()}
    printed = {cls for cls in named if _printed_name(cls) in lines}
    return bool(named) and all(issubclass(cls, kind) for cls in printed or named)


def _family(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from _family(subclass)


def _printed_name(cls: type) -> str:
    bare = cls.__module__ in ("builtins", "__main__")
    return cls.__qualname__ if bare else f"{cls.__module__}.{cls.__qualname__}"


@dataclass(frozen=True)
class Retry:
    """A retry policy.

    `attempts` counts the first. `on` takes exception classes or categories; `None` means all but
    validation and business errors. `crashes` is how often a lost attempt is run again.
    """

    attempts: int = 3
    backoff: Literal["exponential", "linear", "constant"] = "exponential"
    delay: Duration = 1
    max_delay: Duration = 3600
    jitter: bool = True
    on: ErrorKinds | None = None
    crashes: int = 4

    def __post_init__(self) -> None:
        check_count(self.attempts, "attempts, which counts the first,")
        check_count(self.crashes, "crashes", least=0)
        if self.backoff not in ("exponential", "linear", "constant"):
            raise ValueError(
                f"backoff must be 'exponential', 'linear' or 'constant', not {self.backoff!r}."
            )
        seconds(self.delay, "delay")
        seconds(self.max_delay, "max_delay")
        if self.on is not None:
            object.__setattr__(self, "on", error_kinds(self.on))

    def covers(self, result: WorkResult[Any]) -> bool:
        """Whether this policy retries that kind of error at all."""
        if self.on is None:
            return result.error_category not in EXPECTED
        return matches(result, self.on)

    def wait_after(self, failures: int) -> float:
        """Seconds to wait after failure number `failures`."""
        factor = {
            "exponential": 2.0 ** min(failures - 1, 100),
            "linear": failures,
            "constant": 1,
        }[self.backoff]
        longest = seconds(self.max_delay, "max_delay")
        wait = min(seconds(self.delay, "delay") * factor, longest)
        return min(wait * random.uniform(0.75, 1.25), longest) if self.jitter else wait


DURABLE_DEFAULT = Retry(attempts=5, delay=2, on=sorted(RETRIABLE))


def next_attempt(
    retry: Retry, result: WorkResult[Any], covered: bool, crashed: bool, failures: int, crashes: int
) -> tuple[float | None, str]:
    """The seconds until the attempt after `result`, or `None` if none follows, and why.

    `covered` is `retry.covers(result)`, which is asked in the process that has the exception.
    `failures` and `crashes` count the item's earlier ones.
    """
    if crashed and crashes < retry.crashes:
        return 0, "It runs again, at the cost of no attempt."
    if crashed:
        return None, f"Its process was lost {crashes + 1} time(s), and crashes={retry.crashes}."
    if not covered:
        declared = retry is not DURABLE_DEFAULT
        rule = "its retry's on= leaves that out" if declared else "it declares no retry"
        return None, f"Not retried: its category is {result.error_category}, and {rule}."
    if failures + 1 >= retry.attempts:
        return None, f"All {retry.attempts} attempt(s) failed."
    wait = retry.wait_after(failures + 1)
    if (asked := result.retry_after) and asked > wait:
        # Items that were turned away together would otherwise all come back together.
        wait = asked + (random.uniform(0, min(asked / 10, 60)) if retry.jitter else 0)
        return wait, f"Attempt {failures + 2} follows in {wait:,.1f} s, as Retry-After asks."
    return wait, f"Attempt {failures + 2} follows in {wait:{',.0f' if wait >= 100 else '.3g'}} s."


def log_if_repeated(label: str, tries: int) -> None:
    """`RetryLater` has no bound, so log an item that raises it at try 10, 100, and so on."""
    if tries >= 10 and str(tries).rstrip("0") == "1":
        logger.warning("%s has been tried %d times, and still raises RetryLater.", label, tries)


def splits_batch(
    retry: Retry, result: WorkResult[Any], covered: bool, crashed: bool, is_final: bool
) -> bool:
    """Whether a batch's failure may be one element's fault, so that it is not charged to all.

    `is_final` says that the batch would get no further attempt.
    """
    if crashed:
        return retry.crashes > 0
    return result.error_code == "timeout" or (is_final and not (covered and result.retriable))
