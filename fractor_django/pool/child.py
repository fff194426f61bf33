"""The main function of a child process: a thread per slot, which runs the tasks sent to it."""

import fcntl
import gc
import marshal
import multiprocessing
import os
import pickle
import select
import signal
import sys
import termios
import threading
import traceback
from contextlib import suppress
from io import TextIOWrapper
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from time import monotonic
from typing import Any

from fractor_django.core.loggers import logger

from . import wire
from .handler import Channel, Handler, HandlerFactory, SlotEnds
from .isolation.process import watch_process

#: The signals that a terminal or a service manager may send to all of a supervisor's processes.
STOP_SIGNALS = {
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2),
}
REST_SECONDS = 2.0


def main(slots: list[SlotEnds], wakeup: Connection, life: Connection, start_method: str) -> None:
    """Set the child up, and serve its slots until the pool ends them.

    The first slot's first message holds a set-up function and a `HandlerFactory`. They are pickled
    apart, because unpickling the factory may need what the function sets up.
    """
    os.setpgid(0, 0)
    _give_up_terminal()
    _die_with_supervisor(life)
    _leave_signals_to_supervisor()
    # A job's own subprocesses use the parent program's start method, not the pool's "spawn".
    multiprocessing.set_start_method(start_method, force=True)
    if isinstance(sys.stdout, TextIOWrapper):
        # Buffered output would be lost if this process were killed.
        sys.stdout.reconfigure(line_buffering=True)
    channels = [Channel(ends, wakeup, len(slots) == 1) for ends in slots]
    bootstrap = wire.receive(slots[0].inbox.fileno())
    watch_process()
    try:
        if prepare := pickle.loads(bootstrap[0]):
            prepare()
        factory = pickle.loads(bootstrap[1])
        # The collector would otherwise scan every imported module again during large batches.
        gc.freeze()
    except BaseException:
        channels[0].report(wire.START_FAILED, traceback.format_exc())
        return
    threads = [
        threading.Thread(target=_serve, args=(factory, *parts), name=f"slot-{parts[0].number}")
        for parts in zip(slots[1:], channels[1:], strict=True)
    ]
    for thread in threads:
        thread.start()
    # The first slot runs in the main thread, where a job may set signal handlers.
    _serve(factory, slots[0], channels[0])
    for thread in threads:
        thread.join()


def _serve(factory: HandlerFactory, ends: SlotEnds, channel: Channel) -> None:
    try:
        handler = factory(channel)
    except BaseException:
        channel.report(wire.START_FAILED, traceback.format_exc())
        return
    channel.report(wire.READY)
    inbox, arrival = ends.inbox.fileno(), select.poll()
    arrival.register(inbox, select.POLLIN)
    try:
        while payloads := wire.receive(inbox):
            _run_chunk(handler, payloads, ends.tickets, channel)
            if not arrival.poll(REST_SECONDS * 1000):
                handler.rest()
    except BaseException:
        # If only this thread died, the pool would wait for its task for ever.
        logger.exception("A slot failed, so its process ends.")
        os._exit(70)
    handler.close()


def _run_chunk(handler: Handler, payloads: list[Any], tickets: Semaphore, channel: Channel) -> None:
    run, take_ticket, write, dumps = handler.run, tickets.acquire, channel.write, marshal.dumps
    kind, boundary, version = wire.RESULT, channel.boundary, wire.VERSION
    channel.started = monotonic()
    handler.begin_chunk(payloads)
    for payload in payloads:
        if channel.retired or not take_ticket(False):
            break
        outcome = run(payload)
        ended = monotonic()
        waited = write(dumps((kind, ended, ended - channel.started, outcome), version) + boundary)
        channel.started = monotonic() if waited else ended
    handler.end_chunk()
    channel.report(wire.CHUNK_END)


def _give_up_terminal() -> None:
    """Detach from the terminal, which would stop a background program that used it for ever."""
    # `setsid` would detach too, but Linux may then give each child a whole session's CPU share.
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


def _die_with_supervisor(life: Connection) -> None:
    """Kill this process group once the supervisor's end of the pipe `life` closes."""

    def watch() -> None:
        life.poll(None)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        # The kernel sends SIGKILL itself, so this works even while a job holds the GIL.
        fcntl.fcntl(life, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(life, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(life, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def _leave_signals_to_supervisor() -> None:
    """Survive stop signals, which reach every process at once: the supervisor decides who stops."""

    # A signal that is ignored already, as under `nohup`, stays ignored.
    fatal = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    def restore_in_fork() -> None:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        unblock()

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    # An empty handler is used, because programs that a job starts would inherit SIG_IGN.
    for number in fatal:
        signal.signal(number, lambda *_: None)
    unblock()
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS),
        after_in_parent=unblock,
        after_in_child=restore_in_fork,
    )
