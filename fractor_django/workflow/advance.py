"""Every rule of a workflow's graph, as one pure function of its jobs' counts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from .graph import Graph, Node
from .states import JOB_DONE, JobState, Phase, RunState


@dataclass(slots=True)
class Tally:
    """A job's counts. While it is planned they count its one plan item."""

    state: str = JobState.PENDING
    phase: str = Phase.WAITING
    serial: bool = False
    started: bool = False
    total: int = 0
    succeeded: int = 0
    dead: int = 0
    discarded: int = 0
    cancelled: int = 0
    #: How many of the dead and the discarded `tolerate` does not cover.
    intolerable: int = 0

    @property
    def unfinished(self) -> int:
        return self.total - self.succeeded - self.dead - self.discarded - self.cancelled


@dataclass(slots=True)
class Changes:
    """The caller makes the work items of `starts`, and asks again until there are none."""

    run_state: RunState = RunState.RUNNING
    states: dict[str, JobState] = field(default_factory=dict)
    starts: list[Node] = field(default_factory=list)
    #: Maps that will get no more elements.
    sealed: set[str] = field(default_factory=set)


def advance(graph: Graph, tallies: Mapping[str, Tally], cancelled: bool = False) -> Changes:
    changes = Changes()
    states = changes.states
    moving: set[str] = set()
    for node in graph.nodes:
        name, tally = node.name, tallies[node.name]
        state = JobState.PENDING
        if tally.phase == Phase.SKIPPED:
            state = JobState.SKIPPED
        elif tally.phase == Phase.PLANNED:
            changes.starts.append(node)
        elif tally.phase == Phase.WAITING:
            if _needs_met(node, states, tallies):
                if _only_skipped_before(node, states):
                    state = JobState.SKIPPED
                else:
                    changes.starts.append(node)
        else:
            sealed = not node.streams or states[node.source or ""] in JOB_DONE
            if sealed:
                changes.sealed.add(name)
            # Elements that run in order wait until all of them are known.
            working = tally.unfinished > 0 and (sealed or not tally.serial)
            if working or (not sealed and node.source in moving):
                moving.add(name)
                state = JobState.RUNNING if tally.started else JobState.PENDING
            elif not tally.unfinished:
                state = _verdict(node, tally, sealed)
        states[name] = state
    if cancelled:
        changes.starts.clear()
    changes.run_state = RunState.CANCELLED if cancelled else _run_state(changes, bool(moving))
    if changes.run_state is RunState.CANCELLED:
        for name, state in states.items():
            if state in (JobState.PENDING, JobState.RUNNING):
                states[name] = JobState.CANCELLED
    return changes


def made_stale(graph: Graph, tallies: Mapping[str, Tally], grown: Collection[str]) -> set[str]:
    """The jobs that began before the maps in `grown` gained a success by a replay."""
    flowing = set(grown)
    for node in graph.nodes:
        if node.streams and node.source in flowing:
            others = set(node.needs) - {node.source}
            if not others & (flowing | graph.descendants(grown)):
                flowing.add(node.name)
    return {
        name for name in graph.descendants(grown) - flowing if tallies[name].phase != Phase.WAITING
    }


def _needs_met(node: Node, states: Mapping[str, JobState], tallies: Mapping[str, Tally]) -> bool:
    for need in node.needs:
        if states[need] not in JOB_DONE:
            # A plan may read the source's whole output, so only a job without one starts early.
            early = node.streams and need == node.source and not node.planned
            if not (early and tallies[need].phase == Phase.OPEN):
                return False
    return True


def _only_skipped_before(node: Node, states: Mapping[str, JobState]) -> bool:
    if node.run_if_skipped or not node.needs:
        return False
    return all(states[need] is JobState.SKIPPED for need in node.needs)


def _verdict(node: Node, tally: Tally, sealed: bool) -> JobState:
    """The state of a job in which nothing moves."""
    if tally.intolerable:
        return JobState.FAILED
    if tally.cancelled:
        return JobState.CANCELLED
    if not sealed:
        return JobState.PENDING
    lost = tally.dead + tally.discarded
    if node.tolerated_count is not None and lost > node.tolerated_count:
        return JobState.FAILED
    if lost and node.tolerated_ratio is not None and lost / tally.total > node.tolerated_ratio:
        return JobState.FAILED
    return JobState.SUCCEEDED


def _run_state(changes: Changes, moving: bool) -> RunState:
    if moving or changes.starts:
        return RunState.RUNNING
    states = set(changes.states.values())
    if states <= JOB_DONE:
        return RunState.SUCCEEDED
    return RunState.FAILED if JobState.FAILED in states else RunState.CANCELLED
