"""The workers of these tests, in a module that children can import."""

import asyncio
import os
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta

from fractor_django import (
    BusinessError,
    Retry,
    RetryLater,
    Work,
    Worker,
    WorkResult,
    current_context,
)
from tests.unit.pool.jobs import Jobs


class TwoArguments(Exception):
    def __init__(self, left, right):
        super().__init__(f"{left} and {right}")


class Reworded(Exception):
    def __init__(self, name):
        super().__init__(f"No {name}")


class Mute(Exception):
    def __str__(self):
        raise RuntimeError


@dataclass(frozen=True, slots=True)
class Frozen(Exception):
    row: int


class Hurried(Work):
    timeout = timedelta(seconds=0.05)


class Unloadable:
    def __reduce__(self):
        return int, ("unloadable",)


class Do(Jobs, Worker):
    """An input is a method's name and its arguments."""

    def __init__(self):
        super().__init__(None)

    def process(self, work):
        return self.run(work.input)

    def fail(self, cls, *arguments):
        raise cls(*arguments)

    def make(self, function, *arguments):
        return function(*arguments)

    def refuse(self):
        return WorkResult(error="no", error_code="c", error_context={"n": 1, "f": threading.Lock()})

    def decline(self):
        raise BusinessError("declined", code="card", context={"last4": "4242"})

    def at_first(self, path, times, *payload):
        """Do that the first `times` times, and then succeed."""
        self.note(path, "attempt")
        with open(path) as file:
            return self.run(payload) if len(file.readlines()) <= times else "recovered"

    def later(self, after):
        raise RetryLater(after=after)


def do(*payload, **options):
    return Work(payload, **options)


class Retrying(Do):
    retry = Retry(attempts=3, delay=0.01, crashes=1, on=["network", "timeout", TwoArguments])


class ThirdTimeLucky(Worker):
    retry = Retry(attempts=3, delay=0)

    def process(self, work):
        ctx = current_context()
        ctx.progress(1, 2)
        if ctx.attempt < 3:
            raise ConnectionError
        return work.input, ctx.attempt, ctx.cancelled, ctx.run_id


class Square(Worker):
    def process(self, work):
        return work.input**2


class Echo(Worker):
    def process(self, work):
        return work


class Size(Worker):
    def process(self, work):
        return len(work.input)


class Recorded(Worker):
    def __init__(self, log):
        self.log, self.calls = log, 0
        self.note("open")

    async def process(self, work):
        await asyncio.sleep(0)
        self.calls += 1
        return self.calls

    async def close(self):
        self.note("close")

    def note(self, text):
        with open(self.log, "a") as file:
            print(text, file=file)


class Unbuildable(Worker):
    def __init__(self, unless=""):
        if not os.path.exists(unless):
            raise OSError("the model file is missing")

    def process(self, work):
        return work.input or os._exit(1)


class Text(Work[str]):
    pass


class Number(Work[int]):
    pass


class Shout(Worker):
    def process(self, work: Text):
        return work.input.upper()


class Negate(Worker):
    def process(self, work: Number):
        return -work.input


class Modules(Worker):
    def process(self, work):
        return sorted(set(work.input) & set(sys.modules))
