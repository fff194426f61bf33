"""A supervisor's registration, which shows its peers that it is alive."""

import json
import os
import socket
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec
import psutil
from filelock import FileLock

from fractor_django.conf import PoolSettings, config
from fractor_django.core.exceptions import WorkerStartError
from fractor_django.core.loggers import logger
from fractor_django.pool.process import resident_bytes
from fractor_django.registry import registry
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import database
from fractor_django.store.items import snoozes
from fractor_django.store.items.claim import Claimant, OwnRun
from fractor_django.store.limits.current import Say, declared_limits
from fractor_django.store.limits.restating import LineCheck
from fractor_django.store.supervisors import Peer

from .pulse import Pulse


class Registration:
    """A supervisor's row with its heartbeat, and a file lock for the peers on its host."""

    def __init__(self, pools: Sequence[PoolSettings], only_run: OwnRun | None = None) -> None:
        self.claimant = Claimant(0, only_run, say=Say(decides=only_run is None))
        self._line_check = LineCheck(self.claimant.say)
        #: How often the supervisor has been declared lost, and has had to register anew.
        self.losses = 0
        #: When a peer was last seen to have each name that this host lacks.
        self.known_elsewhere_at: dict[str, float] = {}
        self._pools = pools
        self._lock: FileLock | None = None
        self._lock_path = ""
        self._pulse: Pulse | None = None
        self._in_contact_since = self._last_beat = monotonic()
        self._row_lock = threading.Lock()
        self._signed_out = False

    def arrive(self) -> None:
        """It may be called again after an outage."""
        self._lock = self._lock or _take_lock()
        self._lock_path = self._lock.lock_file if self._lock else ""
        if not self.claimant.id:
            self._register()
        if not database().shared:
            self._pulse = Pulse(self._lock_path, config().lease / 6)
            self._pulse.start()
        with (db := database()).transaction():
            snoozes.wake_for_new_code(db)
        # Before the first claim, or newer work would go ahead of what a former limit holds.
        if self.claimant.say.decides:
            self.restate_limits()

    def restate_limits(self) -> bool:
        return self._line_check(self.claimant.id)

    def beat(self) -> None:
        pids = [os.getpid(), *(child.pid for child in psutil.Process().children())]
        if not supervisors.beat(database(), self.claimant.id, sum(map(resident_bytes, pids))):
            with self._row_lock:
                if not self._signed_out:
                    self._register()
                    self.losses += 1
        now = monotonic()
        if now - self._last_beat > config().lease / 2:
            self._in_contact_since = now
        self._last_beat = now

    def lost_contact(self) -> None:
        self._in_contact_since = monotonic()

    def leave(self) -> None:
        """Once the lock is gone, peers on this host clear away the row if it is still there."""
        if self._pulse:
            self._pulse.stop()
        if self._lock:
            self._lock.release(force=True)
            if not database().shared:
                Path(self._lock_path).unlink(missing_ok=True)

    def sign_out(self) -> None:
        with self._row_lock:
            self._signed_out = True
            supervisors.remove(database(), self.claimant.id)
        if self._lock:
            Path(self._lock_path).unlink(missing_ok=True)

    def remove_if_lost(self, peer: Peer) -> bool:
        db = database()
        if peer.id == self.claimant.id or (self._lock and peer.lock_path == self._lock_path):
            return False
        if supervisors.is_alive_here(db, peer.host, peer.lock_path) is False:
            removed = supervisors.remove(db, peer.id)
            with suppress(OSError):
                (db.lock_directory / Path(peer.lock_path).name).unlink()
            return removed
        # After an outage everyone's heartbeat is old, so the others get a lease to come back.
        now, lease = monotonic(), config().lease
        steady = now - self._in_contact_since > lease and now - self._last_beat < lease / 2
        return db.shared and peer.overdue and steady and supervisors.remove(db, peer.id, True)

    def _register(self) -> None:
        only_run = self.claimant.only_run
        self.claimant.id = supervisors.register(
            database(),
            {
                "host": socket.gethostname(),
                "pid": os.getpid(),
                "lock_file": self._lock_path,
                "lease": config().lease,
                "only_run_id": only_run and only_run.id,
                "pools_json": msgspec.json.encode(self._pools).decode(),
                "names_json": json.dumps(sorted(registry.specs)),
                "limits_json": json.dumps(declared_limits()),
            },
        )


def _take_lock() -> FileLock | None:
    """`None` where no file can be written and the heartbeat alone will do, as between hosts."""
    db = database()
    try:
        lock = FileLock(db.lock_directory / f"fractor-{uuid.uuid4().hex}.lock", thread_local=False)
        lock.acquire()
    except OSError as error:
        if not db.shared:
            raise WorkerStartError(
                f"On SQLite a supervisor needs a lock file, and this one cannot write its own: "
                f"{error}. Let this user write to that folder."
            ) from None
        logger.warning(
            "This supervisor has no temporary folder for a lock file, so if it is killed its work "
            "waits for LEASE to pass. Point TMPDIR at a folder that it can write to. (%s)",
            error,
        )
        return None
    return lock
