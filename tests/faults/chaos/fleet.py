"""Three supervisors, and the faults that strike them and their database."""

import threading
from contextlib import suppress

import psutil
from django.db import connection

LEASE = 2


class Fleet:
    def __init__(self, dice, start, server):
        self._dice, self._start, self._server = dice, start, server
        self._workers = [self._worker(number) for number in range(3)]
        self._thaws = []

    def faults(self):
        """Each fault, as often as its weight. One that finds no target returns false."""
        faults = [self.kill_child, self.freeze_child, self.freeze_supervisor] * 4
        return [*faults, self.kill_supervisor]

    def database_faults(self):
        return [self.restart_database, *[self.cut_connection] * 3] if self._server else []

    def kill_child(self):
        children = self._dice.choice(self._workers).children()
        return bool(children) and self._dice.choice(children).kill()

    def kill_supervisor(self):
        number = self._dice.randrange(3)
        assert not (found := self.violations()), found
        self._workers[number].process.kill()
        self._workers[number].process.wait()
        self._workers[number] = self._worker(number)

    def freeze_child(self):
        children = self._dice.choice(self._workers).children()
        return bool(children) and self._freeze(self._dice.choice(children))

    def freeze_supervisor(self):
        self._freeze(psutil.Process(self._dice.choice(self._workers).pid))

    def restart_database(self):
        self._server.restart()

    def cut_connection(self):
        with connection.cursor() as cursor:
            cursor.execute(
                """SELECT pg_terminate_backend(pid) FROM (
                       SELECT pid FROM pg_stat_activity
                       WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
                       ORDER BY state = 'idle', state_change DESC LIMIT 1) AS busiest"""
            )
            return cursor.fetchone() is not None

    def await_thaws(self):
        for thaw in self._thaws:
            thaw.join()

    def violations(self):
        ended = [each for each in self._workers if each.process.poll() is not None]
        return [f"a supervisor has exited: {each.output[-3000:]}" for each in ended]

    def _freeze(self, process):
        def thaw():
            with suppress(psutil.NoSuchProcess):
                process.resume()

        process.suspend()
        # A thread thaws it, since it may hold the lock that the test's next write needs.
        self._thaws.append(threading.Timer(a_while(self._dice), thaw))
        self._thaws[-1].start()

    def _worker(self, number):
        threads = "3" if number == 2 else "1"
        options = ("--processes", "2", "--threads", threads, "--verbosity", "0")
        return self._start("fractor_worker", *options, fractor={"LEASE": LEASE})


def a_while(dice):
    """Seconds: mostly a moment, and now and then more than the lease."""
    return dice.uniform(LEASE, 2 * LEASE) if dice.random() < 0.12 else dice.uniform(0.05, 0.4)
