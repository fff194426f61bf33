"""Starts real management commands on the test database, and waits on conditions."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from django.conf import settings
from django.db import connections


def until(condition, timeout=30, message=None, every=0.01):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, message or f"still false after {timeout} s"
        time.sleep(every)
    return value


def environment(fractor=None, env=None, **overrides):
    values = {
        "DATABASES": {alias: connections[alias].settings_dict for alias in connections},
        "FRACTOR": {**settings.FRACTOR, **(fractor or {})},
        **overrides,
    }
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "TEST_SETTINGS": json.dumps(values, default=str),
        **(env or {}),
    }


class Command:
    """`manage.py` with these arguments, leading a process group. Keywords override settings."""

    def __init__(self, *arguments, prefix=(), **overrides):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*prefix, sys.executable, settings.BASE_DIR / "manage.py", *map(str, arguments)],
            env=environment(**overrides),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self.pid = self.process.pid

    @property
    def output(self):
        return os.pread(self._log.fileno(), 50_000_000, 0).decode(errors="replace")

    def children(self):
        """The pool's processes."""
        found = []
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if "--multiprocessing-fork" in child.cmdline():
                    found.append(child)
        return found

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        """SIGKILL it and everything that it started."""
        if self.process.poll() is None:
            for process in (psutil.Process(self.pid), *psutil.Process(self.pid).children(True)):
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
        self.process.wait()
