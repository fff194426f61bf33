"""The values that an item yielded, and the maps that have yet to take them."""

from typing import Any

from django.db import models

from .fields import KeyField, link
from .routing import EngineModel

#: The `first` of the page that holds an item's input, where that is too large for its row.
INPUT_PAGE = -1


def input_page(item_id: Any) -> Any:
    """A query for the text of that page."""
    pages = Page.objects.filter(item_id=item_id, first=INPUT_PAGE)
    return pages.values_list("lines", flat=True)


class Page(EngineModel):
    """A page of up to a thousand yielded values, one JSON text a line.

    Pages count only once the claim that wrote them has succeeded, so a fan-out is all or nothing.
    """

    item = link("WorkItem")
    claim = models.IntegerField()
    # The number, among all that the item yielded, of this page's first value.
    first = models.BigIntegerField()
    size = models.IntegerField()
    lines = models.TextField()

    class Meta(EngineModel.Meta):
        db_table = "fractor_page"
        indexes = [models.Index(name="fractor_page_of_item", fields=["item", "first"])]


class Feed(EngineModel):
    """A pending page: one whose values `job` has yet to expand into work items."""

    job = link("JobRun")
    page = link("Page")
    queue = KeyField()
    # The position of the item that yielded the page, and the page's `first` and `size`.
    prefix = KeyField()
    first = models.BigIntegerField()
    size = models.IntegerField()

    class Meta(EngineModel.Meta):
        db_table = "fractor_feed"
        indexes = [models.Index(name="fractor_feed_of_job", fields=["job", "prefix", "first"])]
