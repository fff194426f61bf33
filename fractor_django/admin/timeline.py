"""When a run's jobs worked, as far as a bounded sample of their work items tells."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

from fractor_django.store.reads.dashboard import Worked

#: A start and an end, in seconds since 1970.
Stretch = tuple[float, float]


def stretches_of(
    job: Any, is_map: bool, items: Sequence[Worked], reopened: bool, replays: Sequence[float]
) -> list[Stretch]:
    """When a job worked. A map's elements are one stretch, and what a replay brought is another.

    `replays` has the times, in order, at which the run's replayed items started.
    """
    if not items:
        # Its items were pruned. The job's own times span its waits, and any rest before a replay.
        known = is_map and job.succeeded and job.started_at and job.finished_at and not reopened
        return [(job.started_at.timestamp(), job.finished_at.timestamp())] if known else []
    sampled = job.total > len(items)
    # An element that starts after its map has first ended comes of a replay further up.
    first_end = job.readable_at.timestamp() if job.readable_at else inf
    together = [each for each in items if not each.replayed and _start(each) <= first_end]
    rounds = defaultdict[int, list[Worked]](list)
    for each in together if is_map else ():
        rounds[bisect(replays, _start(each)) if reopened else 0].append(each)
    if is_map and sampled and all(each.replayed for each in items):
        # The ends of a large map that was replayed whole stand for all that lies between them.
        rounds[0] = list(items)
    apart = [(_start(each), each.end) for each in set(items).difference(*rounds.values())]
    for members in rounds.values():
        end = max(each.end for each in members)
        # A map that was cancelled may have stood still long before its end.
        if job.finished_at and sampled and not (reopened or apart or job.cancelled):
            end = max(end, min(first_end, job.finished_at.timestamp()))
        apart.append((min(map(_start, members)), end))
    return merged(apart)


def replays_among(items: Iterable[Worked]) -> list[float]:
    """When the replayed ones among these items started, in order."""
    return sorted(_start(each) for each in items if each.replayed)


def _start(item: Worked) -> float:
    return item.end - item.seconds


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """The same times, in order and with no overlap."""
    found: list[Stretch] = []
    for start, end in sorted(stretches):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


class Timeline:
    """The axis of a run's bars. With `squeezed`, the times in which no job worked take no room."""

    def __init__(self, stretches: Iterable[Stretch], squeezed: bool) -> None:
        self._shown = merged(stretches)
        if self._shown and not squeezed:
            self._shown = [(self._shown[0][0], self._shown[-1][1])]
        self._length = max(sum(end - start for start, end in self._shown), 1e-6)

    def bar(self, stretch: Stretch) -> tuple[float, float]:
        """A stretch's left edge and width, in percent. Even the shortest can be seen."""
        before = sum(max(0, min(end, stretch[0]) - start) for start, end in self._shown)
        left, width = 100 * before / self._length, 100 * (stretch[1] - stretch[0]) / self._length
        return round(min(99.0, left), 2), round(max(1.0, width), 2)
