"""Marks the items and runs of debounced calls, so that none runs again after a later one."""

from typing import Literal

from fractor_django.core.exceptions import ReplayRefused
from fractor_django.registry import registry

from .backends.database import Database

Table = Literal["item", "run"]


def mark_debounced(db: Database, table: Table, pk: int) -> None:
    db.execute(
        f"UPDATE fractor_{table} SET debounced = true WHERE id = ? AND debounced IS NULL", pk
    )


def refuse_if_superseded(db: Database, table: Table, pk: int, name: str) -> None:
    """Raise if a later debounced call has the same key: this one's input would run last."""
    later = db.value(
        f"""SELECT id FROM fractor_{table} {{index: fractor_{table}_debounced}}
            WHERE debounced AND id > ? AND name || '' {{in_texts}} AND state || '' <> 'cancelled'
              AND unique_key = (SELECT unique_key FROM fractor_{table} WHERE id = ? AND debounced)
            ORDER BY unique_key DESC, id DESC LIMIT 1""",
        *(pk, registry.all_names(registry.current_name(name)), pk),
    )
    if later:
        raise ReplayRefused(
            f"{name} #{pk} was debounced, and #{later} has a later input for its key. "
            "Discard its dead letters, or enqueue the call again."
        )
