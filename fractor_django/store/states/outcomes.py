"""A claim on a work item, and the ways in which it can end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from fractor_django.core.errors.classification import EXPECTED, UNREADABLE
from fractor_django.core.result import WorkResult
from fractor_django.core.steps import StepKind
from fractor_django.models import Failure
from fractor_django.store.backends.database import RUNNING_UNINDEXED
from fractor_django.store.columns import if_small, select_list
from fractor_django.workflow.states import Kind, SnoozeReason

# Most items of a lost supervisor did not cause the loss. An item that was rescued this often runs
# alone in its process, and from then on a loss counts as its crash.
FREE_RESCUES = 2


class Claim(NamedTuple):
    """A supervisor's right to attempt one item. Claims sort in the order they should run in."""

    priority: int
    due_at: float
    id: int
    fencing_token: int
    name: str
    queue: str
    kind: str
    run_id: int | None
    job_id: int | None
    failed_attempts: int
    crashes: int
    rescues: int
    limits_json: str | None
    captured_json: str | None
    #: Empty where the input is too large to travel with the claim.
    input_json: str | None
    fair_key: str | None = None
    order_key: str | None = None
    unique_key: str | None = None


CLAIM_COLUMNS = select_list(Claim, fencing_token="claim", input_json=if_small("input_json"))
#: The condition that a claim still stands, given its id and its fencing token.
OWN_ROW = f"id = ? AND claim = ? AND {RUNNING_UNINDEXED}"
#: The error code of a result that cannot be stored: a bug in the job, and no fault of its input.
UNSTORABLE = "unstorable_result"


class Report(msgspec.Struct, frozen=True):
    """An error, as text that any database takes."""

    category: str
    severity: str
    code: str | None
    error_class: str | None
    message: str
    context_json: str = "{}"
    traceback: str | None = None
    place: str = ""

    @property
    def is_refusal(self) -> bool:
        """Whether the attempt surely had no effect. After any other error it may have had one."""
        return self.category in EXPECTED and not (self.error_class or "").endswith(UNREADABLE)

    def as_result(self) -> WorkResult[Any]:
        """The error as it would be read from its row of failures."""
        result = Failure(
            error_category=self.category,
            error_severity=self.severity,
            error_code=self.code,
            error_class=self.error_class,
            error_message=self.message,
            context_json=self.context_json,
            traceback=self.traceback,
            attempt=1,
            duration=0.0,
        ).as_result()
        result.raised = self.error_class is not None
        return result


# `gc=False` saves time: a success is made for each item, and is never part of a cycle.
class Succeeded(msgspec.Struct, frozen=True, tag=0, array_like=True, gc=False):
    """The outcome of an attempt that gave a result."""

    result_json: str


class Failed(msgspec.Struct, frozen=True, tag=1, array_like=True):
    """The outcome of a failed attempt, with the retry decision."""

    report: Report
    #: What follows the failure, and why, in words.
    decision: str
    #: The time until the next attempt. Without one the item is dead, or falls back.
    wait: float | None = None
    crashed: bool = False
    falls_back: bool = False
    tolerated: bool = False
    #: What each tracer in the child has left for its twin in the supervisor, by its name.
    notes: dict[str, bytes] | None = None
    #: Where a step has failed: which of its own attempts that was.
    step_attempt: int = 0


#: The decision on a failure that came after an atomic job's commit.
AFTER_COMMIT = "It had committed, so it has succeeded. Its commit callbacks may not all have run."


class Snoozed(msgspec.Struct, frozen=True, tag=2, array_like=True):
    """The outcome of an item that runs again after `wait` seconds, at the cost of no attempt."""

    wait: float
    reason: SnoozeReason
    #: The key of a limit whose other work waits as long.
    hold: str | None = None


class Released(msgspec.Struct, frozen=True, tag=3, array_like=True):
    """The outcome of a claim that is given back, at the cost of no attempt."""

    #: False only where the attempt is known not to have started.
    started: bool = False
    rescued: bool = False


class Keyed(msgspec.Struct, frozen=True, tag=4, array_like=True):
    """The outcome of a claim that only worked out its item's keys."""

    limits_json: str
    order_key: str | None = None
    fair_key: str | None = None


class Spawned(msgspec.Struct, frozen=True, tag=5, array_like=True):
    """The outcome of an item that starts a child run, and waits for that run."""

    workflow: str
    arguments_json: str
    limits_json: str | None = None
    fair_key: str | None = None


class Suspended(msgspec.Struct, frozen=True, tag=6, array_like=True):
    """The outcome of a job that waits, at the cost of no attempt, for what a record names."""

    kind: StepKind
    name: str
    #: When the wait ends by itself, on the database's clock.
    until: float | None


class Split(msgspec.Struct, frozen=True, tag=7, array_like=True):
    """The outcome of a batch that failed for an unknown element's sake. Its halves run apart."""

    #: How many claims the batch had.
    claims: int = 1


class Part(msgspec.Struct, frozen=True, array_like=True):
    """The elements of a batch, by their offsets, that have the same outcome."""

    offsets: list[int]
    outcome: "Outcome"


class Divided(msgspec.Struct, frozen=True, tag=8, array_like=True):
    """The outcome of a batch whose elements have outcomes of their own."""

    parts: list[Part]


class Plan(msgspec.Struct, frozen=True):
    """The result of a job's plan item. The elements are in its pages."""

    skip: bool = False
    serial: bool = False


Outcome = Succeeded | Failed | Snoozed | Released | Keyed | Spawned | Suspended | Split | Divided


class Completion(NamedTuple):
    """A claim that has ended, with its outcome and its timing."""

    claim: Claim
    outcome: Outcome
    duration: float = 0.0
    #: On this host's monotonic clock.
    ended: float = 0.0


def completions_of(
    claims: Sequence[Claim], outcome: Outcome, duration: float = 0.0, ended: float = 0.0
) -> list[Completion]:
    """A completion for each of the claims that shared an attempt."""
    each = duration / len(claims)
    if not isinstance(outcome, Divided) or claims[0].kind == Kind.BATCH:
        return [Completion(claim, outcome, each, ended) for claim in claims]
    return [
        Completion(claims[offset], part.outcome, each, ended)
        for part in outcome.parts
        for offset in part.offsets
    ]
