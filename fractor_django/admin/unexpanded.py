"""Lists and searches the elements of maps that are still in pages, and are not work items yet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import QuerySet

from fractor_django.insights.masking import LONGEST, secrets_of_runs
from fractor_django.models import Page

from . import browsing
from .search import LONG_TEXT, Phrase

# A cursor is a pending page's id times this, plus the line to start at. No page has more lines.
_LINES = 10_000
_PAGES = 20


class Element(NamedTuple):
    """An element that has no work item yet, with its value as masked text."""

    job: Any
    value: str


@dataclass(frozen=True)
class Elements:
    """One page of elements, and the next one's cursor. `scanned` is set if a bound cut it short."""

    rows: list[Element]
    next_cursor: int | None = None
    scanned: int = 0


def find_elements(feeds: QuerySet[Any], text: str, cursor: int) -> Elements:
    """The elements in these pending pages that show `text`, from `cursor` on."""
    first, line = divmod(cursor, _LINES)
    pending = list(feeds.filter(id__gte=first).select_related("job").order_by("id")[: _PAGES + 1])
    secrets = secrets_of_runs({feed.job.run_id for feed in pending})
    phrase, rows, scanned, size = Phrase(text), list[Element](), 0, 0
    for number, feed in enumerate(pending):
        if number == _PAGES or size > LONG_TEXT:
            return Elements(rows, feed.pk * _LINES, scanned)
        lines = Page.objects.filter(pk=feed.page_id).values_list("lines", flat=True).first() or ""
        values, size = lines.split("\n") if lines else [], size + len(lines)
        # The first lines of a page may be work items already.
        skip = max(line if feed.pk == first else 0, len(values) - feed.size)
        for at, stored in enumerate(values[skip:], skip):
            scanned += 1
            if len(stored) <= LONGEST and phrase.may_be_in(stored):
                shown = secrets[feed.job.run_id].shown(stored, None) or ""
                if phrase.is_in([shown]):
                    if len(rows) == browsing.PAGE:
                        return Elements(rows, feed.pk * _LINES + at)
                    rows.append(Element(feed.job, shown))
    return Elements(rows)
