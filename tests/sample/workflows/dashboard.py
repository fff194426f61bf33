"""Workflows for the dashboard's pages: one of forty jobs, and one with many kinds of argument."""

import random
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum

from fractor_django import Retry, Workflow, job
from tests.sample import trace


def _warehouse_jobs():
    chance, jobs, earlier = random.Random(7), {}, []
    stages = {"extract": 6, "clean": 6, "join": 5, "model": 6, "check": 6, "mart": 5, "export": 5}
    for stage, size in stages.items():
        names = [f"{stage}_{topic}" for topic in _TOPICS[:size]]
        for at, name in enumerate(names):
            near = earlier[-1][max(0, at - 1) : at + 2] if earlier else []
            needs = chance.sample(near, min(len(near), chance.randint(1, 2)))
            if len(earlier) > 2 and chance.random() < 0.15:
                needs.append(chance.choice(earlier[-3]))
            jobs[name] = job(needs=needs)(_step(name))
        earlier.append(names)
    return jobs | {"announce": job(needs=earlier[-1])(_step("announce"))}


def _step(name):
    def step(self, ctx):
        if name == self.broken:
            raise KeyError("region")
        return {"rows": 100 * len(name)}

    return step


_TOPICS = ("orders", "customers", "stock", "refunds", "subscription_events", "visits")

Warehouse = type(Workflow)(
    "Warehouse",
    (Workflow,),
    {"__module__": __name__, "__annotations__": {"broken": str}, "broken": "", **_warehouse_jobs()},
)


class Speed(Enum):
    SLOW = 1
    FAST = 2


@dataclass
class Address:
    town: str
    door: int


class Shipment(Workflow):
    """Takes an argument of each kind that the start form knows."""

    parcels: list[str]
    on: date
    to: Address
    note: str | None
    speed: Speed = Speed.SLOW
    insured: bool = True
    value: Decimal = Decimal(1)
    count: int = 3
    api_key: str = "default-secret"

    @job
    def send(self, ctx) -> int:
        return len(self.parcels)


class Watched(Workflow):
    """Waits at the topic's gate between its two maps."""

    topic: str

    @job(each=lambda ctx: range(3))
    def first(self, ctx) -> int:
        return ctx.each_value

    @job(needs=first)
    def middle(self, ctx) -> str:
        trace.note(self.topic)
        trace.pass_gate(self.topic)
        return "through the gate"

    @job(needs=middle, each=lambda ctx: range(4))
    def last(self, ctx) -> int:
        return ctx.each_value


class Consignment(Workflow):
    """Has a child run, and a hook that fails."""

    inner = job(Warehouse, input=lambda ctx: Warehouse())

    def on_success(self, run):
        raise RuntimeError("nobody to tell")


class SignIn(Workflow):
    """Its job stores no input, and its error quotes an argument."""

    token: str

    @job
    def attempt(self, ctx) -> int:
        return int(self.token)


class SignInFor(Workflow):
    """Only its child has the secret."""

    child = job(SignIn, input=lambda ctx: SignIn(token="hunter-b"))


class Blanks(Workflow):
    """Has arguments for which a blank field could mean several things."""

    title: str
    flag: bool | None = True
    tags: list[str] = field(default_factory=lambda: ["new"])
    note: str | None = "hello"

    @job
    def nothing(self, ctx) -> None:
        pass


class Wide(Workflow):
    """A map of `size` elements, and a job after it."""

    size: int

    @job(each=lambda ctx: range(ctx.arguments.size))
    def each(self, ctx) -> int:
        return ctx.each_value

    @job(needs=each)
    def after(self, ctx) -> None:
        pass


class Payment(Workflow):
    """Its charge fails until the topic's gate is open, and is retried once after an hour."""

    topic: str

    @job
    def reserve(self, ctx) -> None:
        pass

    @job(needs=reserve, retry=Retry(attempts=2, delay=3600, max_delay=3600))
    def charge(self, ctx) -> None:
        if not trace.is_open(self.topic):
            raise ConnectionError("the bank is away")
        trace.note(self.topic)

    @job(needs=charge)
    def ship(self, ctx) -> None:
        pass


class Watching(Workflow):
    """Its child run waits at the topic's gate, and does not heed a cancel."""

    topic: str

    inner = job(Watched, input=lambda ctx: Watched(topic=ctx.arguments.topic))


class LongNames(Workflow):
    """Its jobs' names are long, and differ only near their ends."""

    @job
    def reconcile_the_quarterly_statements_of_the_subsidiaries_in_europe(self, ctx) -> str:
        return "x" * 300

    @job
    def reconcile_the_quarterly_statements_of_the_subsidiaries_in_asia(self, ctx) -> None:
        raise ValueError("y" * 300)
