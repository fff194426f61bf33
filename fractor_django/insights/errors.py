"""Failed attempts, grouped by fingerprint: one job, one exception class, one place in the code."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from django.db.models import Q, QuerySet, Sum

from fractor_django.core.errors import Severity
from fractor_django.core.report import ErrorCounts, is_rising, rising
from fractor_django.models import DeadLetter, Failure, FailureFigure
from fractor_django.store import survey
from fractor_django.store.connect import database

from .periods import Window

#: How many of a group's newest failures are checked for being dead letters.
DEAD_SAMPLE = 100

_URGENCY: list[str] = list(Severity)


@dataclass
class Group:
    """`count` and `series` are of the window. The rest is of the failures that are still stored.

    With `dead_capped`, it may have more dead letters than `dead`.
    """

    fingerprint: str
    name: str
    category: str
    severity: str
    count: int = 0
    recent: int = 0
    earlier: int = 0
    series: list[int] = field(default_factory=list)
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
    """`groups` holds the most urgent of `group_count`: critical, then rising, then frequent."""

    counts: ErrorCounts
    groups: list[Group]
    group_count: int
    rising_categories: list[str]


def error_summary(window: Window, most: int, skip: int = 0, **only: str) -> ErrorSummary:
    """Describe `most` groups after the first `skip`. `only` filters on `FailureFigure`'s fields."""
    figures = FailureFigure.objects.filter(**window.bounds, **only)
    half = window.slots // 2
    middle = window.start + (window.slots - half) * window.step
    rows = figures.values_list(
        "fingerprint", "name", "error_category", "error_severity", "error_code"
    ).annotate(
        count=Sum("failed"),
        recent=Sum("failed", filter=Q(start__gte=middle), default=0),
        earlier=Sum(
            "failed", filter=Q(start__range=(middle - half * window.step, middle - 1)), default=0
        ),
    )
    counts, groups = ErrorCounts(), dict[str, Group]()
    recently, before = Counter[str](), Counter[str]()
    for fingerprint, name, category, severity, code, count, recent, earlier in rows:
        counts.add(category, severity, code, name, count)
        recently[category] += recent
        before[category] += earlier
        group = groups.setdefault(fingerprint, Group(fingerprint, name, category, severity))
        group.severity = min(group.severity, severity, key=_URGENCY.index)
        group.count += count
        group.recent += recent
        group.earlier += earlier
    ranked = sorted(
        groups.values(), key=lambda g: (not g.critical, not g.rising, -g.count, g.fingerprint)
    )[skip : skip + most]
    _add_series(ranked, figures, window)
    _add_samples(ranked)
    return ErrorSummary(counts, ranked, len(groups), rising(recently, before))


def error_group(window: Window, fingerprint: str) -> Group | None:
    """One group, also where all its failures are older than the window."""
    if groups := error_summary(window, 1, fingerprint=fingerprint).groups:
        return groups[0]
    group = Group(fingerprint, "", "", "", series=[0] * window.slots)
    _add_samples([group])
    if group.sample is None:
        return None
    group.name = group.sample.name
    group.category, group.severity = group.sample.error_category, group.sample.error_severity
    return group


def count_dead_letters(most: int) -> int:
    """Counting stops at `most`."""
    count: int = DeadLetter.objects.order_by("id").values("id")[:most].count()
    return count


def _add_series(groups: list[Group], figures: QuerySet[FailureFigure], window: Window) -> None:
    series = {group.fingerprint: [0] * window.slots for group in groups}
    rows = figures.filter(fingerprint__in=series).annotate(slot=window.slot)
    for fingerprint, slot, count in rows.values_list("fingerprint", "slot").annotate(Sum("failed")):
        series[fingerprint][slot] = count
    for group in groups:
        group.series = series[group.fingerprint]


def _add_samples(groups: list[Group]) -> None:
    seen = survey.sightings(database(), [group.fingerprint for group in groups], DEAD_SAMPLE)
    samples = Failure.objects.in_bulk([each.newest_id for each in seen.values()])
    for group in groups:
        if (found := seen.get(group.fingerprint)) and found.newest_id in samples:
            group.sample = samples[found.newest_id]
            group.first_seen = datetime.fromtimestamp(found.first_at, UTC)
            group.last_seen = samples[found.newest_id].created_at
            group.dead, group.dead_capped = found.dead, bool(found.more)
