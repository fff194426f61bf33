"""The pool runner, which turns claims into a pool's tasks, and finished tasks into completions."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from fractor_django.conf import PoolSettings
from fractor_django.django_process.child_setup import inherited_setup
from fractor_django.engine.executor.handler import DurableHandler, decode_note, decode_outcome
from fractor_django.engine.executor.stretch import FOLLOWER
from fractor_django.engine.retry_decision import after_loss
from fractor_django.middleware.tracing.active import failure_logger
from fractor_django.pool.loop import Loop
from fractor_django.pool.pool import Pool
from fractor_django.pool.task import Lost, Task
from fractor_django.registry import registry
from fractor_django.store.items.claim import Claimed, never_repeats
from fractor_django.store.items.logs import ClaimLog
from fractor_django.store.states.outcomes import (
    FREE_RESCUES,
    Claim,
    Completion,
    Outcome,
    Released,
    Split,
    Suspended,
    completions_of,
)
from fractor_django.store.supervisors import Instructions
from fractor_django.workflow.kinds import for_kind

from .forecast import AHEAD_SECONDS, Forecast, pace_key_of
from .log_writer import ClaimLogs
from .mailbox import Order

# A claim that has not started in this time goes back, for a supervisor that has a free slot.
UNSTARTED_SECONDS = 0.1
# Behind fast work on a busy host a claim may wait longer, as claiming it again only adds load.
MOVING_SECONDS = 0.5
START_SECONDS = 120.0
# How often the pipes are read for what running attempts have logged.
NOTES_SECONDS = 0.2
_new = tuple.__new__


class ClaimTask(Task):
    """A claim in the pool."""

    payload: Any
    pace_key: Hashable
    claim: Claim
    claimed_at: float
    #: All the claims of a batch, of which `claim` is the first. Empty for other work.
    batch: Sequence[Claim] = ()

    @property
    def claims(self) -> Sequence[Claim]:
        return self.batch or (self.claim,)

    def is_among(self, item_ids: frozenset[int]) -> bool:
        return any([claim.id in item_ids for claim in self.claims])


class PoolRunner:
    """One pool of a durable supervisor, and its order for more work."""

    def __init__(
        self,
        loop: Loop,
        settings: PoolSettings,
        log_level: int | None,
        on_start_failure: Callable[[str], None],
    ) -> None:
        assert settings.processes
        self.pool = Pool[ClaimTask](
            loop,
            partial(DurableHandler, log_level=log_level),
            processes=settings.processes,
            threads=settings.threads,
            prepare=inherited_setup(),
            max_items=settings.max_items,
            max_memory_mb=settings.max_memory_mb,
            start_timeout=START_SECONDS,
            on_start_failure=on_start_failure,
        )
        self._forecast = Forecast(self.pool.pace)
        slots = settings.processes * settings.threads
        self.order = Order(settings.served, slots, self._forecast.per_slot_of)
        # A stretch would take a process past its number of items.
        if not settings.max_items:
            self.order.followers = self._forecast.followers
        self._received = self._wanted = self._idle = 0
        self._sized_for = 1
        self._notes_at = 0.0

    def accept(self, claimed: Claimed) -> None:
        now, append, shares = monotonic(), self.pool.backlog.append, claimed.shares
        self._received += len(claimed.claims)
        self._forecast.note(claimed.claims, self.order.sized_for)
        followers = claimed.followers
        name = kind = timeout = pace_key = None
        never_repeated, batches, outputs = False, claimed.batches, claimed.outputs
        for claim in claimed.claims:
            if claim.name != name or claim.kind != kind:
                name, kind = claim.name, claim.kind
                pace_key = pace_key_of(claim)
                timeout = for_kind(registry.specs[name], kind).timeout
                never_repeated = never_repeats(name, kind)
            task = ClaimTask(tuple(claim), pace_key, claim, now)
            if timeout is not None:
                task.timeout = timeout
            if claim.rescues >= FREE_RESCUES:
                task.alone = True
            if never_repeated:
                task.unchunked = True
            if shares and claim.job_id in shares:
                task.group, task.max_slots = claim.job_id, shares[claim.job_id]
            if batches and claim.id in batches:
                task.batch = batches[claim.id]
                task.payload = list(map(tuple, task.batch))
            elif outputs and claim.run_id in outputs:
                task.payload += (outputs[claim.run_id],)
            if followers and claim.id in followers:
                task.unchunked = True
                task.followers = [_follower(each, now) for each in followers[claim.id]]
            append(task)

    def review_order(self) -> bool:
        """Lower the order if the pool wants less, and return whether it wants more."""
        self._wanted = self._received + self._demand()
        self.order.wanted = min(self.order.wanted, self._wanted)
        return self._wanted > self.order.wanted

    def raise_order(self) -> None:
        """Call this only when posting completions, or each few items would cost a commit."""
        self.order.sized_for, self.order.idle_slots = self._sized_for, self._idle
        self.order.wanted = self._wanted

    def has_idle_slot(self) -> bool:
        return any(slot.ready and not slot.tasks for slot in self.pool.slots())

    def collect_logs(self, logs: ClaimLogs) -> None:
        """Add what attempts have logged to `logs`. Call it before their completions are posted."""
        if (now := monotonic()) >= self._notes_at:
            self._notes_at = now + NOTES_SECONDS
            self.pool.read_notes()
        for task, note in self.pool.notes:
            key = task.claim.id, task.claim.fencing_token
            if (log := logs.get(key)) is None:
                log = logs[key] = ClaimLog(task.claim)
            if isinstance(told := decode_note(note), str):
                log.progress = told
            else:
                log.add(*told)
        self.pool.notes.clear()

    def take_completions(self) -> list[Completion]:
        completions = []
        for task in self.pool.take_finished():
            packed = task.outcome
            outcome = _after_loss(task) if type(packed) is Lost else decode_outcome(packed)
            if type(outcome) is Suspended:
                self._forecast.suspending.add(task.pace_key)
            if task.batch:
                completions += completions_of(task.batch, outcome, task.duration, task.ended)
                continue
            completions.append(_new(Completion, (task.claim, outcome, task.duration, task.ended)))
        backlog = self.pool.backlog
        now = monotonic()
        if backlog and any(_stale(task, now) for task in (backlog[0], backlog[-1])):
            # With threads, the first task that must be alone waits for a process to be emptied.
            first = backlog[0] if self.pool.threads > 1 and backlog[0].alone else None
            is_stale = partial(_stale, now=now, moving=self._is_moving(now), kept=first)
            if is_stale(backlog[0]) or is_stale(backlog[-1]):
                completions += self.give_back(is_stale)
                # At their old pace, the same items would be claimed and given back for ever.
                self.pool.time_stalled()
        return completions

    def obey(self, instructions: Instructions) -> list[Completion]:
        paused, cancelled, killed = instructions
        completions = self.give_back(
            lambda task: task.claim.queue in paused or task.is_among(cancelled)
        )
        if killed:
            self.pool.kill(lambda task: task.is_among(killed))
        return completions

    def give_back(
        self, wanted: Callable[[ClaimTask], bool] = lambda task: True
    ) -> list[Completion]:
        return [
            completion
            for task in self.pool.withdraw(wanted)
            for completion in completions_of(
                task.claims, Released(task.interrupted), task.duration, task.ended
            )
        ]

    def _is_moving(self, now: float) -> bool:
        """Whether the backlog is of fast work that is soon done, and no slot is stuck."""
        pace, backlog = self.pool.pace, self.pool.backlog
        seconds = len(backlog) * pace.mean_seconds(backlog[0].pace_key) / self.order.slots
        is_short = pace.chunk_size(backlog[0].pace_key) > 0 and seconds < MOVING_SECONDS
        return is_short and all(
            slot.ready and (slot.clock_stopped or now - slot.since < UNSTARTED_SECONDS)
            for slot in self.pool.slots()
            if slot.tasks or not slot.ready
        )

    def _demand(self) -> int:
        pool = self.pool
        if pool.processes == 1 and pool.backlog and pool.backlog[0].alone:
            return 0
        self._sized_for = self._forecast.per_slot()
        self._idle = sum(not (slot.tasks or slot.open_chunks) for slot in pool.open_slots())
        # A slot is idle beside a backlog only if those maps have used their concurrency shares.
        return max(self._idle, pool.demand(self._sized_for, AHEAD_SECONDS * 2))


def _follower(claim: Claim, now: float) -> ClaimTask:
    payload, timeout = {FOLLOWER: tuple(claim)}, registry.specs[claim.name].timeout
    return ClaimTask(payload, pace_key_of(claim), claim, now, timeout=timeout, sent_once=True)


def _stale(task: ClaimTask, now: float, moving: bool = False, kept: Task | None = None) -> bool:
    # A rate limit counts on an admitted item starting soon.
    longest = MOVING_SECONDS if moving and not task.claim.limits_json else UNSTARTED_SECONDS
    # The database knows that a task must run alone only where its rescues are the reason.
    forgotten = task.alone and task.claim.rescues < FREE_RESCUES
    return now - task.claimed_at > longest and not forgotten and task is not kept


def _after_loss(task: ClaimTask) -> Outcome:
    lost, claim = task.outcome, task.claim
    if lost.error is None:
        return Released(lost.started)
    failed = after_loss(task.claims, lost.as_result(), lost.crashed)
    if isinstance(failed, Split):
        return failed
    failure_logger().error(
        "%s #%d failed: %s [%s]", claim.name, claim.id, lost.error, failed.decision
    )
    return failed
