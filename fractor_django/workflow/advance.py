"""Every rule of a workflow's graph, as one pure function of its jobs' counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .graph import Graph, Node
from .states import JOB_DONE, JobState, Phase, RunState


@dataclass(slots=True)
class Tally:
    """A job's counts. While it is being planned, they count its one plan item."""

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
    #: Whether the job has ever been done. This stays true while a replay has reopened it.
    readable: bool = False
    #: Whether the job has read an output that has changed since.
    stale: bool = False

    @property
    def unfinished(self) -> int:
        return self.total - self.succeeded - self.dead - self.discarded - self.cancelled


@dataclass(slots=True)
class Changes:
    """A run's next step. The caller starts `starts`, resets `refreshes`, and asks again."""

    #: The jobs that were looked at.
    nodes: Sequence[Node] = ()
    run_state: RunState = RunState.RUNNING
    states: dict[str, JobState] = field(default_factory=dict)
    starts: list[Node] = field(default_factory=list)
    refreshes: list[Node] = field(default_factory=list)
    #: The jobs that must start no attempt, as a replay is changing what they can read.
    awaiting_replay: set[str] = field(default_factory=set)


def advance(
    graph: Graph,
    tallies: Mapping[str, Tally],
    cancelled: bool = False,
    only: Sequence[Node] | None = None,
) -> Changes:
    """With `only`, the other jobs keep their states, and the run counts as running."""
    changes = Changes(only or graph.nodes)
    states = changes.states
    if only:
        states.update((name, JobState(tally.state)) for name, tally in tallies.items())
    # The jobs with unfinished work, and those of them that had been done before.
    moving: set[str] = set()
    reopened: set[str] = set()
    awaiting = changes.awaiting_replay
    # The jobs that are owed a refresh, and all behind them.
    outdated: set[str] = set()

    def start(node: Node, tally: Tally) -> None:
        changes.starts.append(node)
        # Only a job that is being refreshed is readable before it starts.
        if tally.readable:
            moving.add(node.name)
            reopened.add(node.name)

    for node in changes.nodes:
        name, tally = node.name, tallies[node.name]
        state = JobState.PENDING
        if reopened and _awaits_replay(node, reopened, awaiting):
            awaiting.add(name)
        behind = bool(outdated) and not outdated.isdisjoint(node.needs)
        if behind:
            outdated.add(name)
        # A job with a cancelled item does not start again by itself.
        if tally.stale and node.refresh and not (cancelled or tally.cancelled):
            outdated.add(name)
            free = not behind and name not in awaiting and _needs_met(node, states, tallies)
            if free and _is_at_rest(graph, tallies, name):
                changes.refreshes.append(node)
        if tally.phase == Phase.SKIPPED:
            state = JobState.SKIPPED
        elif tally.phase == Phase.PLANNED:
            if name not in awaiting:
                start(node, tally)
            state = JobState.RUNNING if tally.started else JobState.PENDING
        elif tally.phase == Phase.WAITING:
            if name not in awaiting and not behind and _needs_met(node, states, tallies):
                if _only_skipped_before(node, states):
                    state = JobState.SKIPPED
                else:
                    start(node, tally)
        else:
            sealed = not node.streams or states[node.source or ""] in JOB_DONE
            if tally.unfinished or (not sealed and node.source in moving):
                moving.add(name)
                if tally.readable:
                    reopened.add(name)
                state = JobState.RUNNING if tally.started else JobState.PENDING
            else:
                state = _resting_state(node, tally, sealed)
        states[name] = state
    # A refresh changes what may start.
    if cancelled or changes.refreshes:
        changes.starts.clear()
    is_moving = bool(moving or only)
    changes.run_state = RunState.CANCELLED if cancelled else _run_state(changes, is_moving)
    if changes.run_state is RunState.CANCELLED:
        for name, state in states.items():
            if state in (JobState.PENDING, JobState.RUNNING):
                states[name] = JobState.CANCELLED
    return changes


def too_many_lost(node: Node, lost: int, total: int) -> bool:
    """Whether so many dead elements fail a map, though each is of a kind that it tolerates."""
    if node.tolerated_count is not None and lost > node.tolerated_count:
        return True
    return bool(lost) and node.tolerated_ratio is not None and lost / total > node.tolerated_ratio


def _is_at_rest(graph: Graph, tallies: Mapping[str, Tally], name: str) -> bool:
    """Whether a job has nothing unfinished, and neither have the stages that take its values."""
    stages = (consumer.name for consumer in graph.consumers[name])
    return not any(tallies[each].unfinished for each in (name, *stages))


def _awaits_replay(node: Node, reopened: set[str], awaiting: set[str]) -> bool:
    """A stage takes its source's values as they come, so it does not wait for that one."""
    return any(
        need in awaiting or (need in reopened and need != node.unawaited) for need in node.needs
    )


def _needs_met(node: Node, states: Mapping[str, JobState], tallies: Mapping[str, Tally]) -> bool:
    for need in node.needs:
        if states[need] not in JOB_DONE and not (
            need == node.unawaited and tallies[need].phase == Phase.OPEN
        ):
            return False
    return True


def _only_skipped_before(node: Node, states: Mapping[str, JobState]) -> bool:
    if node.run_if_skipped or not node.needs:
        return False
    return all(states[need] is JobState.SKIPPED for need in node.needs)


def _resting_state(node: Node, tally: Tally, sealed: bool) -> JobState:
    """The state of a job with no unfinished item. It is `sealed` if it can get no more."""
    if tally.intolerable:
        return JobState.FAILED
    if tally.cancelled:
        return JobState.CANCELLED
    if not sealed:
        return JobState.PENDING
    if too_many_lost(node, tally.dead + tally.discarded, tally.total):
        return JobState.FAILED
    return JobState.SUCCEEDED


def _run_state(changes: Changes, moving: bool) -> RunState:
    if moving or changes.starts or changes.refreshes:
        return RunState.RUNNING
    states = set(changes.states.values())
    if states <= JOB_DONE:
        return RunState.SUCCEEDED
    return RunState.FAILED if JobState.FAILED in states else RunState.CANCELLED
