"""The states of runs, jobs and work items, and the transitions that a work item may make."""

from enum import Enum, StrEnum


class RunState(StrEnum):
    """The state of a workflow run."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobState(StrEnum):
    """The state of one job of a run."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    UNDONE = "undone"


class UndoCause(StrEnum):
    """Why a run is being undone, or has been."""

    FAILED = "failed"
    CANCELLED = "cancelled"
    PARENT = "parent"  # it had succeeded, and is undone with its parent


class ItemState(StrEnum):
    """The state of a work item."""

    SCHEDULED = "scheduled"
    BLOCKED = "blocked"
    READY = "ready"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    CANCELLED = "cancelled"


class Transition(Enum):
    """Every allowed change of a work item's state: the states it leaves, and those it enters."""

    FALL_DUE = "scheduled", "ready"
    UNBLOCK = "blocked", "ready"
    WAKE = "scheduled blocked", "ready"  # by the event that it waits for
    DEBOUNCE = "scheduled blocked ready", "scheduled ready"
    HOLD_BACK = "ready", "blocked"
    CLAIM = "ready", "running"
    UNCLAIM = "running", "scheduled ready blocked"  # within the transaction that claimed it
    SUCCEED = "running", "succeeded"
    END_ATTEMPT = "running", "scheduled ready blocked dead cancelled"
    END_WITH_CHILD = "blocked", "succeeded dead cancelled"
    REOPEN_WITH_CHILD = "succeeded", "blocked"
    CANCEL = "scheduled blocked ready", "cancelled"
    REPLAY = "dead", "ready blocked"
    DISCARD = "dead", "cancelled"
    UNDO_DISCARD = "cancelled", "dead"
    REDO = "succeeded cancelled", "blocked"
    REFUSE_CANCEL = "blocked", "dead"  # of an undo, which stays owed

    def __init__(self, sources: str, targets: str) -> None:
        self.sources = tuple(map(ItemState, sources.split()))
        self.targets = tuple(map(ItemState, targets.split()))


class BlockReason(StrEnum):
    """What a blocked item waits for. It stays blocked until that reason's own code unblocks it."""

    TURN = "turn"  # room in its map's window or concurrency, or a reopened job before it
    LIMIT = "limit"  # room in the limit whose key is in `held_by`
    CHILD_RUN = "child_run"
    ATTEMPTS = "attempts"  # a hook: the end of the attempts that a cancel has left running
    EVENT = "event"  # `ctx.wait_for` with no timeout
    CHILDREN = "children"  # `ctx.run_child`


class Phase(StrEnum):
    """How far a job has come in making its work items."""

    WAITING = "waiting"  # for the jobs that it needs
    PLANNING = "planning"  # its lambdas are with a child process
    PLANNED = "planned"
    SKIPPED = "skipped"
    OPEN = "open"


class Kind(StrEnum):
    """What an attempt at a work item calls."""

    WORK = "work"
    PLAN = "plan"  # a job's `when`, `parallel` and `each`
    FALLBACK = "fallback"
    HOOK = "hook"
    BATCH = "batch"  # the work, for several elements of a map
    UNDO = "undo"
    UNDO_CHILD = "undo_child"  # nothing: it waits for the undos of a child run


class SnoozeReason(StrEnum):
    """Why an item was put back to wait at the cost of no attempt."""

    RETRY_LATER = "retry_later"  # the item's code raised `RetryLater`
    DATABASE = "database"  # the attempt could not connect
    MIGRATION = "migration"  # a table or column was missing while migrations were pending
    BATCH = "batch"  # its batch was not full
    DEPLOY = "deploy"  # the input has a field that the code lacks
    SLEEP = "sleep"
    EVENT = "event"  # `ctx.wait_for` with a timeout


RUN_ENDS = frozenset({RunState.SUCCEEDED, RunState.FAILED, RunState.CANCELLED})
JOB_DONE = frozenset({JobState.SUCCEEDED, JobState.SKIPPED})
JOB_ENDS = JOB_DONE | {JobState.FAILED, JobState.CANCELLED, JobState.UNDONE}
ITEM_ENDS = frozenset({ItemState.SUCCEEDED, ItemState.DEAD, ItemState.CANCELLED})
UNDO_KINDS = frozenset({Kind.UNDO, Kind.UNDO_CHILD})

HOOKS = {
    RunState.SUCCEEDED: "on_success",
    RunState.FAILED: "on_failure",
    RunState.CANCELLED: "on_cancel",
}
