"""The counters and the histogram of `metrics/`, for `rate()` and `histogram_quantile()`."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fractor_django.core.metrics.histogram import Histogram
from fractor_django.core.metrics.prometheus import Family, HistogramFamily
from fractor_django.store.backends.connect import database
from fractor_django.store.metrics import totals
from fractor_django.store.metrics.rollup import ATTEMPTS, FAILURES, stored_histogram

#: Prometheus gets a bucket for each power of two, in microseconds, from 128 µs to 72 minutes.
DOUBLINGS = range(7, 33)


def counters() -> Iterator[Family | HistogramFamily]:
    """Every attempt that any supervisor has recorded."""
    outcomes = Counter[tuple[str, str, str]]()
    times = defaultdict[tuple[str, str], Histogram](stored_histogram)
    for name, queue, bucket, succeeded, failed in totals.read(database(), ATTEMPTS):
        # Both series exist from the first attempt, as `rate()` cannot see a series' first value.
        outcomes[name, queue, "succeeded"] += succeeded
        outcomes[name, queue, "failed"] += failed
        times[name, queue].counts[bucket] = succeeded + failed
    yield Family(
        "attempts",
        "Attempts that have succeeded or failed.",
        ["name", "queue", "outcome"],
        [(*labels, count) for labels, count in outcomes.items()],
        is_counter=True,
    )
    yield Family(
        "errors",
        "Failed attempts, by their error.",
        ["name", "queue", "category", "severity"],
        totals.read(database(), FAILURES),
        is_counter=True,
    )
    yield HistogramFamily(
        "attempt_duration_seconds",
        "Run time of attempts. The sum is within 10%.",
        ["name", "queue"],
        [(*labels, histogram) for labels, histogram in times.items()],
        DOUBLINGS,
    )
