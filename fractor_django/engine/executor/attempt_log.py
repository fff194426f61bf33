"""Passes on the lines that a slot's attempts log, at a bounded rate."""

import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from fractor_django.core.log_entry import FIRST_RECORDS, LATEST_RECORDS
from fractor_django.store.items.logs import Line
from fractor_django.store.states.outcomes import Claim

# So many lines are sent at once in each period. The others wait for its end.
LINES_PER_PERIOD = FIRST_RECORDS
PERIOD_SECONDS = 0.25


class AttemptLog:
    """The sender of one slot's lines. `send` takes a line and how many were dropped before it.

    A line is sent at once, so that it outlives a crash. In a flood only the latest are sent, a few
    times a second, so that one job cannot keep its supervisor busy.
    """

    def __init__(self, send: Callable[[Line, int], None]) -> None:
        #: The claim being attempted. Clear it after the attempt, and then call `end` if `used`.
        self.claim: Claim | None = None
        self.used = False
        #: The sender of progress, where there is a supervisor to store it.
        self.send_progress: Callable[[str], None] | None = None
        self._send = send
        # Reentrant, as a signal handler may log.
        self._lock = threading.RLock()
        self._held: deque[Line] = deque(maxlen=LATEST_RECORDS)
        self._dropped = self._allowance = 0
        self._period_ends = 0.0

    def add(self, claim: Claim, line: Line) -> None:
        with self._lock:
            # Set before the claim is read, so that no line can follow its attempt's outcome.
            self.used = True
            if claim is not self.claim:
                return
            if not self._held and (now := monotonic()) >= self._period_ends:
                self._allowance, self._period_ends = LINES_PER_PERIOD, now + PERIOD_SECONDS
            if self._allowance:
                self._allowance -= 1
                self._send(line, 0)
                return
            if not self._held:
                timer = threading.Timer(PERIOD_SECONDS, self._send_held)
                timer.daemon = True
                timer.start()
            self._dropped += len(self._held) == LATEST_RECORDS
            self._held.append(line)

    def report(self, claim: Claim, progress_json: str) -> bool:
        """Have the supervisor store the attempt's progress. False where there is none."""
        with self._lock:
            self.used = True
            if self.send_progress and claim is self.claim:
                self.send_progress(progress_json)
        return bool(self.send_progress)

    def end(self) -> None:
        with self._lock:
            self._send_held()
            self.used, self._period_ends = False, 0.0

    def _send_held(self) -> None:
        with self._lock:
            while self._held:
                dropped, self._dropped = self._dropped, 0
                self._send(self._held.popleft(), dropped)
