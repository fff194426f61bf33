"""Percentiles of any number of durations, in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil, exp2, fsum, log2


@dataclass
class Histogram:
    """Counts of durations by bucket. Buckets widen by a fixed ratio, from one tick up."""

    ticks_per_second: float
    buckets_per_doubling: int
    counts: Counter[int] = field(default_factory=Counter)

    def bucket_of(self, seconds: float) -> int:
        return ceil(log2(seconds * self.ticks_per_second + 1) * self.buckets_per_doubling)

    def percentile(self, percent: int) -> float:
        """The middle, in seconds, of the bucket with that percentile. 0 if nothing was counted."""
        seen, total = 0, self.counts.total()
        for bucket, count in sorted(self.counts.items()):
            seen += count
            if seen * 100 >= total * percent:
                return self._middle(bucket)
        return 0.0

    def count_below(self, doublings: int) -> int:
        """Exactly how many durations were shorter than 2 ** `doublings` ticks."""
        last = doublings * self.buckets_per_doubling
        return sum([count for bucket, count in self.counts.items() if bucket <= last])

    def total_seconds(self) -> float:
        """The sum of the durations, taking each as the middle of its bucket."""
        return fsum([self._middle(bucket) * count for bucket, count in self.counts.items()])

    def _middle(self, bucket: int) -> float:
        return exp2((bucket - 0.5) / self.buckets_per_doubling) / self.ticks_per_second
