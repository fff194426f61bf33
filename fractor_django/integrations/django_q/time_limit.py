"""A django-q2 task's own timeout, which is sealed in its package, so the pool cannot know it.

It uses django-q2's SIGALRM, and not `Deadline`, whose thread cannot interrupt a task that keeps the
GIL. The pool kills other jobs that do so, but it would let such a task run for ever.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import ceil
from multiprocessing import current_process
from time import monotonic, sleep

from django_q.exceptions import TimeoutException
from django_q.timeout import TimeoutHandler

from fractor_django import JobTimeout
from fractor_django.pool.process import CHILD_NAME

# How long a task that SIGALRM has interrupted may take to end, as under a `qcluster`.
UNWIND_SECONDS = 3.0
# `before_kill` gets only this long, as the task may have a lock that it needs.
BEFORE_KILL_SECONDS = 2.0
WATCH_SECONDS = 0.1


class _Watchdog:
    """One thread that watches the tasks of all slots. A timer for each task would start one."""

    def __init__(self) -> None:
        self._armed: dict[int, tuple[float, Callable[[], object]]] = {}
        self._needed, self._started = threading.Event(), threading.Lock()

    def arm(self, seconds: float, before_kill: Callable[[], object]) -> None:
        self._armed[threading.get_ident()] = monotonic() + seconds, before_kill
        self._needed.set()
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._watch, name="fractor-task-limit", daemon=True).start()

    def disarm(self) -> None:
        del self._armed[threading.get_ident()]

    def _watch(self) -> None:
        while self._needed.wait():
            sleep(WATCH_SECONDS)
            self._needed.clear()
            for deadline, before_kill in self._armed.copy().values():
                self._needed.set()
                if deadline <= monotonic():
                    _kill(before_kill)


_watchdog = _Watchdog()


def timed_out(seconds: float) -> JobTimeout:
    """The error of a task that ran past its timeout."""
    return JobTimeout(f"Task exceeded maximum timeout value ({seconds:g} seconds)")


@contextmanager
def time_limit(seconds: float | None, before_kill: Callable[[], object]) -> Iterator[None]:
    """Raise `JobTimeout`, or else call `before_kill` and kill this process.

    SIGALRM reaches only the main thread, and a task can swallow it. A test's process is spared.
    """
    if not seconds or seconds < 0 or current_process().name != CHILD_NAME:
        yield
        return
    with ExitStack() as stack:
        kill_after = seconds
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(TimeoutHandler(ceil(seconds)))
            kill_after += UNWIND_SECONDS
        _watchdog.arm(kill_after, before_kill)
        stack.callback(_watchdog.disarm)
        try:
            yield
        except TimeoutException as error:
            raise timed_out(seconds) from error


def _kill(before_kill: Callable[[], object]) -> None:
    thread = threading.Thread(target=before_kill, daemon=True)
    thread.start()
    thread.join(BEFORE_KILL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
