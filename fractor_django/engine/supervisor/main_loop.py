"""The main loop of `fractor_worker` and `Workflow.run()`. No turn waits on the database."""

import threading
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic

import msgspec

from fractor_django.conf import PoolSettings, config
from fractor_django.core.exceptions import WorkerStartError
from fractor_django.core.loggers import enable_loggers, logger
from fractor_django.pool.garbage import collecting_seldom
from fractor_django.pool.loop import Loop
from fractor_django.pool.process import usable_cpus
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import database
from fractor_django.store.items import timers
from fractor_django.store.items.claim import OwnRun
from fractor_django.store.queues import names_in_use
from fractor_django.store.runs.debounce import release_successors
from fractor_django.store.states.outcomes import Completion

from .dispatcher import Dispatcher
from .error_log import RETRY_SECONDS, is_outage
from .mailbox import Mailbox
from .maintenance import bound_dead_letters, heartbeat_thread, maintenance_thread, vacuum_thread
from .pool_runner import PoolRunner
from .registration import Registration

# While every slot has work to go on with, completions are gathered this long for one commit.
GATHER_SECONDS = 0.01
# How long a shutdown waits for the database to take the last completions.
FLUSH_SECONDS = 10.0
# A supervisor that ends by itself gives up after this many children have failed to start.
MOST_START_FAILURES = 6


