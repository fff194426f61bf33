"""Gives waiting items the limits of today's code, at their claim or in their line."""

from collections.abc import Sequence

from fractor_django.core.policies.limit import terms_of
from fractor_django.models import blocked
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.states.holding import Arrival, add_arrivals, line_at
from fractor_django.store.states.outcomes import CLAIM_COLUMNS, Claim
from fractor_django.store.states.transitions import move_where
from fractor_django.workflow.states import Transition

from .admission import START_MARGIN
from .current import Say, longest_periods
from .usage import save, try_lock

LINES, ITEMS = 200, 1000
_IN_LINE = f"FROM fractor_item {{index: fractor_item_held}} WHERE {blocked.FOR_LIMIT} AND line ="
_HEAD = f"r.line, (SELECT id {_IN_LINE} {{looked_up:r.line}} ORDER BY line, id LIMIT 1)"
_HEADS = f"SELECT r.id, {_HEAD} FROM fractor_line AS r WHERE r.id > ? ORDER BY r.id LIMIT ?"
# A line that formed while no supervisor ran has only its arrivals.
_ARRIVED = f"""SELECT 0, {_HEAD} FROM (SELECT DISTINCT line FROM (
    SELECT line FROM fractor_arrival ORDER BY id LIMIT ?) AS earliest WHERE line > 0) AS r"""
_ITEMS = f"SELECT {CLAIM_COLUMNS} FROM fractor_item WHERE id {{in_ids}}"
_PAGE = f"SELECT {CLAIM_COLUMNS} {_IN_LINE} ? ORDER BY line, id LIMIT ? {{try_lock}}"
_COUNTING_TOO_LONG = """SELECT r.key FROM {rows: key text, span real} AS r WHERE (
    SELECT 1 FROM fractor_admission AS a
    WHERE a.key = r.key AND a.counts_until > {now} + r.span + 1 LIMIT 1) = 1"""


def restate(db: Database, say: Say, items: Sequence[Claim]) -> dict[int, Claim]:
    """Store today's keys on those of these locked items that lack them, and return those by id."""
    stale = [(item, new) for item in items if (new := say.restated(item))]
    if stale:
        db.execute(
            """UPDATE fractor_item SET limits_json = r.limits, order_key = r.ordered
               FROM {rows: item int, limits text, ordered text} AS r
               WHERE id = {looked_up:r.item}""",
            [(item.id, *new) for item, new in stale],
        )
        left = {e.order_key: e.queue for e, new in stale if e.order_key != new.order_key}
        add_arrivals(db, [Arrival(key, queue) for key, queue in left.items() if key])
    return {item.id: item._replace(**new._asdict()) for item, new in stale}


class LineCheck:
    """A duty that reads the first item of a page of the lines, and writes only to restate."""

    def __init__(self, say: Say) -> None:
        self._say, self._after = say, 0

    def __call__(self, supervisor_id: int) -> bool:
        """Return whether it restated any items, so that there may be more."""
        with (db := database()).by_indexes():
            self._say.refresh(db, supervisor_id)
            lines = db.rows(_HEADS, self._after, LINES)
            arrived = db.rows(_ARRIVED, ITEMS)
            line_of = {item_id: line for _, line, item_id in lines + arrived if item_id}
            heads = list(map(Claim._make, db.rows(_ITEMS, list(line_of)))) if line_of else []
            stale = [line_of[head.id] for head in heads if self._say.restated(head)]
            shortened = [] if stale else self._shortened_rates(db, heads)
        moved = transact(lambda db: self._move(db, stale)) if stale else False
        if moved:
            return True
        if shortened:
            transact(lambda db: _end_starts(db, shortened))
        self._after = lines[-1][0] if len(lines) == LINES else 0
        return False

    def _move(self, db: Database, lines: list[int]) -> bool:
        items: list[Claim] = []
        for line in lines:
            if len(items) < ITEMS:
                items += map(Claim._make, db.rows(_PAGE, line, ITEMS))
        moved, freed = {}, []
        for item in restate(db, self._say, items).values():
            # Only claims, which go by age, can put items in a new order with the ready ones.
            if (terms := terms_of(item.limits_json)) and not item.order_key:
                moved[item.id] = line_at(terms[0].key, item, item.limits_json, item.fair_key)
            else:
                freed.append(item)
        if moved:
            db.execute(
                """UPDATE fractor_item SET held_by = r.key, line = r.place
                   FROM {rows: item int, key text, place int} AS r WHERE id = {looked_up:r.item}""",
                [(item_id, at.key, at.line) for item_id, at in moved.items()],
            )
            add_arrivals(db, dict.fromkeys(moved.values()))
        if freed:
            move_where(db, Transition.UNBLOCK, "id {in_ids}", [item.id for item in freed])
        return bool(moved or freed)

    def _shortened_rates(self, db: Database, heads: list[Claim]) -> list[tuple[str, float, str]]:
        """The keys whose starts count for longer than any rate of this code can ask."""
        rates = {
            terms.key: (terms.period, head.queue)
            for head in heads
            for terms in terms_of(head.limits_json)
            if terms.period and self._say.covers(head.name)
        }
        if not rates:
            return []
        longest = longest_periods()
        spans = {
            key: max(period, longest.get(key, longest.get("", 0))) + START_MARGIN
            for key, (period, _) in rates.items()
        }
        keys = db.column(_COUNTING_TOO_LONG, list(spans.items()))
        return [(key, spans[key], rates[key][1]) for key in keys]


def _end_starts(db: Database, rates: list[tuple[str, float, str]]) -> None:
    usages = try_lock(db, [key for key, _, _ in rates])
    for key, span, queue in rates:
        if key in usages:
            db.execute(
                """UPDATE fractor_admission SET counts_until = {now} + ?
                   WHERE key = ? AND counts_until > {now} + ?""",
                *(span, key, span),
            )
            usages[key].recent = None
            add_arrivals(db, [Arrival(key, queue)])
    save(db, usages.values())
