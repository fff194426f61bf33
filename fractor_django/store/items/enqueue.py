"""Stores work items for a worker on its own."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.states.holding import pass_on_keys
from fractor_django.store.states.insert import (
    Keys,
    NewItem,
    Placement,
    insert_inputs,
    insert_unique,
)
from fractor_django.store.states.transitions import Move, lock_items, move
from fractor_django.store.states.trees import LockedRuns
from fractor_django.workflow.states import ItemState, Transition

from .cancel import cancel_items

T = TypeVar("T", bound=tuple[Any, ...])

PAGE_ROWS = 10_000
PAGE_CHARACTERS = 4_000_000


def enqueue_unique(db: Database, item: NewItem, max_delay: float | None) -> tuple[int, bool]:
    """Return the id of the new item or of its unstarted twin, and whether it is new.

    With a `max_delay` the item is debounced: it takes the twin's place.
    """
    while True:
        # The lock keeps the twin from starting before the caller's own changes are committed.
        for stored_name in registry.all_names(item.name):
            for twin, expired in db.rows(
                """SELECT id, expires_at <= {now} FROM fractor_item
                   WHERE name = ? AND unique_key = ? AND claim = 0 {lock}""",
                *(stored_name, item.unique_key),
            ):
                if not expired:
                    if max_delay is not None:
                        _replace(db, twin, item, max_delay)
                    return twin, False
                # An expired twin will never run, so it must not stand in for the new item.
                cancel_items(db, [twin], spare_running=True, code="expired")
        if created := insert_unique(db, item):
            return created, True


class _Replaced(NamedTuple):
    """The columns that a debounced item takes over from the latest call."""

    queue: str
    priority: int
    input_json: str | None
    limits_json: str | None
    order_key: str | None
    fair_key: str | None
    captured_json: str | None
    due_at: float
    expires_at: float | None


def _replace(db: Database, twin_id: int, item: NewItem, max_delay: float) -> None:
    [twin] = lock_items(db, "id = ?", twin_id)
    [(now, created_at)] = db.rows(
        "SELECT {now}, created_at FROM fractor_item WHERE id = ?", twin_id
    )
    due_at = min(now + item.delay, created_at + max_delay)
    expires_at = item.expires_at if item.expires_in is None else now + item.expires_in
    given = item._asdict() | {"due_at": due_at, "expires_at": expires_at}
    values = _Replaced._make(given[name] for name in _Replaced._fields)
    state = ItemState.SCHEDULED if due_at > now else ItemState.READY
    columns = {name: f"r.{name}" for name in _Replaced._fields} | {"aged": "0"}
    moves = [Move(twin._replace(queue=item.queue), state, values=values)]
    move(LockedRuns(db), Transition.DEBOUNCE, moves, **columns)
    if twin.order_key and twin.order_key != item.order_key:
        pass_on_keys(db, [twin])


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
