"""The rules by which a step of a large run looks only at the jobs near it.

That is sound while the run is steady: nothing in it has failed, is stale or has been reopened, so
an item's end can change only its own job and that job's dependants.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from .advance import Tally
from .graph import Graph, Node
from .states import JOB_DONE, JobState, Phase

#: A run with fewer jobs is as quickly read whole.
LARGE = 32
_FIRST_LOOK = 4

#: Adds the jobs of these names to the tallies.
Load = Callable[[Iterable[str]], object]


def is_steady(job: Tally) -> bool:
    reopened = job.readable and (job.unfinished or job.state not in JOB_DONE)
    lost = job.intolerable or job.cancelled or job.state in (JobState.FAILED, JobState.CANCELLED)
    return not (job.stale or reopened or lost)


def neighbourhood(graph: Graph, touched: Collection[str]) -> set[str]:
    """The jobs that every step reads: those with an item that has ended, and their dependants."""
    return {*touched, *(node.name for name in touched for node in graph.dependants[name])}


def affected(
    graph: Graph, tallies: Mapping[str, Tally], touched: Collection[str], load: Load
) -> list[Node]:
    """The jobs to advance, in the graph's order. All that `advance` reads for them is loaded."""

    def holds_back(node: Node, need: str) -> bool:
        flows = need == node.unawaited and tallies[need].phase == Phase.OPEN
        return not (need in touched or flows or tallies[need].state in JOB_DONE)

    names = set(touched)
    for name in neighbourhood(graph, touched) - names:
        node = graph.by_name[name]
        if tallies[name].phase != Phase.WAITING:
            has_begun = tallies[name].started and tallies[name].state == JobState.PENDING
            moves = has_begun or (node.streams and node.source in touched)
        else:
            moves = not _any(graph.scattered(name), partial(holds_back, node), load)
        if moves:
            names.add(name)
    # A stage's state depends on whether its sources still move.
    for node in map(graph.by_name.__getitem__, touched):
        while node.streams and node.source:
            load([node.source])
            if tallies[node.source].state in JOB_DONE:
                break
            node = graph.by_name[node.source]
            names.add(node.name)
    return sorted(map(graph.by_name.__getitem__, names), key=lambda node: graph.places[node.name])


def goes_on(graph: Graph, tallies: Mapping[str, Tally], load: Load) -> bool:
    """Whether any job of the run has unfinished work."""

    def moves(name: str) -> bool:
        return tallies[name].phase != Phase.WAITING and tallies[name].unfinished > 0

    return any(map(moves, tallies)) or _any(graph.scattered(None), moves, load)


def _any(names: Sequence[str], test: Callable[[str], bool], load: Load) -> bool:
    """Look at ever more jobs. While many pass the test, the first few have one that does."""
    start, stop = 0, _FIRST_LOOK
    while some := names[start:stop]:
        load(some)
        if any(map(test, some)):
            return True
        start, stop = stop, stop * 4
    return False
