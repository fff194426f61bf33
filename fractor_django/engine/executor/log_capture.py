"""Hands what a job logs to its slot's `AttemptLog`, and leaves the project's logging as it was.

A handler cannot do this. It would miss loggers that do not propagate, silence `logging.lastResort`
and `basicConfig`, and need a lower level at the root, whose INFO would then reach every other
handler and Sentry. So three methods of `Logger` are wrapped. None of them is on the stack while
`logging` looks for the caller or calls a handler.
"""

import logging
import os
import site
import sys
import sysconfig
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import cache, lru_cache
from time import time
from typing import Any

from fractor_django.core.context import active_context
from fractor_django.core.exceptions import JobTimeout
from fractor_django.core.log_entry import MESSAGE_CHARACTERS
from fractor_django.core.options import MAX_NAME_LENGTH
from fractor_django.core.text import storable
from fractor_django.registry import registry
from fractor_django.store.items.logs import Line

from .attempt_log import AttemptLog

# These tell of an attempt's start and end, which the item and its failures hold already.
_ENGINE_LOGGERS = ("fractor_django.", "django.tasks.", "django_tasks.", "django-q.")
# The attribute of a record that exists only to be stored, and must reach no handler.
_ONLY_STORED = "fractor_only_stored"
_HIGHEST_LEVEL = 2**31 - 1
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)

slot_log: ContextVar[AttemptLog | None] = ContextVar("fractor_log", default=None)
_formatter = logging.Formatter()


def capturing(context: Context, log: AttemptLog) -> Context:
    """Return `context`, in which attempts now log to `log`."""
    _wrap_loggers()
    context.run(slot_log.set, log)
    return context


@cache
def _wrap_loggers() -> None:
    cls: Any = logging.Logger
    is_enabled_for, make_record, apply_filters = cls.isEnabledFor, cls.makeRecord, cls.filter

    def enabled(self: logging.Logger, level: int) -> bool:
        return is_enabled_for(self, level) or (level >= logging.INFO and _wanted(self, level))

    def make(
        self: logging.Logger,
        name: str,
        level: int,
        fn: str,
        lno: int,
        msg: object,
        args: Any,
        exc_info: Any,
        func: str | None = None,
        extra: Any = None,
        sinfo: str | None = None,
    ) -> Any:
        facts = self, name, level, fn, lno, msg, args, exc_info, func
        if is_enabled_for(self, level) or not enabled(self, level):
            return make_record(*facts, extra, sinfo)
        # `logging` raises at `extra={"name": ...}`, which was harmless while the level was off.
        record = make_record(*facts, None, sinfo)
        if isinstance(extra, dict):
            vars(record).update(extra | vars(record))
        setattr(record, _ONLY_STORED, True)
        return record

    def filtered(self: logging.Logger, record: logging.LogRecord) -> Any:
        if not hasattr(record, _ONLY_STORED):
            return _store(apply_filters(self, record), record)
        try:
            _store(apply_filters(self, record), record)
        except JobTimeout:
            raise
        except Exception:
            # A filter that cannot take the record would not have seen it but for `item.logs`.
            pass
        return False

    cls.isEnabledFor, cls.makeRecord, cls.filter = enabled, make, filtered
    # A process that a job forks must not write to the slot's pipe.
    os.register_at_fork(after_in_child=lambda: slot_log.set(None))


def _wanted(logger: logging.Logger, level: int) -> bool:
    """Whether an attempt is running, and only the root logger's level keeps this record back."""
    if slot_log.get() is None or logger.disabled or logger.manager.disable >= level:
        return False
    named = logger
    while named.parent:
        if named.level:
            return False
        named = named.parent
    # A library's INFO may hold what nobody chose to keep, as httpx's has the keys in a URL.
    return not (_is_the_engines(logger.name) or _is_a_librarys(logger.name))


@lru_cache(maxsize=1024)
def _is_a_librarys(name: str) -> bool:
    """Whether the logger is named after an installed package that defines none of the work."""
    package = name.partition(".")[0]
    module = sys.modules.get(package)
    paths = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    classes = [*registry.workers.values(), *(each.cls for each in registry.workflows.values())]
    return any(path.startswith(_LIBRARY_FOLDERS) for path in paths) and not any(
        cls.__module__.partition(".")[0] == package for cls in classes
    )


@lru_cache(maxsize=1024)
def _is_the_engines(name: str) -> bool:
    return f"{name}.".startswith(_ENGINE_LOGGERS)


def _store(verdict: Any, record: logging.LogRecord) -> Any:
    """Store a record that its logger's filters have passed, and return their verdict."""
    if verdict and (log := slot_log.get()) and (claim := log.claim):
        # From Python 3.12, a filter may return a record to use instead.
        record = verdict if isinstance(verdict, logging.LogRecord) else record
        # A thread may outlive its attempt, and go on logging during the slot's next one.
        own = getattr(active_context.get(), "claim", None) is claim
        if own and (record.levelno or 0) >= logging.INFO and not _is_the_engines(record.name):
            log.add(claim, _line(record))
    return verdict


def _line(record: logging.LogRecord) -> Line:
    level = min(int(record.levelno), _HIGHEST_LEVEL)
    return Line(time(), level, _name(record.levelname), _name(record.name), _cut(_text(record)))


@lru_cache(maxsize=1024)
def _name(name: str) -> str:
    return storable(str(name))[:MAX_NAME_LENGTH]


def _text(record: logging.LogRecord) -> str:
    try:
        text = record.getMessage()
    except JobTimeout:
        raise
    except Exception as error:
        template = record.msg if isinstance(record.msg, str) else type(record.msg).__name__
        text = f"{template} (could not be formatted: {type(error).__name__})"
    if record.exc_text:
        text = f"{text}\n{record.exc_text}"
    elif record.exc_info and record.exc_info != (None, None, None):
        # These are what an `exc_info` of the wrong shape raises.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            text = f"{text}\n{_formatter.formatException(record.exc_info)}"
    return f"{text}\n{record.stack_info}" if record.stack_info else text


def _cut(text: str) -> str:
    """Storable text within the limit. Both ends stay, as a traceback ends with its error."""
    if len(text) <= MESSAGE_CHARACTERS and len(whole := storable(text)) <= MESSAGE_CHARACTERS:
        return whole
    notice = f"\n[cut from {len(text):,} characters]\n"
    half = (MESSAGE_CHARACTERS - len(notice)) // 2
    return storable(text[:half])[:half] + notice + storable(text[-half:])[-half:]
