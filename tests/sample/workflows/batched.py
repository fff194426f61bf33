"""Maps with `batch`."""

from collections.abc import Iterator

from fractor_django import Context, Workflow, WorkResult, job
from tests.sample import trace
from tests.sample.workers import batched
from tests.sample.workers.batched import QUICKLY, Piece


def each_piece(ctx):
    return ctx.arguments.pieces


class Together(Workflow):
    pieces: list[Piece]

    squares = job(batched.WrittenSquares, each=each_piece, tolerate=True)

    @job(each=squares, batch=10)
    def numbered(self, ctx: Context[int]) -> list[int]:
        return [ctx.each_index, ctx.each_value]

    @job(needs=numbered, refresh=True)
    def total(self, ctx: Context) -> int:
        return sum(value for _, value in ctx.output["numbered"])


class InTurn(Together):
    squares = job(batched.write_square, each=each_piece, tolerate=True)


class Keyed(Workflow):
    pieces: list[Piece]

    squares = job(batched.KeyedSquares, each=each_piece, tolerate=True)


class Limited(Keyed):
    squares = job(batched.LimitedSquares, each=each_piece)


class BatchFallingBack(Keyed):
    squares = job(batched.BatchSquares, each=each_piece, fallback=batched.MinusOne)


class Timed(Keyed):
    squares = job(batched.TimedSquares, each=each_piece)


class TimedInTurn(Keyed):
    squares = job(batched.timed_square, each=each_piece)


class Serial(Keyed):
    @job(each=each_piece, batch=4, parallel=False, retry=QUICKLY)
    def squares(self, ctx: Context[Piece]) -> int | WorkResult:
        value = batched.square(ctx.each_value)
        trace.note(ctx.each_value.topic, ctx.each_index)
        return value


class Stages(Workflow):
    """Stages of every pairing of sizes. Each refuses one number, unless it is corrected."""

    counts: list[int]

    @job(each=lambda ctx: ctx.arguments.counts, batch=2)
    def numbers(self, ctx: Context[int]) -> Iterator[int]:
        yield from range(ctx.each_index * 10_000, ctx.each_index * 10_000 + ctx.each_value)

    @job(each=numbers, batch=300, tolerate=True)
    def large(self, ctx: Context[int]) -> int | WorkResult:
        return refuse(ctx.each_value, 0)

    @job(each=large, batch=7, tolerate=True)
    def small(self, ctx: Context[int]) -> int | WorkResult:
        return refuse(ctx.each_value, 8)

    @job(each=small, tolerate=True)
    def single(self, ctx: Context[int]) -> int | WorkResult:
        return refuse(ctx.each_value, 9)

    @job(each=single, batch=50, tolerate=True)
    def again(self, ctx: Context[int]) -> int | WorkResult:
        return refuse(ctx.each_value, 20)


def refuse(number, refused):
    return WorkResult(error="refused") if number == refused else number
