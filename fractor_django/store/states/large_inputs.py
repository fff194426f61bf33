"""Keeps a large input out of its item's row on SQLite, which rewrites a row at each change.

The row has empty text, which is no JSON, and the input is a page of the item that no claim owns.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from fractor_django.models.page import INPUT_PAGE
from fractor_django.store.backends.database import Database

LARGE_CHARACTERS = 2**16
# An attempt deletes the pages of its item's claims up to its own.
_NO_CLAIM = 2**31 - 1

#: The SQL of an item's input, wherever that is kept.
WHOLE_INPUT = f"""CASE WHEN input_json = '' THEN (
    SELECT lines FROM fractor_page WHERE item_id = fractor_item.id AND first = {INPUT_PAGE}
) ELSE input_json END"""


def is_large(db: Database, input_json: str | None) -> bool:
    return len(input_json or "") > LARGE_CHARACTERS and not db.shared


@contextmanager
def kept_apart(db: Database, inputs: list[str]) -> Iterator[None]:
    """Store `inputs` for the items that the block inserts with empty ones, in the same order."""
    with db.transaction():
        last = db.value("SELECT coalesce(max(id), 0) FROM fractor_item")
        yield
        sql = "SELECT id FROM fractor_item WHERE id > ? AND input_json = '' ORDER BY id"
        # An item that meets its twin is not inserted.
        for item_id, text in zip(db.column(sql, last), inputs, strict=False):
            db.execute(
                """INSERT INTO fractor_page (item_id, claim, first, size, lines)
                   VALUES (?, ?, ?, 0, ?)""",
                *(item_id, _NO_CLAIM, INPUT_PAGE, text),
            )
