"""The `FRACTOR` setting, typed and with its defaults."""

from datetime import timedelta
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from .core.queue_filter import QueueFilter

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Seconds = Annotated[float, msgspec.Meta(ge=0)]


class PoolSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `FRACTOR["POOLS"]`. By default it works every queue, with a process per CPU."""

    queues: tuple[str, ...] | None = None
    processes: Count | None = None
    threads: Count = 1
    max_items: Count | None = None
    max_memory_mb: Positive | None = None

    def __post_init__(self) -> None:
        if {"", "-"}.intersection(self.queues or ()):
            raise ValueError("queues needs names or patterns, such as 'mail*' and '-mail_bulk'")

    @property
    def served(self) -> QueueFilter:
        return QueueFilter(self.queues)


class QueueSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `FRACTOR["QUEUES"]`."""

    aging: Positive | None = None
    critical: bool = False
    max_latency: Positive | None = None
    engine: Literal["fractor", "django_q"] = "fractor"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="upper"):
    """The whole `FRACTOR` setting, whose keys are these names in upper case."""

    database: str = "default"
    pools: Annotated[tuple[PoolSettings, ...], msgspec.Meta(min_length=1)] = (PoolSettings(),)
    queues: dict[str, QueueSettings] = {}
    middleware: tuple[str, ...] = ()
    lease: Positive = 30
    shutdown_grace: Seconds = 25
    keep_finished: Seconds | None = 7 * 86400
    metrics_token: str | None = None


@cache
def config() -> Settings:
    try:
        return msgspec.convert(_in_seconds(getattr(settings, "FRACTOR", {})), Settings)
    except msgspec.ValidationError as error:
        raise ImproperlyConfigured(f"The FRACTOR setting is wrong: {error}") from None


def _in_seconds(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_seconds(part) for key, part in value.items()}
    return value.total_seconds() if isinstance(value, timedelta) else value


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "FRACTOR":
        config.cache_clear()
