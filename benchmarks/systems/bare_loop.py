"""No queue at all: each process calls the job for its share of the numbers."""

import signal

from benchmarks import ledger
from benchmarks.app.saving import save_customer, saved_customers
from benchmarks.trial import current

from .system import ModelRacer, in_django


class System(ModelRacer):
    """What the jobs alone cost."""

    def commands(self) -> list[list[str]]:
        return [in_django(work, share) for share in range(current().processes)]

    def enqueue_saves(self, numbers: range) -> None:
        pass

    def has_finished(self, jobs: int) -> bool:
        # One share may end long before the other, and counting rows meanwhile would slow that.
        return sum(ledger.runs()) >= jobs and saved_customers() >= jobs


def work(share: int) -> None:
    """Do one process's jobs, and stay until the trial ends."""
    for number in range(share, current().size, current().processes):
        save_customer(number)
    signal.pause()
