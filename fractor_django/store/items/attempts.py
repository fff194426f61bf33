"""A running attempt's reads and writes of its own item. The fencing token guards each write."""

from collections.abc import Iterable
from typing import Any

from fractor_django.store.backends.database import Database
from fractor_django.store.reads.sequences import query
from fractor_django.store.reads.shared import own_or_small
from fractor_django.store.states.outcomes import OWN_ROW, Claim

from .enqueue import in_pages

PAGE_VALUES = 1000


class Superseded(Exception):
    """Raised when the item has been given to another attempt, so this one's writes cannot count."""


def read_column(own: int, item_ids: list[int], column: str) -> dict[int, Any]:
    """Read one column of the items of a chunk. This is a `Loader` for `Reads`."""
    wanted = own_or_small("id", f"CAST({column} AS text)")
    sql = f"SELECT id, {column} FROM fractor_item WHERE id {{in_ids}} AND {wanted}{{often}}"
    return dict(query(sql, item_ids, own))


def write_column(db: Database, claim: Claim, column: str, text: str) -> None:
    db.execute(
        f"UPDATE fractor_item SET {column} = ? WHERE {OWN_ROW}",
        text,
        claim.id,
        claim.fencing_token,
    )


def is_cancelled(db: Database, claim: Claim) -> bool:
    """A claim that has been superseded counts as cancelled: nobody wants its result."""
    sql = f"SELECT cancelling FROM fractor_item WHERE {OWN_ROW}"
    return bool(db.value(sql, claim.id, claim.fencing_token) != 0)


def write_pages(db: Database, claim: Claim, values: Iterable[str]) -> None:
    """Store yielded values, a statement to a page, so that a wide fan-out keeps no lock long."""
    # Even this claim may have left pages, if another item's crash made it start again.
    db.execute(
        f"""DELETE FROM fractor_page WHERE item_id = ? AND claim <= ?
            AND EXISTS (SELECT 1 FROM fractor_item WHERE {OWN_ROW} AND NOT committed)""",
        *(claim.id, claim.fencing_token, claim.id, claim.fencing_token),
    )
    first = 0
    for page in in_pages(zip(values), PAGE_VALUES):
        if not db.execute(
            f"""INSERT INTO fractor_page (item_id, claim, first, size, lines)
                SELECT id, claim, ?, ?, ? FROM fractor_item WHERE {OWN_ROW}{{often}}""",
            *(first, len(page), "\n".join([row[0] for row in page]), claim.id, claim.fencing_token),
        ):
            raise Superseded
        first += len(page)


def commit_result(db: Database, claim: Claim, result_json: str) -> None:
    """Store an atomic job's result as its last statement. Raise unless the claim still stands.

    A cancel that the job has made itself is one of its writes, and commits with them.
    """
    own_cancel = claim.id in (db.cancelled_in_attempt or ())
    if not db.execute(
        f"""UPDATE fractor_item SET committed = true, result_json = ?
            WHERE {OWN_ROW} AND NOT committed AND (cancelling = 0 OR ?){{often}}""",
        *(result_json, claim.id, claim.fencing_token, own_cancel),
    ):
        raise Superseded


def seconds_snoozed(db: Database, claim: Claim, reason: str) -> float:
    """How long the item has been snoozed for that reason, with no other in between."""
    sql = "SELECT {now} - snoozed_at FROM fractor_item WHERE id = ? AND snoozed_for || '' = ?"
    return float(db.value(sql, claim.id, reason) or 0)
