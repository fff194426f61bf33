"""The command `fractor_worker`, which runs a supervisor."""

import logging
import os
from argparse import ArgumentParser
from itertools import pairwise
from typing import Any

import msgspec
from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from fractor_django import Queue, WorkerStartError
from fractor_django.conf import PoolSettings, config
from fractor_django.core.loggers import log_to_stderr
from fractor_django.django_process.child_setup import close_connections
from fractor_django.engine.supervisor.main_loop import DurableSupervisor
from fractor_django.management.arguments import positive_count, positive_seconds
from fractor_django.management.readiness import await_database
from fractor_django.management.reloading import INNER_VARIABLE, Reloader
from fractor_django.middleware.tracing.active import flush_tracers
from fractor_django.pool.signals import handling_signals
from fractor_django.registry import registry
from fractor_django.store.backends.connect import own_connections

_LEVELS = {0: logging.ERROR, 1: logging.INFO}


class Command(BaseCommand):
    help = "Works the queues on a pool of processes, until SIGINT or SIGTERM."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--queues", help="Work only these queues, as in a,b or 'mail*,-mail_bulk'."
        )
        parser.add_argument("--processes", type=positive_count, help="Default: one per CPU.")
        parser.add_argument(
            "--threads", type=positive_count, help="Slots in each process. Default: 1."
        )
        parser.add_argument("--burst", action="store_true", help="Exit when no work is left.")
        parser.add_argument(
            "--max-time",
            type=positive_seconds,
            metavar="N",
            help="Start nothing after N seconds, and exit when running work has ended.",
        )
        parser.add_argument("--reload", action="store_true", help="Restart when the code changes.")

    def run_from_argv(self, argv: list[str]) -> None:
        # An app's `ready()` may have opened a connection pool, which this process would not reuse.
        close_connections()
        with own_connections():
            super().run_from_argv(_with_queues_joined(argv))

    def handle(self, *args: Any, **options: Any) -> None:
        level = _LEVELS.get(options["verbosity"], logging.DEBUG)
        log_to_stderr(level)
        if options["reload"] and INNER_VARIABLE not in os.environ:
            if options["burst"] or options["max_time"]:
                raise CommandError(
                    "--reload runs until it is stopped: drop --burst and --max-time."
                )
            Reloader().run()
            return
        await_database(patient=not options["burst"])
        supervisor = DurableSupervisor(
            _pools(options), burst=options["burst"], log_level=level, max_time=options["max_time"]
        )
        if options["verbosity"]:
            self._summarise(supervisor)
        try:
            with handling_signals(supervisor.stop, supervisor.status):
                supervisor.run()
        except WorkerStartError as error:
            raise CommandError(str(error)) from None
        finally:
            flush_tracers()
        if options["verbosity"]:
            self.stdout.write(f"Stopped: {supervisor.status()}.")

    def _summarise(self, supervisor: DurableSupervisor) -> None:
        connection = connections[config().database]
        self.stdout.write(
            f"fractor_worker on {connection.display_name} ({connection.settings_dict['NAME']}): "
            f"{len(registry.workers)} worker(s), {len(registry.workflows)} workflow(s)"
        )
        for pool in supervisor.pools:
            queues = ", ".join(pool.queues) if pool.queues else "every queue"
            self.stdout.write(
                f"  {queues}: {pool.processes} process(es) x {pool.threads} thread(s)"
            )
        if paused := Queue.paused():
            self.stdout.write(f"  paused: {', '.join(queue.name for queue in paused)}")
        self.stdout.flush()


def _with_queues_joined(argv: list[str]) -> list[str]:
    """argparse would take the exclusion in `--queues -bulk` for an option."""
    for at, (flag, value) in enumerate(pairwise(argv)):
        if flag == "--queues" and not value.startswith("--"):
            return [*argv[:at], f"{flag}={value}", *argv[at + 2 :]]
    return argv


def _pools(options: dict[str, Any]) -> list[PoolSettings]:
    """The pools to run. `--queues` replaces them with one; the other flags change every pool."""
    pools = list(config().pools)
    if options["queues"] is not None:
        queues = tuple(filter(None, map(str.strip, options["queues"].split(","))))
        if not queues or "-" in queues:
            raise CommandError("--queues needs at least one name, as in --queues default,mail.")
        declared = (pool for pool in pools if set(pool.queues or queues) == set(queues))
        pools = [msgspec.structs.replace(next(declared, PoolSettings()), queues=queues)]
    flags = {name: options[name] for name in ("processes", "threads") if options[name]}
    return [msgspec.structs.replace(pool, **flags) for pool in pools]
