"""Failed attempts, grouped by fingerprint: one job, one exception class, one place in the code."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import F, Min, QuerySet, Sum

from fractor_django import Severity
from fractor_django.core.errors.counts import ErrorCounts, is_rising, rising
from fractor_django.models import Failure, FailureFigure, WorkItem
from fractor_django.models.item import DEAD_BY_ID
from fractor_django.store.backends.connect import database
from fractor_django.store.reads import dashboard

from .periods import Window

#: How many dead letters are read to count those of the groups, shared out among their jobs.
DEAD_SAMPLE = 2000
#: Where a job has more: how many failures are read in their place, shared out among its groups.
FAILURE_SAMPLE = 4000

_URGENCY: list[str] = list(Severity)


@dataclass
class Group:
    """The failed attempts with one fingerprint.

    `count` and `series` cover the window, and the rest the failures that are still stored. With
    `dead_capped`, it may have more dead letters than `dead`.
    """

    fingerprint: str
    name: str
    category: str
    severity: str
    series: list[int]
    count: int = 0
    recent: int = 0
    earlier: int = 0
    sample: Failure | None = None
    first_seen: datetime | None = None
    last_seen: datetime | None = None
    dead: int = 0
    dead_capped: bool = False

    @property
    def rising(self) -> bool:
        """Whether the window's second half had clearly more of it than the first."""
        return is_rising(self.recent, self.earlier)

    @property
    def critical(self) -> bool:
        """Whether any of its failures was critical."""
        return self.severity == Severity.CRITICAL


@dataclass(frozen=True)
class ErrorSummary:
    """A window's errors. `groups` is the most urgent: critical, then rising, then frequent."""

    counts: ErrorCounts
    groups: list[Group]
    group_count: int
    rising_categories: list[str]

    @property
    def samples(self) -> list[Failure]:
        """The newest failure of each group that has one left."""
        return [group.sample for group in self.groups if group.sample]


def error_summary(window: Window, most: int, skip: int = 0, **only: str) -> ErrorSummary:
    """Describe `most` groups after the first `skip`. `only` filters on `FailureFigure`'s fields."""
    metrics = FailureFigure.objects.filter(**window.bounds, **only)
    first_half, second_half = window.halves()
    rows = metrics.values_list(
        "fingerprint", "name", "error_category", "error_severity", "error_code"
    ).annotate(
        count=Sum("failed"),
        recent=Sum("failed", filter=second_half, default=0),
        earlier=Sum("failed", filter=first_half, default=0),
    )
    counts, groups = ErrorCounts(), dict[str, Group]()
    recently, before = Counter[str](), Counter[str]()
    for fingerprint, name, category, severity, code, count, recent, earlier in rows:
        counts.add(category, severity, code, name, count)
        recently[category] += recent
        before[category] += earlier
        new = Group(fingerprint, name, category, severity, [0] * window.steps)
        group = groups.setdefault(fingerprint, new)
        group.severity = min(group.severity, severity, key=_URGENCY.index)
        group.count += count
        group.recent += recent
        group.earlier += earlier
    ranked = sorted(
        groups.values(), key=lambda g: (not g.critical, not g.rising, -g.count, g.fingerprint)
    )[skip : skip + most]
    _add_samples(ranked)
    _add_series(ranked, metrics, window)
    _add_dead_counts(ranked)
    return ErrorSummary(counts, ranked, len(groups), rising(recently, before))


def error_group(window: Window, fingerprint: str) -> Group | None:
    """One group, also where all its failures are older than the window."""
    if groups := error_summary(window, 1, fingerprint=fingerprint).groups:
        return groups[0]
    group = Group(fingerprint, "", "", "", series=[0] * window.steps)
    _add_samples([group])
    if group.sample is None:
        return None
    group.name = group.sample.name
    group.category, group.severity = group.sample.error_category, group.sample.error_severity
    _add_dead_counts([group])
    return group


def count_dead_letters(most: int) -> int:
    """How many dead letters there are. Counting stops at `most`."""
    count: int = WorkItem.objects.filter(DEAD_BY_ID).order_by("id").values("id")[:most].count()
    return count


def _add_series(groups: list[Group], metrics: QuerySet[FailureFigure], window: Window) -> None:
    """Call it after `_add_samples`. The counts outlast the failures, so they may date earlier."""
    by_fingerprint = {group.fingerprint: group for group in groups}
    step_number = (F("start") - window.start) / window.step
    rows = metrics.filter(fingerprint__in=by_fingerprint).annotate(step=step_number)
    sums = {"count": Sum("failed"), "end": Min(F("start") + F("span"))}
    for fingerprint, step, count, end in rows.values_list("fingerprint", "step").annotate(**sums):
        group = by_fingerprint[fingerprint]
        group.series[step] = count
        if group.first_seen and end < group.first_seen.timestamp():
            group.first_seen = datetime.fromtimestamp(end, UTC)


def _add_samples(groups: list[Group]) -> None:
    by_fingerprint = {group.fingerprint: group for group in groups}
    first_seen = dashboard.sightings(database(), list(by_fingerprint))
    for sample in Failure.objects.filter(id__in=first_seen):
        group = by_fingerprint[sample.fingerprint]
        group.sample, group.last_seen = sample, sample.created_at
        group.first_seen = datetime.fromtimestamp(first_seen[sample.pk], UTC)


def _add_dead_counts(groups: list[Group]) -> None:
    names = list({group.name for group in groups})
    if not names:
        return
    most, by_name, by_group = DEAD_SAMPLE // len(names), Counter[str](), Counter[str]()
    for name, fingerprint, count in dashboard.dead_by_group(database(), names, most):
        by_name[name] += count
        by_group[fingerprint] += count
    for group in groups:
        group.dead, group.dead_capped = by_group[group.fingerprint], by_name[group.name] == most
    if capped := {group.fingerprint: group for group in groups if group.dead_capped}:
        most = FAILURE_SAMPLE // len(capped)
        found = {
            key: rest for key, *rest in dashboard.dead_among_failures(database(), [*capped], most)
        }
        for fingerprint, group in capped.items():
            read, dead = found.get(fingerprint, (0, 0))
            group.dead, group.dead_capped = max(group.dead, dead), read == most
