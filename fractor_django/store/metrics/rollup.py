"""Rolls attempts up by the minute, in the transaction that records them."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from math import floor

from fractor_django.core.metrics.histogram import Histogram
from fractor_django.models.metrics import MINUTE
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import table_of
from fractor_django.store.states.failures import FailedAttempt
from fractor_django.store.states.outcomes import Completion

ATTEMPTS, FAILURES = "fractor_attempt_figure", "fractor_failure_figure"
_ERROR = ("fingerprint", "error_category", "error_severity", "error_code")
#: For each table: the columns that tell its rows apart within a period, and those that add up.
TABLES = {
    ATTEMPTS: ({"name": "text", "queue": "text", "bucket": "int"}, ("succeeded", "failed")),
    FAILURES: (dict.fromkeys(("name", "queue", *_ERROR), "text"), ("failed",)),
}


@cache
def add_statement(table: str, span: int | None = None) -> str:
    """SQL that adds to a period's sums. It takes a supervisor's id, and rows of keys and sums.

    The period is the current minute. Given a `span`, the rows end with their period's start.
    """
    keys, sums = TABLES[table]
    kinds = keys | dict.fromkeys((*sums, "start") if span else sums, "int")
    return f"""
        INSERT INTO {table} AS total (span, supervisor_id, {", ".join([*keys, *sums])}, start)
        SELECT {span or MINUTE:d}, ?, r.*{"" if span else ", {minute}"} FROM {table_of(kinds)} AS r
        WHERE true ON CONFLICT (start, span, supervisor_id, {", ".join(keys)})
        DO UPDATE SET {", ".join(f"{name} = total.{name} + excluded.{name}" for name in sums)}"""


def stored_histogram() -> Histogram:
    """An empty histogram with the buckets that are stored, which must never change."""
    return Histogram(ticks_per_second=1e6, buckets_per_doubling=4)


bucket_of = stored_histogram().bucket_of


def add_metrics(
    db: Database,
    supervisor_id: int,
    successes: list[Completion],
    failures: list[FailedAttempt],
    batches: Iterable[tuple[Completion, int]] = (),
) -> None:
    """`batches` are the successes that hold elements, which count each, as their failures do."""
    # Fast work has few distinct durations, so each one's bucket is worked out once.
    succeeded: Counter[tuple[str, str, int]] = Counter()
    timings = Counter(
        [
            (claim.name, claim.queue, floor(took * 1e6))
            for claim, _, took, _ in successes
            # Listing a map's elements is no attempt at the job's work, and batches count below.
            if claim.kind not in {"plan", "batch"}
        ]
    )
    for (name, queue, microseconds), count in timings.items():
        succeeded[name, queue, bucket_of(microseconds / 1e6)] += count
    for (claim, _, took, _), size in batches:
        succeeded[claim.name, claim.queue, bucket_of(took / size)] += size
    failed = Counter([(each.name, each.queue, bucket_of(each.duration)) for each in failures])
    if succeeded or failed:
        rows = [(*key, succeeded[key], failed[key]) for key in succeeded.keys() | failed.keys()]
        db.later(add_statement(ATTEMPTS), supervisor_id, rows)
    if failures:
        errors = Counter(
            (
                *(each.name, each.queue, each.fingerprint),
                *(each.report.category, each.report.severity, each.report.code or ""),
            )
            for each in failures
        )
        db.later(add_statement(FAILURES), supervisor_id, [(*k, n) for k, n in errors.items()])
