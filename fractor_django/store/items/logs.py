"""Writes the records that attempts have logged, and keeps each item within its limits.

Writes are guarded by the fencing token, and writing a record twice changes nothing.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from fractor_django.core.log_entry import FIRST_RECORDS, LATEST_RECORDS
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import column_kinds, table_of
from fractor_django.store.states.outcomes import Claim

# Bounds the memory of one statement, here and in the database.
ROWS_PER_STATEMENT = 2000


class Line(NamedTuple):
    """A logged record, as text that any database takes."""

    created_at: float
    level: int
    level_name: str
    logger: str
    message: str


class ClaimLog:
    """The first and the latest lines of one claim. One thread may add while another writes."""

    __slots__ = ("_first", "_latest", "claim", "count", "earlier", "progress", "written")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        #: How many records the claim has logged, and how many of those a commit has dealt with.
        self.count = self.written = 0
        #: How many records the item's earlier claims logged, once that is known.
        self.earlier = 0 if claim.fencing_token == 1 else None
        #: The latest progress that the claim has reported from inside a transaction, as JSON.
        self.progress: str | None = None
        self._first: list[tuple[int, Line]] = []
        self._latest: deque[tuple[int, Line]] | None = None

    def add(self, line: Line, dropped: int) -> None:
        """Add the line that follows `dropped` records which never left the child."""
        number = self.count + dropped + 1
        if number <= FIRST_RECORDS:
            self._first.append((number, line))
        else:
            self._latest = self._latest or deque(maxlen=LATEST_RECORDS)
            self._latest.append((number, line))
        self.count = number

    def unwritten(self) -> list[tuple[int, Line]]:
        # The latest are copied first, so that a line which is added meanwhile leaves no hole.
        latest = list(self._latest or ())
        return [each for each in self._first + latest if each[0] > self.written]


_KINDS = {"item_id": "int", "number": "int", "attempt": "int"} | column_kinds(Line)
_INSERT = f"""
    INSERT INTO fractor_log ({", ".join(_KINDS)})
    SELECT {", ".join(f"r.{name}" for name in _KINDS)}
    FROM {table_of({"token": "int"} | _KINDS)} AS r CROSS JOIN fractor_item AS item
    WHERE item.id = {{looked_up:r.item_id}} AND item.claim = r.token
    ON CONFLICT DO NOTHING"""
_TRIM = """
    DELETE FROM fractor_log WHERE item_id = ? AND number > ?
      AND number <= (SELECT max(number) FROM fractor_log WHERE item_id = ?) - ?"""
# The job's own transaction holds its row once it has stored a checkpoint.
_SET_PROGRESS = """
    UPDATE fractor_item SET progress_json = r.progress
    FROM {rows: item int, token int, progress text} AS r
    WHERE id = {looked_up:r.item} AND claim = r.token AND id {in_query}(
        SELECT id FROM fractor_item WHERE id {in_ids} {try_lock}){end_query}"""


def write_logs(db: Database, logs: Sequence[ClaimLog]) -> list[tuple[ClaimLog, int]]:
    """Store what is unwritten. Return each log with its `written`, to set after the commit."""
    _count_earlier(db, [log for log in logs if log.earlier is None])
    rows, reached, overfull = [], [], []
    for log in logs:
        if lines := log.unwritten():
            claim, earlier, last = log.claim, log.earlier or 0, lines[-1][0]
            attempt = claim.failed_attempts + claim.crashes + 1
            for number, line in lines:
                rows.append((claim.fencing_token, claim.id, earlier + number, attempt, *line))
            reached.append((log, last))
            if earlier + last > FIRST_RECORDS + LATEST_RECORDS:
                overfull.append(claim.id)
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        db.execute(_INSERT, rows[start : start + ROWS_PER_STATEMENT])
    for item_id in overfull:
        db.execute(_TRIM, item_id, FIRST_RECORDS, item_id, LATEST_RECORDS)
    if told := [(g.claim.id, g.claim.fencing_token, g.progress) for g in logs if g.progress]:
        db.execute(_SET_PROGRESS, told, [row[0] for row in told])
    return reached


def _count_earlier(db: Database, logs: list[ClaimLog]) -> None:
    if logs:
        sql = """SELECT r.item, (SELECT max(number) FROM fractor_log WHERE item_id = r.item)
                 FROM {rows: item int} AS r"""
        counts = dict(db.rows(sql, [(log.claim.id,) for log in logs]))
        for log in logs:
            log.earlier = counts[log.claim.id] or 0
