"""The shape of a workflow, as a run stores it."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from random import Random
from typing import Literal

import msgspec

# Where a job's elements come from: nowhere, its plan, or its source's yields or successes.
Each = Literal["", "plan", "yields", "successes"]


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    """One job of a graph. `queue` and `priority` are `None` where the run's own apply."""

    name: str
    needs: tuple[str, ...] = ()
    each: Each = ""
    source: str | None = None
    planned: bool = False
    serial: bool = False
    concurrency: int = 0
    tolerated_count: int | None = None
    tolerated_ratio: float | None = None
    run_if_skipped: bool = False
    yields: bool = False
    child: str | None = None
    queue: str | None = None
    priority: int | None = None
    #: Whether the job runs again by itself once a replay has made it stale.
    refresh: bool = False
    #: How many elements one work item may hold, and whether a batch waits to be filled.
    batch: int = 0
    batch_waits: bool = False
    undo: bool = False
    #: Whether its function takes a stored mapping, as its several arguments by name.
    unpacks: bool = False

    @property
    def streams(self) -> bool:
        """Whether it takes its source's values one by one, as they come."""
        return self.each in ("yields", "successes")

    @property
    def is_plain(self) -> bool:
        """Whether it is one work item, whose result is its output."""
        return not (self.each or self.planned or self.yields or self.child)

    @property
    def unawaited(self) -> str | None:
        """The source whose end it does not wait for, and whose whole output it does not read."""
        # A plan may read that output, and an order is known only at its end.
        return self.source if self.streams and not (self.planned or self.serial) else None


class Graph(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """A workflow's jobs and hooks. `nodes` has every job after those that it needs."""

    nodes: tuple[Node, ...]
    hooks: tuple[str, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        """For each job, those that stream from it."""
        found: dict[str, list[Node]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            if node.streams and node.source:
                found[node.source].append(node)
        return found

    @cached_property
    def dependants(self) -> dict[str, list[Node]]:
        """For each job, those that need it directly."""
        found: dict[str, list[Node]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for need in node.needs:
                found[need].append(node)
        return found

    @cached_property
    def followers(self) -> dict[str, Node]:
        """For each plain job whose success starts one plain job and does nothing else: that job."""
        return {
            node.name: after
            for node in self.nodes
            for after in self.dependants[node.name]
            if node.is_plain and after.is_plain
            if len(self.dependants[node.name]) == len(after.needs) == 1
            if (after.queue, after.priority) == (node.queue, node.priority)
        }

    @cached_property
    def places(self) -> dict[str, int]:
        return {node.name: place for place, node in enumerate(self.nodes)}

    def scattered(self, name: str | None) -> list[str]:
        """A job's needs, or else all jobs, in a fixed order that is unlike the one they run in."""
        if name not in self._scattered:
            names = self.by_name if name is None else self.by_name[name].needs
            self._scattered[name] = Random(0).sample(list(names), len(names))
        return self._scattered[name]

    @cached_property
    def _scattered(self) -> dict[str | None, list[str]]:
        return {}

    def ancestors(self, *names: str) -> set[str]:
        found = {need for name in names for need in self.by_name[name].needs}
        for node in reversed(self.nodes):
            if node.name in found:
                found.update(node.needs)
        return found

    def descendants(self, names: Iterable[str]) -> set[str]:
        roots, found = set(names), set()
        for node in self.nodes:
            if any(need in roots or need in found for need in node.needs):
                found.add(node.name)
        return found


@lru_cache(maxsize=512)
def load_graph(text: str) -> Graph:
    return msgspec.json.decode(text, type=Graph)
