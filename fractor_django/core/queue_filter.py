"""The queues that a pool works, as names, patterns and exclusions."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


class QueueFilter:
    """The queues that match an entry, and no entry that starts with `-`. Ask it with `in`.

    Given `None`, or exclusions alone, it starts from every queue.
    """

    def __init__(self, entries: Iterable[str] | None) -> None:
        entries = ["*"] if entries is None else list(entries)
        self._excluded = [entry[1:] for entry in entries if entry.startswith("-")]
        self._included = [entry for entry in entries if not entry.startswith("-")]
        if self._excluded and not self._included:
            self._included = ["*"]

    def __contains__(self, queue: object) -> bool:
        return _matches(str(queue), self._included) and not _matches(str(queue), self._excluded)

    @property
    def names(self) -> list[str]:
        """The queues that it names outright."""
        return [name for name in self._included if {*"*?["}.isdisjoint(name) and name in self]


def _matches(queue: str, patterns: list[str]) -> bool:
    # A name that holds brackets is no pattern for itself.
    return queue in patterns or any([fnmatchcase(queue, pattern) for pattern in patterns])
