"""The mailbox between a supervisor's main loop and its dispatcher."""

import os
import select
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass

from fractor_django.store.items.claim import Claimed
from fractor_django.store.runs.stretches import Chooser
from fractor_django.store.states.outcomes import Claim, Completion
from fractor_django.store.supervisors import Instructions

from .log_writer import ClaimLogs

#: The index of a pool, and what was claimed for it.
Delivery = tuple[int, Claimed]


@dataclass
class Order:
    """One pool's demand for work.

    The main loop raises `wanted` and the dispatcher `delivered`. Both count from the start, so
    claims that are on their way are never asked for twice.
    """

    queues: Container[str] | None
    slots: int
    #: How many items like a claim one slot should have in hand.
    per_slot: Callable[[Claim], int]
    followers: Chooser = lambda head, graph: []
    wanted: int = 0
    #: How many items for each slot `wanted` allows for.
    sized_for: int = 1
    idle_slots: int = 0
    delivered: int = 0


class Mailbox:
    """The state that the two threads share. Neither ever waits for the other."""

    def __init__(self, orders: list[Order], wake_loop: Callable[[], None]) -> None:
        self.orders, self.wake_loop = orders, wake_loop
        # To the dispatcher.
        self.completions: deque[list[Completion]] = deque()
        self.logs: ClaimLogs = {}
        self.claiming = True
        self.closing = False
        # To the main loop.
        self.deliveries: deque[Delivery] = deque()
        self.instructions: Instructions | None = None
        self.out_of_work = False
        # A pipe, so that the dispatcher can wait on it and on the database at once.
        self.doorbell, self._button = os.pipe()
        os.set_blocking(self.doorbell, False)
        os.set_blocking(self._button, False)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._button, b"!")

    def await_ring(self, timeout: float) -> None:
        poll = select.poll()
        poll.register(self.doorbell, select.POLLIN)
        poll.poll(max(timeout, 0) * 1000)

    def clear_wake_ups(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.doorbell, 4096)

    def close(self) -> None:
        os.close(self.doorbell)
        os.close(self._button)
