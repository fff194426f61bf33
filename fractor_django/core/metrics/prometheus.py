"""Metrics in Prometheus's text format. Import it late: `prometheus_client` is slow to load."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from fractor_django.core.text import storable

from .histogram import Histogram


@dataclass(eq=False)
class Family(Collector):
    """The metric `fractor_<name>`. Each row is the values of its `labels`, and then a number."""

    name: str
    help: str
    labels: list[str]
    rows: Iterable[tuple[Any, ...]]
    is_counter: bool = False

    def collect(self) -> Iterator[Metric]:
        kind = CounterMetricFamily if self.is_counter else GaugeMetricFamily
        metric = kind(f"fractor_{self.name}", self.help, labels=self.labels)
        for *values, number in self.rows:
            metric.add_metric([storable(value) for value in values], float(number))
        yield metric


@dataclass(eq=False)
class HistogramFamily(Collector):
    """A `Family` whose rows end with a `Histogram`. A bucket ends at each of `doublings`."""

    name: str
    help: str
    labels: list[str]
    rows: Iterable[tuple[Any, ...]]
    doublings: range

    def collect(self) -> Iterator[Metric]:
        metric = HistogramMetricFamily(f"fractor_{self.name}", self.help, labels=self.labels)
        for *values, histogram in self.rows:
            labels = [storable(value) for value in values]
            metric.add_metric(labels, self._buckets(histogram), histogram.total_seconds())
        yield metric

    def _buckets(self, histogram: Histogram) -> list[tuple[str, float]]:
        ticks = histogram.ticks_per_second
        bounded = [(str(2**n / ticks), histogram.count_below(n)) for n in self.doublings]
        return [*bounded, ("+Inf", histogram.counts.total())]


def exposition(families: Iterable[Family | HistogramFamily]) -> str:
    return b"".join(map(generate_latest, families)).decode()
