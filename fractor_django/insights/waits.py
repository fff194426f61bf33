"""Says why a work item is not running, and until when. Every page asks `waits_of`.

To describe a new kind of wait, add a function to `_BLOCKED` or to `_SNOOZED`. A column that it
reads goes in `COLUMNS`, and what it must look up for all the items becomes a property of `Scene`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from django.db.models import OuterRef, Subquery
from django.utils.translation import gettext as _

from fractor_django.api.queue import paused_names
from fractor_django.conf import QueueSettings, config
from fractor_django.core.policies.limit import terms_of
from fractor_django.models import Admission, LimitState, Step, WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.runs.stop import KILL
from fractor_django.workflow.states import UNDO_KINDS, BlockReason, ItemState, SnoozeReason

from . import wording
from .status import SupervisorSummary, lack_code, live_supervisors

#: The columns of a work item that `waits_of` reads.
COLUMNS = (
    *("name", "queue", "state", "run", "due_at", "blocked_for", "held_by", "child_run"),
    *("snoozed_for", "failed_attempts", "crashes", "cancelling", "supervisor_id"),
    *("limits_json", "order_key", "kind"),
)


@dataclass(frozen=True)
class Wait:
    """Why an item makes no progress.

    `label` is a word or two for a badge, and is empty for the ordinary wait for a slot. `then`
    leads up to `until`, as in "It retries". `obstacle` is what an operator must remove first.
    """

    label: str
    reason: str
    then: str = ""
    until: datetime | None = None
    obstacle: str = ""
    #: The run that it waits for.
    run_id: int | None = None
    #: Whether it waits for an event, which a person may send.
    for_event: bool = False
    #: Whether the item's last failure is why it waits.
    failed: bool = False
    #: Whether its own cause may be over, which only a supervisor can find out.
    may_be_over: bool = False


class Scene:
    """What the waits of some items depend on. Each part is read once, if any of them needs it."""

    def __init__(self, items: Collection[Any]) -> None:
        self._items = items

    @cached_property
    def now(self) -> datetime:
        """The database's clock."""
        return datetime.fromtimestamp(database().now(), UTC)

    @cached_property
    def paused(self) -> list[str]:
        """The paused queues."""
        return paused_names()

    @cached_property
    def supervisors(self) -> dict[int, SupervisorSummary]:
        """The live supervisors, by id."""
        return live_supervisors()

    def is_attended(self, item: Any) -> bool:
        """Whether the supervisor that has claimed the item is live."""
        return item.supervisor_id in self.supervisors

    @cached_property
    def own_runs(self) -> set[int]:
        """Those of the items' runs that a `Workflow.run()` is working."""
        tops = {each.state.only_run_id for each in self.supervisors.values()} - {None}
        runs = WorkflowRun.objects.filter(id__in={item.run_id for item in self._items})
        pairs = runs.values_list("id", "root_id") if tops else ()
        return {run_id for run_id, root_id in pairs if (root_id or run_id) in tops}

    @cached_property
    def limits(self) -> dict[str, Any]:
        """The limits that hold the items, each with when its oldest start stops counting."""
        starts = Admission.objects.filter(key=OuterRef("key"), counts_until__gt=database().now())
        frees_at = Subquery(starts.order_by("counts_until").values("counts_until")[:1])
        keys = LimitState.objects.filter(key__in={item.held_by for item in self._items})
        # A key's row names its last holder until a supervisor passes the key on.
        holder = Subquery(WorkItem.objects.filter(pk=OuterRef("holder_id")).values("state"))
        return {each.key: each for each in keys.annotate(frees_at=frees_at, holder_state=holder)}

    @cached_property
    def runs(self) -> dict[int, Any]:
        """The runs of the blocked items, with what can hold a whole run up."""
        blocked = {item.run_id for item in self._items if item.state == ItemState.BLOCKED}
        runs = WorkflowRun.objects.filter(id__in=blocked)
        return {run.pk: run for run in runs.only("held_by", "due_at", "resuming")}

    @cached_property
    def steps(self) -> dict[int, Any]:
        """By item: the record of the sleep, the event or the child runs that it waits for."""
        steps = Step.objects.filter(item__in=[item.pk for item in self._items], state="waiting")
        return {step.item_id: step for step in steps.only("name")}


