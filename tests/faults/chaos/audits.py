"""Checks the promises against the entries that the jobs wrote. Each audit yields what broke."""

import json
from collections import defaultdict
from itertools import groupby, pairwise

from django.db.models import Count, F

from fractor_django.models import Failure, Place, Schedule, WorkflowRun, WorkItem
from tests.faults.audit import most_at_once
from tests.sample.models import Entry

from .loads import EVENTS, ORDERS, ROLLED_BACK

#: What the jobs raise on purpose, and what the faults and the operator cause.
EXPECTED_ERRORS = [
    *("Mishap", "ValueError", "ConnectionError", "WorkflowFailed", "ProcessCrashed"),
    *("OperationalError", "InterfaceError"),
]


def violations(loads, forgiven):
    return [
        *lost_items(loads),
        *surprises(),
        *ordered_keys(),
        *limits(),
        *batches(),
        *events(),
        *debounces(loads),
        *schedules(loads),
        *undos(forgiven),
        *places_of_runs(),
        *fair_turns(),
    ]


def posted(account):
    """The account's numbers, in the order of their writes."""
    entries = Entry.objects.filter(account=account).order_by("id")
    return list(entries.values_list("number", flat=True))


def succeeded(*workers):
    return WorkItem.objects.filter(name__in=[f"sample.{w}" for w in workers], state="succeeded")


def lost_items(loads):
    stored = dict(WorkItem.objects.filter(run=None).values_list("name").annotate(Count("id")))
    for name, count in loads.enqueued.items():
        if stored.get(name) != count:
            yield f"lost: {name} was given {count} items, and has {stored.get(name)}"
    plain = WorkItem.objects.filter(name="sample.ChaosPlain")
    if wrong := plain.exclude(state="succeeded", result_json=F("input_json")).count():
        yield f"lost: {wrong} plain items lack their own result"
    if Entry.objects.filter(number__in=[ROLLED_BACK, 2 * ROLLED_BACK]).exists():
        yield "a call that was rolled back took effect"


def surprises():
    failures = Failure.objects.exclude(error_class=None).exclude(error_class__in=EXPECTED_ERRORS)
    for failure in failures[:10]:
        yield f"item {failure.item_id} failed unexpectedly: {failure.traceback or failure}"


def ordered_keys():
    wanted = defaultdict(set)
    for text in succeeded("ChaosInOrder", "ChaosInOrderAtOnce").values_list("input_json"):
        account, number = json.loads(text[0])
        wanted[account] |= {2 * number, 2 * number + 1}
    for account, numbers in wanted.items():
        found = posted(account)
        yield from _descents(account, found)
        if missing := numbers.difference(found):
            yield f"lost: {account} lacks {sorted(missing)}"


def _descents(account, numbers):
    return (f"order: {account} got {b} after {a}" for a, b in pairwise(numbers) if b < a)


def limits():
    for worker in ("ChaosTurnstile", "ChaosGathered"):
        # The items of a batch share one span.
        texts = set(succeeded(worker).values_list("result_json", flat=True))
        if most_at_once(map(json.loads, texts)) > 1:
            yield f"limit: {worker} passed its concurrency"
    starts = sorted(succeeded("ChaosMetered").values_list("started_at", flat=True))
    # A supervisor that freezes within a claim stamps one more window's worth too early.
    if any((b - a).total_seconds() < 0.9 for a, b in zip(starts, starts[10:], strict=False)):
        yield "limit: ChaosMetered passed its rate"


def batches():
    inputs = succeeded("ChaosGathered").values_list("input_json", flat=True)
    if odd := set(posted("gathered")) ^ {json.loads(text)[1] for text in inputs}:
        yield f"batch: the entries and the succeeded items differ in {sorted(odd)}"
    for run in WorkflowRun.objects.filter(name="sample.ChaosPipeline"):
        if run.jobs["epoch"].state != "succeeded":
            continue
        loaded = list(run.output["load"])
        if sorted(posted(run.output["epoch"])) != loaded:
            yield f"batch: the entries of {run} are not its output"
        if run.state == "succeeded" and not run.stale:
            refused = [failure.work.input for failure in run.failures["load"]]
            if sorted(loaded + refused) != list(range(run.arguments.size)):
                yield f"batch: {run} has lost an element"
            if run.output["total"] != len(loaded):
                yield f"batch: the total of {run} is out of date"


