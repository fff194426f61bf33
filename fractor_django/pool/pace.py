"""Measures how long each kind of task takes, which decides the size of its chunks."""

from collections.abc import Hashable

CHUNK_SECONDS = 0.004
MAX_CHUNK = 1000
_MAX_KINDS = 10_000


class Pace:
    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = {}
        self._chunk: dict[Hashable, int] = {}

    def observe(self, kind: Hashable, count: int, total_seconds: float) -> None:
        if len(self._seconds) > _MAX_KINDS:
            self._seconds.clear()
            self._chunk.clear()
        mean = total_seconds / count
        mean = self._seconds[kind] = (mean + self._seconds.get(kind, mean)) / 2
        # A few fast tasks prove little, so chunks grow step by step.
        proven = 4 * max(count, self._chunk.get(kind, 1))
        self._chunk[kind] = min(int(CHUNK_SECONDS / max(mean, 1e-7)), proven, MAX_CHUNK)

    def chunk_size(self, kind: Hashable) -> int:
        """How many tasks fill a chunk; 0 where they are slow or unmeasured."""
        return self._chunk.get(kind, 0)
