"""Brings runs up to date with what happened to their work items.

Recording, cancelling, clearing, replaying and discarding all end here. The rules are in `advance`.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

import msgspec

from fractor_django import signals
from fractor_django.models import JobRun, WorkflowRun
from fractor_django.store.backends.database import Database
from fractor_django.store.states.insert import NewItem, insert_all
from fractor_django.store.states.outcomes import Claim, Plan
from fractor_django.store.states.trees import LockedRuns, RunRow, save_jobs, save_marks
from fractor_django.store.steps.waits import wake_parents
from fractor_django.workflow import nearby
from fractor_django.workflow.advance import Changes, advance
from fractor_django.workflow.graph import Node
from fractor_django.workflow.reading import made_stale
from fractor_django.workflow.states import (
    HOOKS,
    JOB_DONE,
    JOB_ENDS,
    RUN_ENDS,
    BlockReason,
    JobState,
    Kind,
    Phase,
    RunState,
    UndoCause,
)
from fractor_django.workflow.unwind import Progress, doomed_to

from . import fanout, places, undo
from .children import follow_child
from .elements import count_elements
from .hooks import may_have_to_wait, release_hooks
from .redo import RUN_FAILED, resume
from .reopened_children import is_behind_ancestor, release_descendants
from .reset import refresh, reset_jobs
from .stalled import is_stalled
from .stop import stop_jobs
from .stretches import spare_committed
from .undo_children import follow_undos


class Settlement(LockedRuns):
    """A `with` block that locks runs, lets their work items change, and then advances the runs."""

    def __init__(
        self, db: Database, run_ids: Iterable[int | None] = (), ending: Iterable[Claim] = ()
    ) -> None:
        super().__init__(db, run_ids, ending)
        self._new_items: list[NewItem] = []
        self._new_states: dict[int, str] = {}
        self._hooks_may_wait = False
        # The runs with undos that go on, though one of their jobs cannot succeed.
        self._doomed: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._finish()

    def reopen(self, run: RunRow) -> None:
        """Let even a cancelled run move again."""
        self._set_run_state(run, RunState.RUNNING)

    def _finish(self) -> None:
        self._settle_and_save()
        # Whether anything still moves can be read only once the new items are stored.
        while self._doomed:
            run = self.runs[self._doomed.pop()]
            if (ends := doomed_to(run.graph, run.jobs)) and is_stalled(self.db, run.id):
                self._begin_undoing(run, ends)
                self._settle_and_save()

    def _settle_and_save(self) -> None:
        while self._unsettled:
            for run in sorted(map(self.runs.__getitem__, self._unsettled), key=_settling_order):
                self._unsettled.remove(run.id)
                if run.watched:
                    # An ancestor's undos wait until nothing in this run moves.
                    list(self.lineage(run.parent_id))
                if not (run.touched and self._settle_nearby(run)):
                    self.load_whole(run)
                    self._settle(run)
                    run.steady = _is_steady(run) or None
        save_jobs(self.db, self.runs.values())
        save_marks(self.db, self.runs.values())
        self._save_runs()
        places.leave(self.db, self.runs.values())
        wake_parents(self.db, (self.runs[run_id] for run_id in self._new_states))
        # Items start in the order of their ids. A child's hook stays before its parent's.
        self._new_items.sort(key=lambda item: 0 if item.kind == Kind.HOOK else item.run_id or 0)
        insert_all(self.db, self._new_items)
        if self._hooks_may_wait:
            release_hooks(self.db, self.runs.values())
        self._new_states.clear()
        self._new_items.clear()

    def _settle_nearby(self, run: RunRow) -> bool:
        """Settle a steady run's touched jobs and their dependants. False if that is not enough."""
        graph, load = run.graph, partial(self.load, run)
        # A batch waits to be filled for as long as any job before it moves.
        has_batches = any(graph.by_name[name].batch for name in run.jobs)
        if has_batches or not all(map(nearby.is_steady, run.jobs.values())):
            return False
        nodes = nearby.affected(graph, run.jobs, run.touched, load)
        if any(node.batch for node in nodes):
            return False
        phases = {n.name: run.jobs[n.name].phase for n in nodes if n.name not in run.touched}
        self._pass_on_successes(run, cancelled=False)
        changes = self._advance(run, cancelled=False, only=nodes)
        self._feed(run, changes)
        self._apply(run, changes)
        spreads = any(
            run.jobs[name].state in JOB_ENDS
            or (graph.consumers[name] and run.jobs[name].phase != phase)
            for name, phase in phases.items()
        )
        steady = all(nearby.is_steady(run.jobs[node.name]) for node in nodes)
        return steady and not spreads and nearby.goes_on(graph, run.jobs, load)

    def _settle(self, run: RunRow) -> None:
        cancelled = run.id in self.cancelled or run.was_cancelled
        may_undo = bool(run.undoable or run.undos)
        self._doomed.discard(run.id)
        if cancelled:
            # An ancestor's undos may wait for an attempt of this run that has just ended.
            list(self.lineage(run.parent_id))
            self._note_cancel(run, may_undo)
        elif may_undo and run.parent_id and not run.undoable and run.state not in RUN_ENDS:
            for each in (run, *self.lineage(run.parent_id)):
                each.undoable = True
        self._pass_on_successes(run, cancelled or bool(run.undoing))
        if run.undoing or run.resuming:
            self._unwind(run, cancelled)
            return
        is_again = run.reopened or run.state in RUN_ENDS
        behind = run.behind_ancestor = is_again and is_behind_ancestor(self, run)
        changes = self._advance(run, cancelled)
        ends = changes.run_state
        if may_undo and ends in (RunState.FAILED, RunState.CANCELLED) and ends != run.state:
            self._begin_undoing(run, ends)
            return
        if run.held_by is not None and not behind:
            self._rejoin(run, ends)
        if not (run.held_by or behind) or cancelled:
            self._feed(run, changes)
        self._apply(run, changes)
        if may_undo and ends is RunState.RUNNING and doomed_to(run.graph, run.jobs):
            self._doomed.add(run.id)

    def _rejoin(self, run: RunRow, ends: RunState) -> None:
        places.rejoin(self.db, run, ends)
        if run.held_by is None:
            # It had kept its places, so what was just made as blocked can go at once.
            insert_all(self.db, self._new_items)
            self._new_items.clear()
            self.replayed_jobs.update(job.id for job in run.jobs.values())
            release_descendants(self, [run])

    def _begin_undoing(self, run: RunRow, ends: RunState) -> None:
        run.undoing = UndoCause(ends)
        stop_jobs(self, [run], kill=False, code=RUN_FAILED)
        self._unsettled.add(run.id)

    def _note_cancel(self, run: RunRow, may_undo: bool) -> None:
        self._hooks_may_wait = True
        if may_undo and run.id in self.cancelled and not run.was_cancelled:
            run.undoing = UndoCause.CANCELLED
        run.resuming = None

    def _unwind(self, run: RunRow, cancelled: bool) -> None:
        """Settle a run that is being undone, has been, or waits for undos so as to resume."""
        if run.undoing:
            for job in run.jobs.values():
                fanout.drop_unexpanded(self.db, job)
        if places.undos_must_wait(self.db, run):
            if run.state in RUN_ENDS:
                self.reopen(run)
            if run.undo_item_id:
                follow_undos(self, run, Progress.BUSY)
            return
        step = undo.proceed(self, run)
        if run.undo_item_id:
            follow_undos(self, run, step.progress)
        changes = advance(run.graph, run.jobs, cancelled)
        if run.undoing == UndoCause.FAILED and _is_only_cancelled(run, changes):
            # Its one failure was a cancelled child's dead undo, which has been dealt with.
            run.undoing, cancelled = UndoCause.CANCELLED, True
            changes = advance(run.graph, run.jobs, cancelled)
        # A job that failed with some successes keeps saying why the run was undone.
        for name in step.undone:
            if changes.states[name] in (JobState.SUCCEEDED, JobState.CANCELLED):
                changes.states[name] = JobState.UNDONE
        if step.progress is Progress.STUCK:
            changes.run_state = RunState.FAILED
        elif step.progress is Progress.BUSY or run.resuming:
            changes.run_state = RunState.RUNNING
        else:
            changes.run_state = RunState.CANCELLED if cancelled else RunState.FAILED
        self._apply(run, changes)
        if run.resuming and step.progress is Progress.DONE:
            resume(self, run)

    def _advance(self, run: RunRow, cancelled: bool, only: Sequence[Node] | None = None) -> Changes:
        """Start and refresh the jobs whose turn has come."""
        changes = advance(run.graph, run.jobs, cancelled, only)
        while changes.starts or changes.refreshes:
            # A single item that is queued frees no other job, unless one streams from it.
            frees = any(
                node.each or run.graph.consumers[node.name] or run.jobs[node.name].total
                for node in changes.starts
            )
            for node in changes.starts:
                self._start(run, node)
            for node in changes.refreshes:
                self.claims_ended.pop(run.jobs[node.name].id, None)
                refresh(self, run, node.name)
            if not (frees or changes.refreshes):
                break
            changes = advance(run.graph, run.jobs, cancelled, only)
        return changes

    def _pass_on_successes(self, run: RunRow, cancelled: bool) -> None:
        grown = []
        for name, job in run.jobs.items():
            item_ids = self.successes.pop(job.id, None)
            if not item_ids or name not in run.graph.by_name:
                continue
            if job.phase == Phase.PLANNING:
                self._take_plan(run, run.graph.by_name[name], item_ids[0])
                continue
            if job.readable:
                grown.append(name)
            for consumer in run.graph.consumers[name]:
                stage = run.jobs[consumer.name]
                if stage.phase != Phase.OPEN or stage.detached:
                    continue
                if cancelled:
                    # An atomic element had committed. The stage's element for it counts as lost.
                    lost = count_elements(self.db, item_ids)
                    stage.total += lost
                    stage.cancelled += lost
                else:
                    fanout.add_elements(self.db, run, consumer, item_ids)
        if grown:
            for name in made_stale(run.graph, run.jobs, grown):
                run.jobs[name].stale = True

    def _take_plan(self, run: RunRow, node: Node, item_id: int) -> None:
        text = self.db.value("SELECT result_json FROM fractor_item WHERE id = ?", item_id)
        plan, job = msgspec.json.decode(text, type=Plan), run.jobs[node.name]
        job.phase = Phase.SKIPPED if plan.skip else Phase.PLANNED
        job.serial = job.serial or plan.serial
        job.total = job.succeeded = 0
        if node.each == "plan" and not plan.skip:
            fanout.add_elements(self.db, run, node, [item_id])

    def _start(self, run: RunRow, node: Node) -> None:
        job = run.jobs[node.name]
        if job.phase == Phase.WAITING and job.total:
            # The job has kept its item while what it needs was undone and done again.
            job.phase = Phase.OPEN
            self.replayed_jobs.add(job.id)
            return
        planning = node.planned and job.phase == Phase.WAITING
        job.phase = Phase.PLANNING if planning else Phase.OPEN
        job.serial = job.serial or node.serial
        if planning or not node.each:
            job.total = 1
            waits = BlockReason.TURN if run.behind_ancestor or run.held_by is not None else None
            self._add_item(run, node, kind=Kind.PLAN if planning else Kind.WORK, blocked_for=waits)
        elif node.streams:
            fanout.add_elements(self.db, run, node)

    def _feed(self, run: RunRow, changes: Changes) -> None:
        """Ready the work items whose turn has come, and hold back those that have lost it."""
        may_release = False
        for node in changes.nodes:
            job, state = run.jobs[node.name], changes.states[node.name]
            if changes.run_state is RunState.CANCELLED:
                fanout.drop_unexpanded(self.db, job)
            elif job.phase == Phase.WAITING:
                if job.total and state is JobState.SKIPPED:
                    reset_jobs(self, run, [node.name])
            elif node.name in changes.awaiting_replay:
                # An attempt that is under way may read a map while some of it is missing.
                if job.unfinished and fanout.hold_back(self.db, job):
                    job.stale = True
            elif node.each and job.phase == Phase.OPEN:
                fanout.refill(self.db, run, node, self.claims_ended[job.id])
            elif (may_release or job.id in self.replayed_jobs) and job.unfinished:
                fanout.unblock(self.db, run, node, 1)
            # A reopened job that comes to rest lets the later jobs go on.
            may_release = may_release or (job.readable and state != job.state)

    def _apply(self, run: RunRow, changes: Changes) -> None:
        """Give the jobs and the run their new states."""
        if run.id in self.cancelled or run.was_cancelled:
            spare_committed(self, run, changes)
        started = any(job.started for job in run.jobs.values())
        for node in changes.nodes:
            job, state = run.jobs[node.name], changes.states[node.name]
            if state != job.state:
                # A claim skips a job's row if it is locked, so the start may not have been sent.
                if (
                    job.state == JobState.PENDING
                    and state in JOB_ENDS
                    and self.claims_ended[job.id]
                ):
                    self._send_job_signals(run, node.name, JobState.RUNNING)
                job.state = state
                job.readable = job.readable or state in JOB_DONE
                if state is JobState.SKIPPED:
                    job.phase = Phase.SKIPPED
                self._send_job_signals(run, node.name, state)
        waiting = run.state == RunState.PENDING and not started
        if changes.run_state != run.state and not (waiting and changes.run_state not in RUN_ENDS):
            if run.state == RunState.PENDING and started and changes.run_state in RUN_ENDS:
                self._set_run_state(run, RunState.RUNNING)
            self._set_run_state(run, changes.run_state)

    def _set_run_state(self, run: RunRow, state: RunState) -> None:
        before, run.state = run.state, state
        run.reopened = run.reopened or before in RUN_ENDS
        self._new_states[run.id] = state
        facts = {"run_id": run.id, "name": run.name}
        if state in RUN_ENDS:
            if not (state is RunState.SUCCEEDED and run.stale):
                self._add_hook(run, HOOKS[state])
            self.db.send(signals.run_finished, WorkflowRun, **facts, state=state)
            if state is RunState.FAILED:
                self.db.send(signals.run_failed, WorkflowRun, **facts)
        else:
            signal = signals.run_replayed if before in RUN_ENDS else signals.run_started
            self.db.send(signal, WorkflowRun, **facts)
        # A child that is undone with its parent leaves that parent's item succeeded.
        follows = run.parent_id and run.undoing != UndoCause.PARENT
        if run.parent_id and follows and (state in RUN_ENDS or before in RUN_ENDS):
            self.include([run.parent_id])
            follow_child(self, run)

    def _send_job_signals(self, run: RunRow, name: str, state: JobState) -> None:
        facts = {"run_id": run.id, "name": run.name, "job": name}
        if state in JOB_ENDS:
            self.db.send(signals.job_finished, JobRun, **facts, state=state)
        if state is JobState.FAILED:
            self.db.send(signals.job_failed, JobRun, **facts)
        if state is JobState.RUNNING:
            self.db.send(signals.job_started, JobRun, **facts)

    def _add_hook(self, run: RunRow, hook: str) -> None:
        if hook in run.graph.hooks:
            waits = may_have_to_wait(run)
            self._hooks_may_wait |= waits
            reason = BlockReason.ATTEMPTS if waits else None
            self._add_item(run, hook, kind=Kind.HOOK, blocked_for=reason)

    def _add_item(self, run: RunRow, node: Node | str, **own: Any) -> None:
        run_at = run.due_at if run.state == RunState.PENDING else None
        self._new_items.append(run.new_item(node, run_at=run_at, expires_at=run.expires_at, **own))

    def _save_runs(self) -> None:
        if self._new_states:
            # A reopened run no longer counts as a twin, so a replay never collides with one.
            self.db.execute(
                """UPDATE fractor_run AS run
                   SET state = r.state, reopened = run.reopened OR run.finished_at IS NOT NULL,
                       started_at = CASE WHEN r.state = 'cancelled' THEN run.started_at
                                         ELSE coalesce(run.started_at, {now}) END,
                       finished_at = CASE WHEN r.state <> 'running' THEN {now} END,
                       rested = coalesce(coalesce(run.rested, 0) + {now} - run.finished_at,
                                         run.rested),
                       pruned_at = NULL
                   FROM {rows: id int, state text} AS r WHERE run.id = {looked_up:r.id}""",
                list(self._new_states.items()),
            )


def _settling_order(run: RunRow) -> tuple[int, int, int]:
    """Oldest first, but a child before its parent, which it may unsettle again."""
    return run.root_id or run.id, -(run.parent_id or 0), run.id


def _is_only_cancelled(run: RunRow, changes: Changes) -> bool:
    at_rest = not (run.resuming or any(run.jobs[n.name].unfinished for n in run.graph.nodes))
    return at_rest and JobState.FAILED not in changes.states.values()


def _is_steady(run: RunRow) -> bool:
    if len(run.graph.nodes) < nearby.LARGE or run.state in RUN_ENDS or run.undoing or run.resuming:
        return False
    return not run.stale and all(map(nearby.is_steady, run.jobs.values()))
