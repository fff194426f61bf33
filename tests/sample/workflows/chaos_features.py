"""Work that mixes the features, for the chaos run. Each effect is an atomic `Entry`."""

import random
import time
from contextlib import suppress
from zlib import crc32

from django.conf import settings
from django.db import connection

from fractor_django import (
    Batch,
    EventTimeout,
    Limit,
    Work,
    Worker,
    Workflow,
    WorkResult,
    current_context,
    job,
    worker,
)
from fractor_django.models import WorkItem
from tests.sample import trace
from tests.sample.models import Entry

from .chaos import STUBBORN, _span

ATOMIC = {"atomic": True, "retry": STUBBORN}
#: An account, and a number to post to it.
Line = tuple[str, int]
LINES = 5
#: The number that `ChaosGathered` always refuses, and the tenant whose orders never ship.
REFUSED, DOOMED = -1, "doomed"


class Mishap(ValueError):
    """Dead until it is replayed."""


def happens(chance):
    """Under the setting `CHAOS_STEADY`, only what is certain happens."""
    return chance >= 1 if getattr(settings, "CHAOS_STEADY", False) else random.random() < chance


def linger():
    """Under the setting `CHAOS_GATE`, leave a note on that topic and wait at its gate."""
    if topic := getattr(settings, "CHAOS_GATE", None):
        trace.note(topic)
        trace.pass_gate(topic)


def stumble(dead=0.0, passing=0.03):
    if happens(passing):
        raise ConnectionError("a passing fault")
    if happens(dead):
        raise Mishap


def post(account: str, number: int, dead: float = 0.0) -> int:
    Entry.objects.create(account=account, number=number)
    stumble(dead)
    return number


def post_twice(account, number, dead=0.0):
    """Posts 2n and 2n + 1 around a sleep, so work that overlaps this shows between them."""
    ctx = current_context()
    ctx.step("open", post, account, 2 * number, dead, atomic=True)
    ctx.sleep(0.01)
    linger()
    ctx.step("close", post, account, 2 * number + 1, dead, atomic=True)


class ChaosPlain(Worker[int, int]):
    queue = "bulk"
    retry = STUBBORN

    def process(self, work):
        return work.input


class ChaosFair(Worker[tuple[int, str], bool]):
    """Takes a contest and a side. Tells whether no claim has reached for the newcomer yet."""

    queue, retry = "bulk", STUBBORN
    fair_by = lambda entrant: f"contest {entrant[0]} {entrant[1]}"  # noqa: E731

    def process(self, work):
        key = f"contest {work.input[0]} newcomer"
        waiting = WorkItem.objects.filter(state="ready", queue=self.queue, fair_key=key, claim=0)
        if connection.vendor == "postgresql":
            # Peers rightly pass over a row that a claim has locked, even if that is rolled back.
            waiting = waiting.extra(where=["xmax::text = '0'"])
        return waiting.exists()


class ChaosMetered(Worker[int, None]):
    limit = Limit("chaos meter", rate="5/s")
    retry = STUBBORN

    def process(self, work):
        pass


class ChaosInOrder(Worker[Line, None]):
    limit = [Limit(lambda line: line[0], ordered=True), Limit("chaos desk", concurrency=2)]
    fair_by = lambda line: line[0]  # noqa: E731
    retry = STUBBORN

    def process(self, work):
        post_twice(*work.input, dead=0.02)


class ChaosInOrderAtOnce(Worker[Line, None]):
    """Shares its ordered keys with `ChaosInOrder`, from another queue and as a batch."""

    queue, batch, atomic, retry = "bulk", 4, True, STUBBORN
    limit = Limit(lambda line: line[0], ordered=True)

    def process(self, work):
        account, number = work.input
        post(account, 2 * number)
        post(account, 2 * number + 1, dead=0.02)


class ChaosGathered(Worker[Line, list[float]]):
    batch, atomic, retry = Batch(size=8, wait=0.02), True, STUBBORN
    limit = [Limit("chaos desk", concurrency=2), Limit("chaos gathered", concurrency=1)]
    fair_by = lambda line: line[1] % 3  # noqa: E731

    def process_batch(self, works: list[Work[Line]]):
        lines = [work.input for work in works]
        Entry.objects.bulk_create(Entry(account=name, number=number) for name, number in lines)
        stumble(dead=0.1)
        span = _span(0.02)
        refused = [number == REFUSED or happens(0.03) for _, number in lines]
        return [WorkResult(error="refused") if each else span for each in refused]


class ChaosTurnstile(Worker[int, list[float]]):
    """Long enough to overlap, unless its limit keeps it apart."""

    limit = Limit("chaos turnstile", concurrency=1)
    fair_by = lambda number: number % 3  # noqa: E731
    retry = STUBBORN

    def process(self, work):
        current_context().sleep(0.01)
        start = time.monotonic()
        linger()
        return [start, _span(0.02)[1]]


