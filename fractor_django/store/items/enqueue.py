"""Stores work items for a worker on its own."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.states.insert import (
    Keys,
    NewItem,
    Placement,
    insert_inputs,
    insert_unique,
)

from .cancel import cancel_items

T = TypeVar("T", bound=tuple[Any, ...])

PAGE_ROWS = 10_000
PAGE_CHARACTERS = 4_000_000


def enqueue_unique(db: Database, item: NewItem) -> tuple[int, bool]:
    """Return the id of the new item or of its unstarted twin, and whether it is new."""
    while True:
        # The lock keeps the twin from starting before the caller's own changes are committed.
        for stored_name in registry.all_names(item.name):
            for twin, expired in db.rows(
                """SELECT id, expires_at <= {now} FROM fractor_item
                   WHERE name = ? AND unique_key = ? AND claim = 0 {lock}""",
                *(stored_name, item.unique_key),
            ):
                if not expired:
                    return twin, False
                # An expired twin will never run, so it must not stand in for the new item.
                cancel_items(db, [twin], spare_running=True, code="expired")
        if created := insert_unique(db, item):
            return created, True


def enqueue_many(
    db: Database, name: str, placement: Placement, rows: Iterable[tuple[str, Keys]]
) -> int:
    """Insert an item for each input and its keys in `rows`, and return the count."""
    item = placement.item(name, None)
    return sum(insert_inputs(db, item, page) for page in in_pages(rows))


def in_pages(rows: Iterable[T], most: int = PAGE_ROWS) -> Iterator[list[T]]:
    """Group rows by their number, and by the length of their first column."""
    page: list[T] = []
    characters = 0
    for row in rows:
        page.append(row)
        characters += len(row[0])
        if len(page) >= most or characters >= PAGE_CHARACTERS:
            yield page
            page, characters = [], 0
    if page:
        yield page