class DurableSupervisor:
    """A supervisor of durable work: its pools and threads. It works queues until it is stopped.

    With `burst` it also ends when its queues have nothing left, and with `is_done` when that says
    so. After `max_time` it starts nothing, and ends when its running work has. `only_run` confines
    it to one run and that run's descendants.
    """

    def __init__(
        self,
        pools: Sequence[PoolSettings],
        *,
        burst: bool = False,
        max_time: float | None = None,
        only_run: OwnRun | None = None,
        is_done: Callable[[], bool] | None = None,
        log_level: int | None = None,
    ) -> None:
        self.pools = [
            msgspec.structs.replace(pool, processes=pool.processes or usable_cpus())
            for pool in pools
        ]
        self._is_done = self._nothing_left if burst else is_done
        self._registration = Registration(self.pools, only_run)
        self._loop = Loop()
        self._runners = [
            PoolRunner(self._loop, pool, log_level, self._note_start_failure) for pool in self.pools
        ]
        self._mailbox = Mailbox([runner.order for runner in self._runners], self._loop.wake)
        self._dispatcher = Dispatcher(self._mailbox, self._registration, self._is_done)
        self._dispatching = threading.Thread(
            target=self._dispatcher.run, name="fractor-dispatcher", daemon=True
        )
        self._maintenance = maintenance_thread(self._registration)
        self._max_time, self._retire_at = max_time, inf
        self._deadline: float | None = None
        self._start_failures = self._losses = 0
        self._gathered: list[Completion] = []
        self._gathered_since = 0.0
        self._wants_more = False

    def stop(self) -> None:
        """Safe in a signal handler. Running work gets `SHUTDOWN_GRACE`; a second call ends that."""
        self._deadline = monotonic() + (config().shutdown_grace if self._deadline is None else 0)
        self._mailbox.claiming = False
        self._loop.wake()

    @property
    def stopped(self) -> bool:
        return not self._mailbox.claiming

    def status(self) -> str:
        done, load = self._dispatcher.recorder, sum(runner.pool.load() for runner in self._runners)
        return f"{done.succeeded:,} succeeded, {done.failed:,} failed, {load:,} in hand"

    def run(self) -> None:
        # Each further `django.setup()`, as in `wsgi.py`, applies `LOGGING` again.
        enable_loggers()
        threads = [heartbeat_thread(self._registration), self._maintenance, vacuum_thread()]
        try:
            _require_autocommit()
            # The children start while the database is being asked.
            self._loop.turn(0)
            self._arrive()
            for thread in (*threads, self._dispatching):
                thread.start()
            with collecting_seldom():
                while not (self.stopped or self._mailbox.out_of_work):
                    self._turn()
                    if self._max_time:
                        self._retire_in_time(self._max_time)
            if self.stopped:
                logger.info("Stopping once running work has ended. Signal again to stop at once.")
            while self._in_grace():
                self._turn()
        finally:
            self._wind_down()
            for thread in threads:
                thread.stop()
            for thread in threads:
                if thread.is_alive():
                    thread.join(1)
            self._registration.leave()

    def _retire_in_time(self, max_time: float) -> None:
        # `max_time` counts from the first ready slot, or a slow host would run nothing.
        if self._retire_at == inf and any(runner.has_idle_slot() for runner in self._runners):
            self._retire_at = monotonic() + max_time
        if monotonic() >= self._retire_at:
            self._mailbox.claiming = False

    def _in_grace(self) -> bool:
        busy = any(runner.pool.load() for runner in self._runners)
        return busy and monotonic() < (self._deadline or inf)

    def _arrive(self) -> None:
        """Register. A supervisor that runs until it is stopped waits for a server that has gone."""
        db = database()
        while True:
            try:
                return self._registration.arrive()
            except Exception as error:
                if self._is_done or self.stopped or not (db.shared and is_outage(error)):
                    raise
                logger.error("Waiting for the database: %s", error)
            finally:
                db.connection.close()
            self._loop.turn(RETRY_SECONDS)

    def _turn(self) -> None:
        mailbox, runners = self._mailbox, self._runners
        waiting = self._gathered or self._wants_more
        self._loop.turn(
            self._gathered_since + GATHER_SECONDS - monotonic() if waiting else self._longest_wait()
        )
        completions = []
        while mailbox.deliveries:
            index, claimed = mailbox.deliveries.popleft()
            runners[index].accept(claimed)
        instructions, mailbox.instructions = mailbox.instructions, None
        if superseded := self._registration.losses > self._losses:
            self._losses = self._registration.losses
            logger.warning("This supervisor was out of contact, and its work has been handed on.")
        for runner in runners:
            if instructions:
                completions += runner.obey(instructions)
            if superseded or self.stopped:
                completions += runner.give_back()
            if superseded:
                runner.pool.kill(lambda task: True)
            runner.pool.dispatch()
            completions += runner.take_completions()
            runner.collect_logs(mailbox.logs)
            self._wants_more = runner.review_order() or self._wants_more
        now = monotonic()
        if not waiting:
            self._gathered_since = now
        self._gathered += completions
        if (self._gathered or self._wants_more) and (
            now - self._gathered_since >= GATHER_SECONDS
            or any(runner.has_idle_slot() for runner in runners)
        ):
            self._post()

    def _longest_wait(self) -> float | None:
        timed = self.stopped or self._max_time
        return 0.05 if timed or any(runner.pool.backlog for runner in self._runners) else None

    def _post(self) -> None:
        self._mailbox.completions.append(self._gathered)
        for runner in self._runners:
            runner.raise_order()
        self._gathered, self._wants_more = [], False
        self._mailbox.ring()

    def _wind_down(self) -> None:
        mailbox = self._mailbox
        mailbox.claiming = False
        self._loop.close()
        for runner in self._runners:
            self._gathered += runner.give_back() + runner.take_completions()
            runner.collect_logs(mailbox.logs)
        self._post()
        mailbox.closing = True
        mailbox.ring()
        if self._dispatching.is_alive():
            self._dispatching.join(FLUSH_SECONDS)
        if self._dispatching.is_alive():
            logger.error("The database is away or locked. Unrecorded work will run again.")
        else:
            mailbox.close()

    def _nothing_left(self) -> bool:
        if not self._maintenance.first_round_done.is_set() or self._has_work():
            return False
        release_successors()
        timers.expire()
        bound_dead_letters()
        return not self._has_work()

    def _has_work(self) -> bool:
        db, queues = database(), None
        if all(pool.queues is not None for pool in self.pools):
            names = names_in_use(db).union(*(pool.served.names for pool in self.pools))
            queues = [name for name in names if any(name in pool.served for pool in self.pools)]
        return supervisors.has_work(db, self._registration.claimant, queues)

    def _note_start_failure(self, reason: str) -> None:
        logger.error(reason)
        self._start_failures += 1
        if self._is_done and self._start_failures >= MOST_START_FAILURES:
            raise WorkerStartError(reason)


def _require_autocommit() -> None:
    connection = database().connection
    if not connection.settings_dict["AUTOCOMMIT"]:
        raise WorkerStartError(
            f"DATABASES[{connection.alias!r}] turns AUTOCOMMIT off, so nothing that a supervisor "
            "or its jobs wrote would be committed. Turn it on in the supervisor's settings."
        )