class ChaosPipeline(Workflow):
    """Batched stages. A rerun from `epoch` posts to an account of its own."""

    account: str
    size: int

    @job(retry=STUBBORN)
    def epoch(self, ctx) -> str:
        return f"{self.account} {token(ctx)}"

    @job(needs=epoch, each=lambda ctx: range(ctx.arguments.size), batch=25, retry=STUBBORN)
    def weigh(self, ctx) -> int:
        stumble(dead=0.002, passing=0.005)
        return ctx.each_value

    @job(each=weigh, batch=25, tolerate=True, concurrency=2, **ATOMIC)
    def load(self, ctx) -> int:
        Entry.objects.create(account=ctx.output["epoch"], number=ctx.each_value)
        return WorkResult(error="refused") if happens(0.01) else ctx.each_value

    @job(needs=load, refresh=True, retry=STUBBORN)
    def total(self, ctx) -> int:
        return len(ctx.output["load"])


def listen(account, count):
    ctx = current_context()
    for number in range(count):
        heard = None
        while heard is None:
            with suppress(EventTimeout):
                heard = ctx.wait_for("number", int, timeout=0.3 if number % 2 else None)
        ctx.step("post", post, account, heard, 0.02, atomic=True)


@worker(retry=STUBBORN, limit=Limit("chaos desk", concurrency=2))
def chaos_listener(account: str, count: int) -> None:
    listen(account, count)


class ChaosListening(Workflow):
    account: str
    count: int

    @job(retry=STUBBORN)
    def hear(self, ctx) -> None:
        listen(self.account, self.count)


class ChaosDebounced(Worker[Line, None]):
    limit = Limit("chaos desk", concurrency=2)
    retry = STUBBORN

    def process(self, work):
        post_twice(*work.input)


class ChaosDebouncedRun(Workflow):
    account: str
    number: int

    class Meta:
        limit = Limit("chaos debounced", concurrency=2)

    @job(retry=STUBBORN)
    def both(self, ctx) -> None:
        post_twice(self.account, self.number)


class ChaosTick(Worker[str, None]):
    retry = STUBBORN

    def process(self, work):
        ctx = current_context()
        ctx.step("open", post, work.input, 2 * ctx.item_id, atomic=True)
        # Now and then it outlasts its period.
        ctx.sleep(1.2 if ctx.item_id % 2 else 0.01)
        ctx.step("close", post, work.input, 2 * ctx.item_id + 1, atomic=True)


class ChaosTickRun(Workflow):
    account: str

    class Meta:
        limit = Limit("chaos ticks", concurrency=1)

    @job(retry=STUBBORN)
    def tick(self, ctx) -> None:
        time.sleep(0.001)


def token(ctx):
    return crc32(ctx.idempotency_key.encode()) >> 1


def take(ctx, what, basis, dead=0.03):
    """Posts an effect that rests on the effect `basis`, and gives its token."""
    return post(f"{ctx.arguments.order} do {what} {basis}", token(ctx), dead)


def give_back(ctx, what, result):
    post(f"{ctx.arguments.order} undo {what} 0", result, dead=0.03)


class ChaosParcel(Workflow):
    order: str
    basis: int

    @job(limit=Limit("chaos desk", concurrency=2), **ATOMIC)
    def pack(self, ctx) -> int:
        return take(ctx, "pack", self.basis)

    @pack.undo
    def unpack(self, ctx, result: int) -> None:
        give_back(ctx, "pack", result)

    @job(needs=pack, retry=STUBBORN)
    def label(self, ctx) -> None:
        ctx.sleep(0.01)
        stumble(dead=0.05)


def _parcel(ctx):
    return ChaosParcel(order=ctx.arguments.order, basis=ctx.output["reserve"])


class ChaosOrder(Workflow):
    """Undos of a job, a batched map, a child job and the children of a job with steps."""

    order: str
    tenant: str

    class Meta:
        limit = [Limit(lambda run: run.tenant, concurrency=1), Limit("orders", concurrency=3)]
        fair_by = lambda run: run.tenant  # noqa: E731

    @job(**ATOMIC)
    def reserve(self, ctx) -> int:
        return take(ctx, "reserve", 0)

    @reserve.undo
    def release(self, ctx, result: int) -> None:
        give_back(ctx, "reserve", result)

    @job(needs=reserve, each=lambda ctx: range(LINES), batch=3, **ATOMIC)
    def pick(self, ctx) -> int:
        return take(ctx, "pick", ctx.output["reserve"], dead=0.01)

    @pick.undo
    def put_back(self, ctx, result: int) -> None:
        give_back(ctx, "pick", result)

    parcel = job(ChaosParcel, needs=reserve, input=_parcel)

    @job(needs=reserve, retry=STUBBORN)
    def approve(self, ctx) -> list[int]:
        with suppress(EventTimeout):
            ctx.wait_for("approval", timeout=0.05)
        gifts = ctx.run_child("gifts", [_parcel(ctx), _parcel(ctx)])
        ctx.step("check", stumble, 0.05, returns=None)
        return [gift["pack"] for gift in gifts]

    @job(needs=[pick, parcel, approve], limit=Limit(lambda _: "dock", ordered=True), **ATOMIC)
    def ship(self, ctx) -> int:
        dead = 1 if self.tenant == DOOMED else 0.1
        return take(ctx, "ship", ctx.output["parcel"]["pack"], dead)

    @ship.undo
    def recall(self, ctx, result: int) -> None:
        give_back(ctx, "ship", result)


class ChaosOrderInTurn(ChaosOrder):
    class Meta:
        limit = Limit(lambda run: run.tenant, ordered=True)
