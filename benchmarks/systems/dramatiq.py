"""dramatiq on Redis, with a deep prefetch, so that its consumer never sleeps on a backlog."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.ledger import mark
from benchmarks.trial import current

from .system import QueueRacer

PREFETCH = 1000
THREADS = 1

broker = RedisBroker(url=current().url, namespace=current().name)
dramatiq.set_broker(broker)


def _no_op(number: int) -> None:
    mark(number)


no_op = dramatiq.actor(_no_op)


class System(QueueRacer):
    """It stores no results: a message is deleted when it is acknowledged."""

    def start(self, *options: str) -> float:
        os.environ["dramatiq_queue_prefetch"] = str(PREFETCH)  # noqa: SIM112
        return super().start(*options)

    def commands(self) -> list[list[str]]:
        return [["-m", "dramatiq", __name__, "--processes=2", f"--threads={THREADS}"]]

    def enqueue_many(self, numbers: range) -> None:
        for number in numbers:
            no_op.send(number)

    def waiting(self) -> int:
        return int(broker.do_qsize("default"))

    def has_finished(self, jobs: int) -> bool:
        return not self.waiting()
