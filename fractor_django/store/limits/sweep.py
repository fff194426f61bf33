"""Finds held items that nothing would wake, because a row before them was deleted by hand."""

from fractor_django.models import blocked
from fractor_django.store import distinct
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.states.holding import HAS_PLACE, IN_ORDER, Arrival, add_arrivals
from fractor_django.store.states.transitions import UNFINISHED

PAGE = 500
_FIRSTS = f"""{distinct.walk("order_key", f"fractor_item WHERE {HAS_PLACE}", ">")}
    SELECT value, (SELECT CASE WHEN line = {IN_ORDER} THEN queue END FROM fractor_item
                   WHERE {HAS_PLACE} AND order_key = {{looked_up:found.value}}
                   ORDER BY order_key, id LIMIT 1)
    FROM found WHERE value IS NOT NULL"""
_BEHIND_NO_TWIN = f"""
    SELECT held_by, queue FROM fractor_item AS twin WHERE {blocked.FOR_LIMIT} AND line < 0
      AND (SELECT 1 FROM fractor_item WHERE {UNFINISHED} AND id = (
               SELECT holder_id FROM fractor_limit WHERE key = twin.held_by)) IS NULL LIMIT ?"""


class Sweep:
    """A duty that looks at a page of the ordered keys on each call, and writes only to mend."""

    def __init__(self) -> None:
        self._after = ""

    def __call__(self) -> None:
        with (db := database()).by_indexes():
            firsts = db.rows(_FIRSTS, self._after, PAGE)
            stranded = [(key, queue) for key, queue in firsts if queue]
            stranded += db.rows(_BEHIND_NO_TWIN, PAGE)
        self._after = firsts[-1][0] if len(firsts) == PAGE else ""
        if stranded:
            transact(lambda db: add_arrivals(db, [Arrival(*row) for row in stranded]))
