"""Wakes a host's idle supervisors. Each listens on a named pipe beside its lock file."""

import errno
import os
import uuid
from contextlib import suppress
from pathlib import Path
from time import monotonic

_SUFFIX = ".bell"
# A supervisor that has started since a look for bells finds the work by its poll.
LOOK_SECONDS = 1.0
# While no bell answers, as around a restart, the next look comes sooner.
UNANSWERED_SECONDS = 0.02


class Bell:
    """One supervisor's pipe. Raises `OSError` where the folder cannot hold one."""

    def __init__(self, directory: Path) -> None:
        for path in _bells_in(str(directory)):
            if _ring(path) == errno.ENXIO:
                # Its supervisor was killed.
                Path(path).unlink(missing_ok=True)
        self._path = directory / f"{uuid.uuid4().hex}{_SUFFIX}"
        # It gets its name once it has a reader, or a peer would take it for a dead one's.
        os.mkfifo(unnamed := self._path.with_suffix(".new"))
        # The web processes may be another user's. A ring only makes a supervisor look for work.
        unnamed.chmod(0o622)
        # With a writer of its own, the pipe never reads as ended.
        self.descriptor = os.open(unnamed, os.O_RDWR | os.O_NONBLOCK)
        unnamed.rename(self._path)

    def silence(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.descriptor, 1 << 16)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self.descriptor)


class Ringer:
    """Rings the bells in a folder."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._paths: list[str] = []
        self._look_at = 0.0

    def ring(self) -> None:
        if (now := monotonic()) >= self._look_at:
            self._paths, self._look_at = _bells_in(self._directory), now + LOOK_SECONDS
        if None not in [_ring(path) for path in self._paths]:
            self._look_at = min(self._look_at, now + UNANSWERED_SECONDS)


def _bells_in(directory: str) -> list[str]:
    try:
        return [f"{directory}/{name}" for name in os.listdir(directory) if name.endswith(_SUFFIX)]
    except OSError:
        return []


def _ring(path: str) -> int | None:
    """Return the number of the error, if there is one. A ring is only a hint."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, b"!")
        finally:
            os.close(descriptor)
    except OSError as error:
        return error.errno
    return None
