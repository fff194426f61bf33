import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time

from django.core.cache import caches
from django.db import connection, connections

from fractor_django import Limit, Retry, Worker, WorkResult, current_context
from tests.sample import trace
from tests.sample.models import Entry


class Tick(Worker):
    """Takes [topic, number, seconds], and notes the number with its start."""

    def process(self, work):
        topic, number, seconds = work.input
        trace.note(topic, [number, time.monotonic()])
        if seconds:
            time.sleep(seconds)


class AtomicTick(Worker):
    atomic = True

    def process(self, work):
        account, number, seconds = work.input
        Entry.objects.create(account=account, number=number)
        time.sleep(seconds)


class Errand(Worker):
    """Does nothing, or with a topic notes its process and waits at that gate."""

    def process(self, work):
        if work.input:
            trace.note(work.input, os.getpid())
            trace.pass_gate(work.input)
        return os.getpid()


class LimitedErrand(Errand):
    limit = Limit("errand", concurrency=1)


class AtomicErrand(Errand):
    atomic = True

    def process(self, work):
        Entry.objects.create(account=work.input, number=os.getpid())
        return super().process(work)


class NeverTwice(Errand):
    retry = Retry(crashes=0)


class HoldsTheGil(Worker):
    def process(self, work):
        topic, seconds = work.input
        trace.note(topic)
        # PyDLL calls keep the GIL.
        ctypes.PyDLL(None).sleep(seconds)


class Dies(Worker):
    """Takes [topic, how]. A number for `how` is healthy."""

    retry = Retry(attempts=1, crashes=1)

    def process(self, work):
        topic, how = work.input
        trace.note(topic, how)
        if how == "segfault":
            ctypes.string_at(0)
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "_exit":
            os._exit(0)
        if how == "exit":
            sys.exit()


class KillsItsSupervisor(Worker):
    retry = Retry(crashes=1)

    def process(self, work):
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)


class Stubborn(Worker):
    timeout = 0.3
    retry = Retry(attempts=1)

    def process(self, work):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if work.input == "spin":
            sum(range(10**15))
        while True:
            try:  # noqa: SIM105
                time.sleep(60)
            except BaseException:
                pass


class StubbornAtomic(Worker):
    atomic = True
    timeout = 0.3
    retry = Retry(attempts=1)

    def process(self, work):
        Entry.objects.create(account=work.input, number=0)
        time.sleep(600)


class Bulky(Worker):
    retry = Retry(crashes=1000)

    def process(self, work):
        return "x" * work.input


class DropsItsConnection(Worker):
    def process(self, work):
        Entry.objects.exists()
        if work.input == "closes":
            connection.close()
        elif work.input == "leaves a transaction open":
            connection.set_autocommit(False)
            Entry.objects.create(account="abandoned", number=0)
        elif work.input == "begins":
            connection.cursor().execute("BEGIN")
            Entry.objects.create(account="abandoned", number=1)


class AtomicLeavesAnotherOpen(Worker):
    atomic = True

    def process(self, work):
        Entry.objects.create(account="abandoned", number=0)
        connections["other"].set_autocommit(False)


class AsyncQueries(Worker):
    retry = Retry(attempts=2, delay=0)

    async def process(self, work):
        return await Entry.objects.acount()


class UsesTheCache(Worker):
    def process(self, work):
        client = caches["default"]
        client.uses = getattr(client, "uses", 0) + 1
        return client.uses


class AtomicDropsItsConnection(Worker):
    atomic = True

    def process(self, work):
        Entry.objects.create(account="atomic", number=work.input)
        if work.input % 100 == 99:
            connection.close()


class Queries(Worker):
    def process(self, work):
        Entry.objects.create(account=work.input, number=os.getpid())


class Spawner(Worker):
    def process(self, work):
        topic, how = work.input
        if how == "pool":
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(abs, [-1, -2])
        sleeper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        trace.note(topic, [os.getpid(), sleeper.pid])
        sleeper.wait()


class TimedSpawner(Spawner):
    timeout = 1
    retry = Retry(attempts=1)


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


def _nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


AWKWARD = {
    "nul": lambda: "a\0b",
    "surrogate": lambda: "a\ud800b",
    "nan": lambda: float("nan"),
    "big": lambda: 10**40,
    "huge": lambda: 10**5000,
    "deep": lambda: _nested(10_000),
    "100 MB": lambda: "x" * 100_000_000,
    "lambda": lambda: lambda: None,
}


class Awkward(Worker):
    """Takes [where, what], and puts the awkward value there."""

    def process(self, work):
        where, what = work.input
        if where == "two arguments":
            raise TwoArguments("one", "two")
        if where == "unprintable":
            raise Unprintable
        value = AWKWARD[what]()
        if where == "result":
            return value
        if where == "context":
            return WorkResult(error="see the context", error_context={"value": value, what: 1})
        raise RuntimeError(value)


class Exclusive(Worker):
    """Returns when it ran. Only the attempts that counted leave a result."""

    limit = Limit("exclusive", concurrency=1)
    retry = Retry(crashes=1000)

    def process(self, work):
        start = time.monotonic()
        time.sleep(0.005)
        return [start, time.monotonic()]


_leaked = []


class Leaks(Worker):
    def process(self, work):
        if work.input % 100 == 0:
            _leaked.append(bytearray(b"x" * 200_000))
            Entry.objects.exists()
            trace.note("leakers", os.getpid())
        return current_context().attempt


class TwoRates(Worker):
    limit = [Limit("two rates", rate="5/s"), Limit("two rates", rate="8/h")]

    def process(self, work):
        return None
