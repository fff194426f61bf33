"""Workflows with undos. Each call leaves a note, and fails or waits as its run's arguments say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from fractor_django import Context, Retry, Worker, Workflow, WorkResult, current_context, job
from tests.sample import trace
from tests.sample.models import Entry


@dataclass
class Payment:
    key: str
    amount: Decimal


class Scripted(Workflow):
    """A `broken` call fails until the topic's gate opens. A `held` one waits at its own gate."""

    topic: str
    broken: tuple[str, ...] = ()
    held: tuple[str, ...] = ()

    def call(self, name):
        if name in self.held:
            trace.note(f"{self.topic}.begun", name)
            trace.pass_gate(f"{self.topic}.{name}")
        if name in self.broken and not trace.is_open(self.topic):
            raise KeyError(name)
        trace.note(self.topic, name)

    def passed_on(self, cls):
        return cls(topic=self.topic, broken=self.broken, held=self.held)


class Dispatch(Worker[str, str]):
    def process(self, work):
        ctx = current_context()
        ctx.arguments.call("ship")
        return f"{work.input} for {ctx.output['charge'].key}"


class Sale(Scripted):
    @job
    def quote(self, ctx):
        self.call("quote")

    @job(needs=quote)
    def reserve(self, ctx) -> int:
        self.call("reserve")
        return 7

    @reserve.undo
    async def release(self, ctx, result: int) -> None:
        assert result == 7
        self.call("release")

    @job(needs=reserve)
    def charge(self, ctx) -> Payment:
        self.call("charge")
        return Payment(ctx.idempotency_key, Decimal("9.50"))

    @charge.undo
    def refund(self, ctx, result: Payment) -> None:
        assert (result.amount, ctx.output["reserve"]) == (Decimal("9.50"), 7)
        assert ctx.idempotency_key != result.key
        self.call("refund")

    ship = job(Dispatch, needs=charge, input=lambda ctx: "home")

    @ship.undo
    def recall(self, ctx, result: str) -> None:
        self.call("recall")

    def on_failure(self, run):
        self.call("on_failure")

    def on_cancel(self, run):
        self.call("on_cancel")


class Seats(Scripted):
    count: int = 4
    in_order: bool = False

    @job(
        each=lambda ctx: range(ctx.arguments.count), parallel=lambda ctx: not ctx.arguments.in_order
    )
    def book(self, ctx: Context[int]) -> int:
        self.call(f"book {ctx.each_value}")
        return -ctx.each_value

    @book.undo
    def unbook(self, ctx: Context[int], result: int) -> None:
        assert result == -ctx.each_value == -ctx.each_index
        self.call(f"unbook {ctx.each_value}")

    @job(needs=book)
    def confirm(self, ctx):
        self.call("confirm")


class Tickets(Scripted):
    @job
    def issue(self, ctx) -> Iterator[Decimal]:
        yield from map(Decimal, "12")

    @issue.undo(retry=Retry(attempts=2, delay=0, on=KeyError))
    def void(self, ctx, result: Sequence[Decimal]) -> None:
        self.call(f"void {sum(result)} at attempt {ctx.attempt}")

    @job(needs=issue)
    def confirm(self, ctx):
        self.call("confirm")


class Journey(Scripted):
    @job
    def deposit(self, ctx):
        self.call("deposit")

    @deposit.undo
    def repay(self, ctx, result):
        self.call("repay")

    purchase = job(Sale, needs=deposit, input=lambda ctx: ctx.arguments.passed_on(Sale))

    @purchase.undo
    def apologise(self, ctx, result):
        assert result["reserve"] == 7
        self.call("apologise")

    @job(needs=purchase)
    def confirm(self, ctx):
        self.call("confirm")


class Outing(Scripted):
    """It has no undo of its own."""

    purchase = job(Sale)

    @job(needs=purchase)
    def confirm(self, ctx):
        self.call("confirm")


class Withdrawal(Scripted):
    @job(atomic=True)
    def debit(self, ctx) -> int:
        return Entry.objects.create(account=self.topic, number=-5).number

    @debit.undo
    def credit(self, ctx, result: int) -> None:
        Entry.objects.create(account=self.topic, number=-result)
        self.call("credit")

    @job(needs=debit)
    def confirm(self, ctx):
        self.call("confirm")


class BatchedSeats(Seats):
    @job(each=lambda ctx: range(7), parallel=lambda ctx: not ctx.arguments.in_order, batch=3)
    def book(self, ctx: Context[int]) -> int:
        trace.note(f"{self.topic}.keys", ctx.idempotency_key)
        if f"book {ctx.each_value}" in self.broken and not trace.is_open(self.topic):
            return WorkResult(error="It is taken.")
        self.call(f"book {ctx.each_value}")
        return -ctx.each_value


class Approving(Scripted):
    @job
    def approve(self, ctx):
        ctx.step("ask", self.call, "ask")
        ctx.sleep(3600) if "sleep" in self.broken else ctx.wait_for("approval")


class Stalling(Scripted):
    """`check` can fail beside a job that waits, be that here or in a child or a grandchild."""

    depth: int = 0

    @job
    def deposit(self, ctx):
        ctx.step("deposit", self.call, "deposit")

    @deposit.undo
    def repay(self, ctx, result):
        self.call("repay")

    @job(needs=deposit)
    def approve(self, ctx):
        if self.depth:
            ctx.run_child("approval", self.passed_on([Approving, Delegating][self.depth - 1]))
        else:
            Approving.approve.target(self, ctx)

    @job(needs=deposit)
    def check(self, ctx):
        self.call("check")


class Delegating(Scripted):
    approving = job(Approving)


class Spree(Scripted):
    """Its job starts two children with undos, and can then fail."""

    @job
    def shop(self, ctx):
        ctx.step("greet", self.call, "greet")
        ctx.run_child("seats", self.passed_on(Seats))
        ctx.run_child("sale", self.passed_on(Sale))
        self.call("leave")

    @job(needs=shop)
    def review(self, ctx):
        self.call("review")
