"""A sign of life that needs no database, since on SQLite any long write delays the heartbeats."""

import os
import threading
from contextlib import suppress


class Pulse(threading.Thread):
    """A thread that touches a supervisor's lock file every `interval` seconds, until `stop`."""

    def __init__(self, path: str, interval: float) -> None:
        super().__init__(name="fractor-pulse", daemon=True)
        self._path, self._interval = path, interval
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.wait(self._interval):
            with suppress(OSError):
                os.utime(self._path)

    def stop(self) -> None:
        self._stopping.set()
        self.join()
