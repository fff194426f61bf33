"""The elements of a work item that holds a batch of a map, a page at a time."""

from itertools import islice
from typing import Any, NamedTuple

from django.http import HttpRequest

from fractor_django.insights.masking import LONGEST, Secrets
from fractor_django.models import WorkItem
from fractor_django.store.states.packing import load_packed, position_of
from fractor_django.workflow.states import ItemState

from . import browsing
from .search import Phrase


class BatchElement(NamedTuple):
    """One element, masked. If it `left` the batch without a result, `item_id` may be its own."""

    number: int
    input: str | None
    result: str | None
    left: bool
    item_id: int | None


class BatchPage(NamedTuple):
    """The elements that show `text`, from the offset `start`, and the next page's offset."""

    rows: list[BatchElement]
    text: str
    start: int
    next_start: int | None


def batch_page(item: Any, secrets: Secrets, request: HttpRequest) -> BatchPage:
    """The page that `?q=` and `?element=` ask for."""
    text, asked = request.GET.get("q", ""), request.GET.get("element", "")
    start, phrase = int(asked) if asked.isdecimal() and len(asked) < 10 else 0, Phrase(text)
    succeeded = item.state == ItemState.SUCCEEDED
    results = dict(zip(*load_packed(item.result_json).elements, strict=True)) if succeeded else {}
    elements = enumerate(zip(*load_packed(item.input_json).elements, strict=True))
    found, next_start = dict[Any, BatchElement](), None
    for offset, (place, given) in islice(elements, start, None):
        result = results.get(place)
        if not phrase.may_be_in(f"{given} {result}"):
            continue
        known = Secrets(given, result, others=[secrets])
        shown = [known.shown(each and each[: LONGEST + 1], None) for each in (given, result)]
        if not phrase.is_in(shown):
            continue
        if len(found) == browsing.PAGE:
            next_start = offset
            break
        left = succeeded and result is None
        found[position_of(place)] = BatchElement(place[2], shown[0], shown[1], left, None)
    apart = [position for position, element in found.items() if element.left]
    own = WorkItem.objects.filter(job=item.job_id, state__in=list(ItemState), position__in=apart)
    for position, pk in own.values_list("position", "id"):
        found[position] = found[position]._replace(item_id=pk)
    return BatchPage(list(found.values()), text, start, next_start)
