"""`fractor_worker --max-time`."""

import threading
from math import inf

from fractor_django.engine.supervisor import DurableSupervisor


class TimedSupervisor(DurableSupervisor):
    """Starts nothing after `max_time`, and ends when its running work has.

    `SHUTDOWN_GRACE` does not apply then: a longer job would be cut short in every burst.
    """

    max_time: float | None = None
    _timer: threading.Timer | None = None

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._timer:
                self._timer.cancel()

    def stop(self) -> None:
        if self._deadline == inf:
            self._deadline = None
        super().stop()

    def _turn(self) -> None:
        super()._turn()
        # Counted from the first ready slot, or on a slow host every burst would end unused.
        if self.max_time and not self._timer and self._has_ready_slot():
            self._timer = threading.Timer(self.max_time, self._retire)
            self._timer.start()

    def _has_ready_slot(self) -> bool:
        return any(slot.ready for station in self._stations for slot in station.pool.slots())

    def _retire(self) -> None:
        if not self.stopped:
            self._deadline = inf
            self._mailbox.claiming = False
            self._loop.wake()
