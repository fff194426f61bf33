"""How finely metrics are kept as they age, and the windows of time that can be read from them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise

from django.db.models import Q

from fractor_django.models import AttemptFigure
from fractor_django.models.metrics import DAY, HOUR, MINUTE
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.metrics import compaction, rollup

#: For each length of period, how far back it can be read.
REACH = {MINUTE: HOUR, HOUR: DAY, 6 * HOUR: 30 * DAY}
LONGEST = max(REACH.values())
#: A minute's rows are merged this long after its start, when no supervisor writes to them.
SETTLED = 90


@dataclass(frozen=True)
class Window:
    """A time range: from `start` to `end`, in seconds since 1970, in steps of `step` seconds."""

    start: int
    end: float
    step: int

    @classmethod
    def last(cls, seconds: float) -> "Window":
        """The last `seconds`, at most `LONGEST`, widened to start with a whole period."""
        step = min(step for step, reach in REACH.items() if seconds <= reach)
        now = database().now()
        return cls(int((now - seconds) // step * step), now, step)

    @property
    def steps(self) -> int:
        """How many steps it has. The last is still filling."""
        return int((self.end - self.start) // self.step) + 1

    @property
    def bounds(self) -> dict[str, int]:
        """The filter that picks its metrics."""
        return {"start__gte": self.start, "start__lt": self.start + self.steps * self.step}

    def halves(self) -> tuple[Q, Q]:
        """Filters for two equally long periods that end with this one: the earlier, the later.

        They leave out the time before the first attempt, and the step that it only partly fills.
        Otherwise every error of a young installation would seem to be on the rise.
        """
        first = AttemptFigure.objects.order_by("start").values_list("start", flat=True).first()
        unwatched = 0 if first is None else max(0, (first - self.start) // self.step + 1)
        length = max(0, self.steps - unwatched) // 2 * self.step
        middle = self.start + self.steps * self.step - length
        return Q(start__gte=middle - length, start__lt=middle), Q(start__gte=middle)

    def time_of(self, number: int) -> datetime:
        """When the step with that number begins."""
        return datetime.fromtimestamp(self.start + number * self.step, UTC)


def compact() -> bool:
    """Merge and delete a page of each kind of old metric. True if there is more to do."""
    now, counts = database().now(), []
    # Two periods more than the reach: a window starts with a whole one, and takes time to read.
    before = {span: now - reach - 2 * span for span, reach in REACH.items()}
    for table in rollup.TABLES:
        counts.append(transact(partial(compaction.collect, table=table, before=now - SETTLED)))
        for span, into in pairwise(REACH):
            merge = partial(compaction.merge, table=table, span=span, into=into)
            counts.append(transact(partial(merge, before=before[span])))
        counts.append(transact(partial(compaction.forget, table=table, before=before[max(REACH)])))
    return compaction.PAGE in counts
