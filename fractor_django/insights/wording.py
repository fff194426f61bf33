"""Numbers and states as an operator reads them."""

from typing import Any

from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

NOTHING = "—"
_LABELS = {
    "pending": gettext_lazy("pending"),
    "scheduled": gettext_lazy("scheduled"),
    "blocked": gettext_lazy("blocked"),
    "ready": gettext_lazy("ready"),
    "running": gettext_lazy("running"),
    "succeeded": gettext_lazy("succeeded"),
    "failed": gettext_lazy("failed"),
    "dead": gettext_lazy("dead"),
    "cancelled": gettext_lazy("cancelled"),
    "undone": gettext_lazy("undone"),
    "skipped": gettext_lazy("skipped"),
    "validation": gettext_lazy("validation"),
    "timeout": gettext_lazy("timeout"),
    "network": gettext_lazy("network"),
    "resource": gettext_lazy("resource"),
    "business": gettext_lazy("business"),
    "system": gettext_lazy("system"),
    "unknown": gettext_lazy("unknown"),
    "critical": gettext_lazy("critical"),
    "error": gettext_lazy("error"),
    "warning": gettext_lazy("warning"),
    "info": gettext_lazy("info"),
    "high": gettext_lazy("high"),
    "normal": gettext_lazy("normal"),
    "low": gettext_lazy("low"),
    "background": gettext_lazy("background"),
}


def label_of(value: str) -> Any:
    """A state, category, severity or priority in the user's language."""
    return _LABELS.get(value, value)


def count(number: int, capped: bool = False) -> str:
    """A number with its thousands grouped, and a plus where counting was `capped`."""
    return number_format(number, use_l10n=True, force_grouping=True) + ("+" if capped else "")


def percent(share: float) -> str:
    """A share from 0 to 1, as a percentage. A share above 0 never reads as 0%."""
    if 0 < share < 0.001:
        return f"<{percent(0.001)}"
    return f"{number_format(round(share * 100, 1), 1, use_l10n=True)}%"


def duration(seconds: float | None) -> str:
    """A length of time, in the one or two units that suit it."""
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return _("%s ms") % _short(seconds * 1000)
    if seconds < 60:
        return _("%s s") % _short(seconds)
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return _("%(days)d d %(hours)d h") % {"days": days, "hours": hours}
    if hours:
        return _("%(hours)d h %(minutes)d min") % {"hours": hours, "minutes": minutes}
    return _("%(minutes)d min %(seconds)d s") % {"minutes": minutes, "seconds": rest}


def rough_duration(seconds: float) -> str:
    """A length of time, in whole units of one kind."""
    for size, pattern in ((86400, _("%d d")), (3600, _("%d h")), (60, _("%d min"))):
        if seconds >= size:
            return pattern % round(seconds / size)
    return _("%s s") % int(seconds)


def period(seconds: float) -> str:
    """The period of a rate, in the largest unit that it is a whole number of."""
    for size, pattern in ((86400, _("%d d")), (3600, _("%d h")), (60, _("%d min"))):
        if not seconds % size:
            return pattern % (seconds // size)
    return _("%s s") % int(seconds)


def _short(number: float) -> str:
    places = 0 if number >= 10 else 1 if number >= 0.1 else 3
    return number_format(round(number, places), places, use_l10n=True)
