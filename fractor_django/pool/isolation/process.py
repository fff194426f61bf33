"""Undoes what an attempt has changed of its process, such as its directory or its environment.

Reading all that state after each attempt would take longer than a fast job does. So the standard
library's functions that change it are wrapped, and note how to undo their first call.
"""

import gc
import locale
import logging
import os
import random
import resource
import signal
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial, wraps
from types import FrameType, ModuleType
from typing import Any

from fractor_django.core.loggers import logger

Undo = Callable[[], object]
#: Called with a setter's arguments before the setter. Returns what will change, and its undo.
Reader = Callable[..., tuple[Hashable, Undo]]

#: What the running attempt has changed, in order.
changes: ContextVar[list[Hashable] | None] = ContextVar("fractor_changes", default=None)

# Slots share the process, so a value goes back when the last attempt that changed it has ended.
_undos: dict[Hashable, Undo] = {}
_changers: Counter[Hashable] = Counter()
_lock = threading.RLock()


def watch_process() -> Callable[[], None]:
    """Wrap the functions that change the process. Return a function that unwraps them."""
    originals = ExitStack()
    for module, names, read in _SETTERS:
        for name in names.split():
            if function := getattr(module, name, None):
                originals.callback(setattr, module, name, function)
                setattr(module, name, _noting(module, function, read))
    return originals.close


def undo_changes(changed: list[Hashable]) -> bool:
    """Undo and remove each entry of `changed`. Return false if one could not be undone."""
    restored = True
    with _lock:
        while changed:
            what = changed.pop()
            _changers[what] -= 1
            if not _changers[what]:
                del _changers[what]
                try:
                    _undos.pop(what)()
                except Exception as error:
                    logger.warning("A job has changed its process's %s for good: %s", what, error)
                    restored = False
    return restored


def _noting(module: ModuleType, function: Callable[..., Any], read: Reader) -> Callable[..., Any]:
    @wraps(function)
    def noting(*arguments: Any, **named: Any) -> Any:
        changed = changes.get()
        if changed is None or _is_importing():
            return function(*arguments, **named)
        with _lock:
            # The reader may call a wrapped function itself.
            token = changes.set(None)
            try:
                what, undo = read(*arguments, **named)
            except Exception:
                what, undo = function.__name__, _irreversible
            finally:
                changes.reset(token)
            value = function(*arguments, **named)
            if what not in changed:
                changed.append(what)
                _changers[what] += 1
                _undos.setdefault(what, undo)
        return value

    # Pickle finds a function by its module and name.
    noting.__module__ = module.__name__
    return noting


def _is_importing() -> bool:
    """Whether an import is under way. A module is imported once, so its changes must last."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def _irreversible() -> None:
    raise OSError("that cannot be undone")


def _value(name: str, get: Callable[[], Any], put: Callable[[Any], object]) -> Reader:
    return lambda *_, **__: (name, partial(put, get()))


def _variable(name: str | bytes, *_: object) -> tuple[Hashable, Undo]:
    key = os.fsencode(name)
    before = os.environb.get(key)

    def undo() -> None:
        # The key is set even to delete it, as `os.environ` does not see a plain `os.putenv`.
        os.environb[key] = before or b""
        if before is None:
            del os.environb[key]
        if key == b"TZ":
            time.tzset()

    return key, undo


def _umask(mask: int) -> tuple[Hashable, Undo]:
    return "umask", partial(os.umask, os.umask(mask))


def _handler(signalnum: int, handler: object) -> tuple[Hashable, Undo]:
    return f"signal {signalnum:d}", partial(signal.signal, signalnum, signal.getsignal(signalnum))


def _timer(which: int, *_: object) -> tuple[Hashable, Undo]:
    return f"timer {which}", partial(signal.setitimer, which, *signal.getitimer(which))


def _limit(which: int, *_: object) -> tuple[Hashable, Undo]:
    return f"limit {which}", partial(resource.setrlimit, which, resource.getrlimit(which))


def _priority(*_: object, **__: object) -> tuple[Hashable, Undo]:
    own = os.PRIO_PROCESS, 0
    return "priority", partial(os.setpriority, *own, os.getpriority(*own))


_set_locale = partial(locale.setlocale, locale.LC_ALL)

_SETTERS: list[tuple[ModuleType, str, Reader]] = [
    (os, "chdir fchdir", _value("directory", os.getcwd, os.chdir)),
    (os, "putenv unsetenv", _variable),
    (os, "umask", _umask),
    (os, "nice setpriority", _priority),
    (
        os,
        "chroot setuid seteuid setreuid setresuid setgid setegid setregid setresgid setgroups",
        lambda *_, **__: ("identity", _irreversible),
    ),
    (signal, "signal", _handler),
    (signal, "setitimer", _timer),
    (signal, "alarm", lambda seconds: _timer(signal.ITIMER_REAL)),
    (resource, "setrlimit", _limit),
    (locale, "setlocale", _value("locale", _set_locale, _set_locale)),
    (random, "seed setstate", _value("random state", random.getstate, random.setstate)),
    (
        socket,
        "setdefaulttimeout",
        _value("socket timeout", socket.getdefaulttimeout, socket.setdefaulttimeout),
    ),
    (sys, "setrecursionlimit", _value("depth", sys.getrecursionlimit, sys.setrecursionlimit)),
    (gc, "disable", lambda: ("collector", gc.enable if gc.isenabled() else gc.disable)),
    (logging, "disable", _value("logging", lambda: logging.root.manager.disable, logging.disable)),
]
