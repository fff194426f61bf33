"""`fractor_worker --max-time`."""

import threading
from math import inf

from fractor_django.engine.supervisor import DurableSupervisor


class TimedSupervisor(DurableSupervisor):
    """Starts nothing after `max_time`, and ends when its running work has.

    `SHUTDOWN_GRACE` does not apply then: a longer job would be cut short in every burst.
    """

    max_time: float | None = None

    def run(self) -> None:
        timer = threading.Timer(self.max_time or 0, self._retire)
        if self.max_time:
            timer.start()
        try:
            super().run()
        finally:
            timer.cancel()

    def stop(self) -> None:
        if self._deadline == inf:
            self._deadline = None
        super().stop()

    def _retire(self) -> None:
        if not self.stopped:
            self._deadline = inf
            self._mailbox.claiming = False
            self._loop.wake()
