"""Borrows the process's signal handlers for as long as a supervisor runs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def handling_signals(on_stop: Callable[[], None], status: Callable[[], object]) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handlers."""

    def print_status() -> None:
        # `print` may not be re-entered, and the signal can arrive in the middle of one.
        with suppress(OSError):
            os.write(2, f"Supervisor status: {status()}\n".encode())

    actions = {signal.SIGINT: on_stop, signal.SIGTERM: on_stop, signal.SIGUSR1: print_status}
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in actions:
            previous[number] = signal.signal(number, lambda n, _: actions[signal.Signals(n)]())
    try:
        yield
    finally:
        for number, handler in previous.items():
            # An abandoned `stream()` may be collected in any thread.
            with suppress(ValueError):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
