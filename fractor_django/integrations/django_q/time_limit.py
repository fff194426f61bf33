"""Enforces a django-q2 task's own timeout, which is sealed in its package."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import ceil
from multiprocessing import current_process

from django_q.exceptions import TimeoutException
from django_q.timeout import TimeoutHandler

from fractor_django.core.exceptions import JobTimeout
from fractor_django.pool.process import CHILD_NAME

# How long a task that SIGALRM has interrupted may take to end, as under a `qcluster`.
UNWIND_SECONDS = 3.0
# The task may hold the lock that the last words need.
LAST_WORDS_SECONDS = 2.0


def timed_out(seconds: float) -> JobTimeout:
    """The error of a task that ran past its timeout."""
    return JobTimeout(f"Task exceeded maximum timeout value ({seconds:g} seconds)")


@contextmanager
def time_limit(seconds: float | None, last_words: Callable[[], object]) -> Iterator[None]:
    """Raise `JobTimeout`, or else call `last_words` and kill this process.

    SIGALRM reaches only the main thread, and a task can swallow it. A test's process is spared.
    """
    if not seconds or seconds < 0 or current_process().name != CHILD_NAME:
        yield
        return
    with ExitStack() as stack:
        patience = seconds
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(TimeoutHandler(ceil(seconds)))
            patience += UNWIND_SECONDS
        executioner = threading.Timer(patience, _die, [last_words])
        executioner.start()
        stack.callback(executioner.cancel)
        try:
            yield
        except TimeoutException as error:
            raise timed_out(seconds) from error


def _die(last_words: Callable[[], object]) -> None:
    speaker = threading.Thread(target=last_words, daemon=True)
    speaker.start()
    speaker.join(LAST_WORDS_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