def events():
    items = WorkItem.objects.filter(name="sample.chaos_listener")
    runs = WorkflowRun.objects.filter(name="sample.ChaosListening")
    for work, given in [*((i, i.input) for i in items), *((r, r.arguments) for r in runs)]:
        heard = posted(given.account)
        if heard != list(range(EVENTS if work.state == "succeeded" else len(heard))):
            yield f"events: {work} heard {heard}"


def debounces(loads):
    for account, (number, work) in loads.last_calls.items():
        numbers = posted(account)
        yield from _descents(account, numbers)
        work.refresh_from_db()
        if work.state != "cancelled" and numbers[-2:] != [2 * number, 2 * number + 1]:
            yield f"debounce: the last input of {account} did not run last in {work}"


def schedules(loads):
    ticks = WorkItem.objects.filter(name="sample.ChaosTick")
    for name, first in loads.first_slots.items():
        last = Schedule.objects.get(name=name).last_slot
        slots = round((last - first).total_seconds()) + 1 if last else None
        runs = WorkflowRun.objects.filter(name="sample.ChaosTickRun")
        fired = (runs if name == "limited" else ticks.filter(input_json=f'"tick {name}"')).count()
        if not slots or (fired > slots if name == "skip" else fired != slots):
            yield f"schedule: {name} fired {fired} times in {slots} slots"
        if name in ("skip", "wait"):
            yield from _descents(f"tick {name}", posted(f"tick {name}"))


def _order_entries():
    """Each entry of the orders, oldest first: its order, verb, job, token and basis."""
    entries = Entry.objects.filter(account__startswith="order ").order_by("id")
    for account, token in entries.values_list("account", "number"):
        order, verb, job, basis = account.rsplit(" ", 3)
        yield order, verb, job, token, int(basis)


def undos(forgiven):
    by_order = defaultdict(list)
    for order, *entry in _order_entries():
        by_order[order].append(entry)
    for run in WorkflowRun.objects.filter(name__in=ORDERS):
        standing, strict = {}, run.pk not in forgiven
        for verb, job, token, basis in by_order[run.arguments.order]:
            if verb == "do":
                if basis and basis not in standing:
                    yield f"undo: {job} of {run} used something that was undone"
                standing[token] = basis
            elif standing.pop(token, None) is None:
                yield f"undo: {job} of {run} was undone twice, or without being done"
            elif strict and token in standing.values():
                yield f"undo: {job} of {run} was undone before a dependant"
        wanted = _tokens_of(run.output) if run.state == "succeeded" else set()
        if wanted - set(standing) or (strict and set(standing) - wanted):
            yield f"undo: {run} is {run.state} with {len(standing)} effects, not {len(wanted)}"


def _tokens_of(output):
    singles = [output["reserve"], output["parcel"]["pack"], output["ship"]]
    return {*singles, *output["pick"], *output["approve"]}


def places_of_runs():
    """A run that was never reopened has its tenant to itself, from its first effect to its last."""
    runs = {run.arguments.order: run for run in WorkflowRun.objects.filter(name__in=ORDERS)}
    tenants = {order: run.arguments.tenant for order, run in runs.items()}
    by_tenant = defaultdict(list)
    for order, *_ in _order_entries():
        by_tenant[tenants[order]].append(runs[order])
    for tenant, writers in by_tenant.items():
        turns = [run.pk for run, _ in groupby(writers) if not run.reopened]
        if len(turns) != len(set(turns)):
            yield f"places: runs of {tenant} overlapped: {turns}"
        elif tenant.startswith("turn"):
            yield from _descents(f"the runs of {tenant}", turns)
    if left := list(Place.objects.values_list("run_id", "key")):
        yield f"places: ended runs keep {left}"


def fair_turns():
    """No supervisor gives a key a second turn while another key has yet to be offered its first.

    Each goes round the keys by itself, and a fault can delay a start for any time after its claim.
    So this counts by supervisor, and only the starts at which nobody had reached for the newcomer.
    """
    ahead = succeeded("ChaosFair").filter(result_json="true")
    turns = ahead.values_list("fair_key", "supervisor_id").annotate(n=Count("id")).filter(n__gt=1)
    for key, supervisor, count in turns:
        yield f"turns: supervisor {supervisor} started {count} of {key} before its newcomer"
