"""Filters and tags for the dashboard's templates."""

import secrets
from datetime import UTC, datetime
from typing import Any

from django import template
from django.template.defaultfilters import date
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from fractor_django.insights import wording

register = template.Library()
register.filter("count", wording.count)
register.filter("percent", wording.percent)
register.filter("label", wording.label_of)
register.filter("duration", wording.duration)
register.filter("period", wording.period)


@register.simple_tag
def once() -> SafeString:
    """The hidden field by which `acts_once` knows a form that is sent again."""
    field = '<input type="hidden" name="once" value="{}" autocomplete="off">'
    return format_html(field, secrets.token_urlsafe(16))


@register.filter
def moment(when: datetime | None) -> str:
    """A time as how long ago or ahead it is, with the full time as a tooltip."""
    if when is None:
        return wording.NOTHING
    ago = (datetime.now(UTC) - when).total_seconds()
    phrase = _("%s ago") if ago > 0 else _("in %s")
    near = _("just now") if ago > 0 else _("in a moment")
    text = near if abs(ago) < 1 else phrase % wording.rough_duration(abs(ago))
    full = date(timezone.localtime(when), "Y-m-d H:i:s T")
    return format_html('<time datetime="{}" title="{}">{}</time>', when.isoformat(), full, text)


@register.filter
def badge(value: str) -> SafeString:
    """A state or a severity, as a coloured word."""
    return format_html('<span class="fr-badge is-{}">{}</span>', value, wording.label_of(value))


@register.simple_tag
def state_badge(state: str, stale: bool = False, held: str = "") -> SafeString:
    """The state of a run, a job or an item, and beside it whether that is stale.

    `held` says what holds it up. It replaces "running", which would hide that nothing is.
    """
    warnings = [word for word in (held, stale and _("stale")) if word]
    badges = [] if held and state == "running" else [badge(state)]
    badges += [format_html('<span class="fr-badge is-warning">{}</span>', w) for w in warnings]
    return format_html_join(" ", "{}", ([each] for each in badges))


@register.simple_tag
def sparkline(values: list[int]) -> SafeString:
    """A small bar chart with no scale."""
    top = max(values, default=0)
    bars = "".join(
        f"M{at} 20h.8v-{max(1.5, 20 * value / top):.1f}h-.8z"
        for at, value in enumerate(values)
        if value
    )
    return format_html(
        '<svg class="fr-spark" viewBox="0 0 {} 20" preserveAspectRatio="none" aria-hidden="true">'
        '<path d="{}"/></svg>',
        len(values),
        bars,
    )


@register.simple_tag
def meter(part: Any, whole: Any, state: str) -> SafeString:
    """A bar that is `part` of `whole` long, in the colour of `state`."""
    return format_html(
        '<svg class="fr-bar" aria-hidden="true">'
        '<rect class="is-{}" width="{}%" height="100%"/></svg>',
        state,
        f"{min(100, max(0, 100 * part / whole)) if whole else 0:.1f}",
    )
