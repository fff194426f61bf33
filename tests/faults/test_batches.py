"""Batches on real processes that are killed."""

import os
import signal

from tests.processes import until
from tests.sample import trace
from tests.sample.workers.batched import BatchSquares, Piece


def test_an_item_that_runs_alone_after_a_crash_is_recorded(start_worker, topic):
    item = BatchSquares.enqueue(Piece(topic, 3, "gate"))
    start_worker("--processes", 1)
    [child] = until(lambda: trace.notes(f"{topic}.waiting"))
    os.kill(child, signal.SIGKILL)
    until(lambda: len(trace.notes(f"{topic}.waiting")) == 2)
    trace.open_gate(topic)
    assert item.wait(30).result == 9
