"""The rules of undoing a run and of doing it again, as pure functions of its jobs' counts.

A job's undoing has up to two parts, each counted like a job under a name of its own: the calls of
its undo, and then the undoing of its child runs. A part is `WAITING` before its turn, `PLANNED`
while it has more work items to make, and then `OPEN`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from .advance import Tally
from .graph import Graph, Node
from .states import JobState, Phase, RunState

#: What a part adds to its job's name. No job's name has a colon.
PART, OWN, CHILDREN = ":", ":undo", ":children"


class Progress(Enum):
    """How far a run's undos have come."""

    BUSY = auto()
    STUCK = auto()  # nothing moves until a dead undo is replayed or discarded
    DONE = auto()


@dataclass(slots=True)
class Unwinding:
    """The next step of a run's undos."""

    progress: Progress = Progress.DONE
    #: The parts whose turn it is, each with its job.
    due: dict[str, Node] = field(default_factory=dict)
    undone: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Redo:
    """What becomes of the jobs of a run that was undone, once it resumes."""

    #: These keep their work items, and the succeeded ones are done again.
    again: set[str] = field(default_factory=set)
    #: Those of `again` that first wait for what they need, and lose what they have recorded.
    behind: set[str] = field(default_factory=set)
    #: These lose their work items, which may have come from an output that was undone.
    anew: set[str] = field(default_factory=set)


def doomed_to(graph: Graph, tallies: Mapping[str, Tally]) -> RunState | None:
    """How a run that still has unfinished work will end, if that is already sure to be badly."""
    jobs = [tallies[node.name] for node in graph.nodes]
    if any(job.intolerable or job.state == JobState.FAILED for job in jobs):
        return RunState.FAILED
    return RunState.CANCELLED if any(job.cancelled for job in jobs) else None


def unwind(graph: Graph, tallies: Mapping[str, Tally]) -> Unwinding:
    step, held = Unwinding(), set[str]()
    for node in reversed(graph.nodes):
        parts = _parts(node, tallies)
        owed = next((part for part in parts if not is_done(tallies[part])), None)
        if owed is None and parts and tallies[node.name].succeeded:
            step.undone.add(node.name)
        if owed or node.name in held:
            held.update(node.needs)
        if owed and node.name not in held:
            if not is_stuck(tallies[owed]):
                step.due[owed] = node
            step.progress = Progress.BUSY if step.due else Progress.STUCK
    return step


def is_done(part: Tally) -> bool:
    """Whoever discards an undo's letter has settled that debt in another way."""
    return part.phase == Phase.OPEN and part.total == part.succeeded + part.discarded


def is_stuck(part: Tally) -> bool:
    return bool(part.dead) and (part.serial or (part.phase == Phase.OPEN and not part.unfinished))


def redo(graph: Graph, tallies: Mapping[str, Tally]) -> Redo:
    """The undone jobs run again, and so does all that depends on them."""
    plan = Redo()
    undone = {n.name for n in graph.nodes if _parts(n, tallies) and tallies[n.name].succeeded}
    cancelled = {node.name for node in graph.nodes if tallies[node.name].cancelled}
    dependants = graph.descendants(undone | cancelled)
    for name in undone | cancelled | dependants:
        if name in cancelled:
            plan.anew.add(name)
        elif name not in dependants:
            plan.again.add(name)
        elif _keeps_its_item(graph.by_name[name], tallies[name]):
            plan.again.add(name)
            plan.behind.add(name)
        else:
            plan.anew.add(name)
    return plan


def _parts(node: Node, tallies: Mapping[str, Tally]) -> list[str]:
    return [node.name + part for part in (OWN, CHILDREN) if node.name + part in tallies]


def _keeps_its_item(node: Node, tally: Tally) -> bool:
    """A lone item holds nothing of the outputs before it, but may hold a correction."""
    if node.each or node.child or not tally.total or tally.phase == Phase.PLANNING:
        return False
    # A `when` is asked again, unless that would cost a failed item its correction.
    return not (node.planned and tally.succeeded)