def waits_of(items: Collection[Any]) -> dict[int, Wait]:
    """The wait of each item that is neither finished nor simply running, in a few queries."""
    scene = Scene(items)
    waits = {item.pk: _wait(item, scene) for item in items if not item.finished}
    return {pk: wait for pk, wait in waits.items() if wait}


def _wait(item: Any, scene: Scene) -> Wait | None:
    if item.state == ItemState.RUNNING:
        return _running(item, scene)
    if item.state == ItemState.BLOCKED:
        # A process of 0.1.0 stores no reason.
        reason = BlockReason.LIMIT if item.held_by else item.child_run_id and BlockReason.CHILD_RUN
        wait = _BLOCKED.get(item.blocked_for or reason or BlockReason.TURN, _other)(item, scene)
    elif item.state == ItemState.SCHEDULED and item.snoozed_for:
        wait = _SNOOZED.get(item.snoozed_for, _other)(item, scene)
    elif item.failed_attempts + item.crashes:
        reason = _("Attempt %d failed.") % (item.failed_attempts + item.crashes)
        wait = Wait(_("retrying"), reason, _("It retries"), item.due_at, failed=True)
    elif item.state == ItemState.SCHEDULED:
        wait = _unless_due(
            Wait(_("delayed"), _("It is delayed."), _("It starts"), item.due_at), scene
        )
    else:
        wait = Wait("", "")
    if wait.until and wait.until <= scene.now:
        wait = replace(wait, then="", until=None)
    if not wait.run_id and (obstacle := _obstacle(item, scene)):
        label = obstacle[0] if wait.may_be_over or not wait.label else wait.label
        return replace(wait, label=label, obstacle=obstacle[1])
    if item.state == ItemState.READY:
        return replace(wait, reason=f"{wait.reason} {_('It waits for a free slot.')}".strip())
    return wait


def _unless_due(wait: Wait, scene: Scene) -> Wait:
    return Wait("", _("It is due.")) if wait.until and wait.until <= scene.now else wait


def _obstacle(item: Any, scene: Scene) -> tuple[str, str] | None:
    """What would keep an item from starting even if it were ready: a label and a sentence."""
    if item.queue in scene.paused:
        return _("paused"), _("The queue “%s” is paused, until someone resumes it.") % item.queue
    if config().queues.get(item.queue, QueueSettings()).engine != "fractor":
        return None
    serving = [each for each in scene.supervisors.values() if each.serves(item.queue)]
    if item.run_id in scene.own_runs:
        return None
    if not serving:
        return _("no supervisor"), _("No supervisor serves the queue “%s”.") % item.queue
    if lack_code(serving, item.name):
        return _("no code"), _("No supervisor of its queue has code named %s.") % item.name
    return None


def _running(item: Any, scene: Scene) -> Wait | None:
    if not scene.is_attended(item):
        lost = _("Its supervisor is gone or out of contact. Another must rescue it.")
        return Wait(_("no supervisor"), "", obstacle=lost)
    if item.cancelling == KILL:
        return Wait(_("still running, being killed"), _("It was cancelled."))
    if item.cancelling:
        return Wait(_("still running, asked to stop"), _("It was cancelled, and has not stopped."))
    return None


def _limit(item: Any, scene: Scene) -> Wait:
    limit: Any = scene.limits.get(item.held_by) or LimitState()
    facts, until, now, behind_letter = [], 0.0, scene.now.timestamp(), False
    if item.order_key == item.held_by:
        facts.append(_("in order"))
        state = limit.holder_id and limit.holder_id != item.pk and limit.holder_state
        if state and state not in (ItemState.SUCCEEDED, ItemState.CANCELLED):
            behind_letter = state == ItemState.DEAD
            behind = _("behind the dead letter #%d") if behind_letter else _("behind #%d")
            facts.append(behind % limit.holder_id)
    for terms in (each for each in terms_of(item.limits_json) if each.key == item.held_by):
        if terms.concurrency:
            facts.append(_("%d at once") % terms.concurrency)
        if terms.starts:
            rate = {"starts": terms.starts, "period": wording.period(terms.period)}
            facts.append(_("%(starts)d in %(period)s") % rate)
            until = limit.frees_at or 0 if (limit.recent or 0) >= terms.starts else 0
    if limit.pk:
        for end, fact in (
            (limit.open_until if limit.failures_in_a_row else 0, _("its breaker is open")),
            (limit.held_until or 0, _("put on hold by RetryLater")),
        ):
            if end > now:
                facts.append(fact)
                until = max(until, end)
    reason = _("It is in line at the limit “%s”") % item.held_by
    reason += f" ({', '.join(facts)})." if facts else "."
    if until <= now:
        return Wait(_("limited"), reason, may_be_over=not behind_letter)
    when = datetime.fromtimestamp(until, UTC)
    return Wait(_("limited"), reason, _("The limit next has room"), when)


