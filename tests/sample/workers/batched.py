"""Workers with `batch`. An input is a topic, a number, and how that element is to fail."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass

from django.db import connection

from fractor_django import (
    Batch,
    Limit,
    Retry,
    RetryLater,
    Work,
    Worker,
    WorkResult,
    current_context,
    worker,
)
from tests.sample import trace


@dataclass(frozen=True)
class Piece:
    topic: str
    number: int
    fault: str = ""


def pieces(topic, count, **faults):
    """`pieces(topic, 10, returns=[3])` are ten, of which the fourth returns an error."""
    by_number = {number: fault for fault, numbers in faults.items() for number in numbers}
    return [Piece(topic, number, by_number.get(number, "")) for number in range(count)]


def is_first_time(piece):
    trace.note(f"{piece.topic}.{piece.number}")
    return len(trace.notes(f"{piece.topic}.{piece.number}")) == 1


def square(piece):
    match piece.fault:
        case "returns":
            return WorkResult(error=f"{piece.number} is refused", error_code="refused")
        case "raises":
            raise ValueError(f"{piece.number} is poison")
        case "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hangs":
            time.sleep(60)
        case "unstorable":
            return object()
        case "down":
            raise ConnectionError("The service is down.")
        case "blips" if is_first_time(piece):
            raise ConnectionError("The service is away.")
        case "later" if is_first_time(piece):
            raise RetryLater(after=0)
        case "disconnects" if is_first_time(piece):
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        case "gate":
            trace.note(f"{piece.topic}.waiting", os.getpid())
            trace.pass_gate(piece.topic)
    return piece.number**2


def write(piece):
    from tests.sample.models import Entry

    Entry.objects.create(account=piece.topic, number=piece.number)


QUICKLY = Retry(attempts=2, delay=0, crashes=1)


class BatchSquares(Worker):
    batch = 10
    retry = QUICKLY

    def process_batch(self, works: list[Work[Piece]]) -> list[int | WorkResult]:
        trace.note(works[0].input.topic, [work.input.number for work in works])
        return [square(work.input) for work in works]


class AsyncSquares(BatchSquares):
    async def process_batch(self, works: list[Work[Piece]]) -> list[int | WorkResult]:
        await asyncio.sleep(0)
        return super().process_batch(works)


class TimedSquares(BatchSquares):
    batch, timeout = 4, 0.5


class PatientSquares(BatchSquares):
    batch = Batch(size=10, wait=3600)


class BriefSquares(BatchSquares):
    batch = Batch(size=10, wait=0.2)


class WrittenSquares(BatchSquares):
    atomic = True

    def process_batch(self, works: list[Work[Piece]]) -> list[int | WorkResult]:
        for work in works:
            write(work.input)
        return super().process_batch(works)


class LimitedSquares(BatchSquares):
    limit = Limit(lambda piece: f"{piece.topic} {piece.number % 2}", concurrency=1)

    def process_batch(self, works: list[Work[Piece]]) -> list[int | WorkResult]:
        with trace.span(f"{works[0].input.topic} {works[0].input.number % 2}"):
            return super().process_batch(works)


class KeyedSquares(BatchSquares):
    def process_batch(self, works: list[Work[Piece]]) -> list[int | WorkResult]:
        for work, key in zip(works, current_context().idempotency_keys, strict=True):
            trace.note(f"{work.input.topic}.keys", [work.input.number, key])
        return super().process_batch(works)


class TooFew(Worker[int, int]):
    batch = 4

    def process_batch(self, works):
        return []


class Silent(Worker[int, None]):
    batch = 4

    def process_batch(self, works):
        pass


@worker(batch=10, retry=QUICKLY, atomic=True)
def write_square(piece: Piece) -> int | WorkResult:
    trace.note(piece.topic, [piece.number])
    write(piece)
    return square(piece)


@worker(batch=4, retry=QUICKLY, timeout=0.5)
def timed_square(piece: Piece) -> int | WorkResult:
    trace.note(piece.topic, [piece.number])
    return square(piece)


class MinusOne(Worker[Piece, int]):
    def process(self, work):
        return -1


class Sorting(Worker[int, int]):
    batch = 4

    def process_batch(self, works):
        works.sort(key=lambda work: -work.input)
        return [work.input for work in works]