def _turn(item: Any, scene: Scene) -> Wait:
    run = scene.runs.get(item.run_id)
    if run and run.held_by and run.due_at > scene.now:
        return Wait(_("delayed"), _("Its run is delayed."), _("It may start"), run.due_at)
    if run and run.held_by:
        return Wait(_("limited"), _("Its run waits for a place in the limit “%s”.") % run.held_by)
    if item.kind in UNDO_KINDS:
        return Wait("", _("It waits for its turn among its job's undos."))
    if run and run.resuming:
        return Wait("", _("It was replayed, and waits for the undos that are owed."))
    return Wait("", _("It waits for its turn in its map, or for a replayed job before it."))


def _child_run(item: Any, scene: Scene) -> Wait:
    return Wait("", _("It waits for its child run."), run_id=item.child_run_id)


def _attempts(item: Any, scene: Scene) -> Wait:
    return Wait(_("waiting"), _("It waits for the cancelled attempts of its run to stop."))


def _sleep(item: Any, scene: Scene) -> Wait:
    return _unless_due(Wait(_("asleep"), _("It sleeps."), _("It wakes"), item.due_at), scene)


def _event(item: Any, scene: Scene) -> Wait:
    reason = _("It waits for the event “%s”.") % _step_name(item, scene)
    if item.state == ItemState.BLOCKED:
        return Wait(
            _("awaits an event"), f"{reason} {_('The wait has no timeout.')}", for_event=True
        )
    return Wait(_("awaits an event"), reason, _("The wait times out"), item.due_at, for_event=True)


def _children(item: Any, scene: Scene) -> Wait:
    return Wait("", _("It waits for the child runs of “%s”.") % _step_name(item, scene))


def _step_name(item: Any, scene: Scene) -> str:
    return step.name if (step := scene.steps.get(item.pk)) else ""


def _batch(item: Any, scene: Scene) -> Wait:
    return Wait("", _("It waits for its batch to fill."), _("It starts anyway"), item.due_at)


def _other(item: Any, scene: Scene) -> Wait:
    until = item.due_at if item.state == ItemState.SCHEDULED else None
    reason = _("It waits: %s.") % (item.blocked_for or item.snoozed_for).replace("_", " ")
    return Wait(_("waiting"), reason, _("It goes on") if until else "", until)


def _snoozed(reason: Callable[[], str]) -> Callable[[Any, Scene], Wait]:
    return lambda item, scene: Wait(_("waiting"), reason(), _("It tries again"), item.due_at)


_BLOCKED: dict[str, Callable[[Any, Scene], Wait]] = {
    BlockReason.TURN: _turn,
    BlockReason.LIMIT: _limit,
    BlockReason.CHILD_RUN: _child_run,
    BlockReason.ATTEMPTS: _attempts,
    BlockReason.EVENT: _event,
    BlockReason.CHILDREN: _children,
}
_SNOOZED: dict[str, Callable[[Any, Scene], Wait]] = {
    SnoozeReason.SLEEP: _sleep,
    SnoozeReason.EVENT: _event,
    SnoozeReason.BATCH: _batch,
    SnoozeReason.RETRY_LATER: _snoozed(lambda: _("It raised RetryLater.")),
    SnoozeReason.DATABASE: _snoozed(lambda: _("It could not connect to the database.")),
    SnoozeReason.MIGRATION: _snoozed(lambda: _("It waits for a migration. Run migrate.")),
    SnoozeReason.DEPLOY: _snoozed(lambda: _("It holds a field that the running code lacks.")),
}
