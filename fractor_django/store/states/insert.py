"""The one statement that inserts work items, and the wake-ups that follow it."""

from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Any, NamedTuple

from fractor_django.store.backends.database import Database, readied_listeners
from fractor_django.store.columns import column_kinds, table_of
from fractor_django.workflow.states import BlockReason, Kind

from .holding import hold_new
from .large_inputs import is_large, kept_apart


class Keys(NamedTuple):
    """The columns by which an item is admitted."""

    #: Set for any item with a limit, as that is how one whose keys are known is told.
    limits_json: str | None = None
    order_key: str | None = None
    fair_key: str | None = None


NO_KEYS = Keys()


class NewItem(NamedTuple):
    """A work item to be stored. Each field but those of `_TIMES` is the column of its name."""

    name: str
    queue: str
    priority: int
    input_json: str | None = None
    limits_json: str | None = None
    captured_json: str | None = None
    unique_key: str | None = None
    run_at: float | None = None
    delay: float = 0.0
    expires_at: float | None = None
    expires_in: float | None = None
    kind: str = Kind.WORK.value
    run_id: int | None = None
    job_id: int | None = None
    blocked_for: BlockReason | None = None
    order_key: str | None = None
    fair_key: str | None = None
    held_by: str | None = None
    line: int | None = None

    @property
    def may_be_held(self) -> bool:
        return not self.delay and self.run_at is None


@dataclass(frozen=True)
class Placement:
    """The queue and the times of new work. A time is a delay, or else seconds since 1970."""

    queue: str
    priority: int
    delay: float = 0.0
    run_at: float | None = None
    expires_in: float | None = None
    expires_at: float | None = None
    unique_key: str | None = None
    captured_json: str | None = None
    fair_key: str | None = None

    def item(self, name: str, input_json: str | None, keys: Keys = NO_KEYS) -> NewItem:
        item = NewItem(name, input_json=input_json, **vars(self))
        return item if keys is NO_KEYS else item._replace(**keys._asdict())


_TIMES = ("run_at", "delay", "expires_at", "expires_in")
_COLUMN_TYPES = column_kinds(NewItem)
_SQL_TYPES = {"text": "text", "int": "bigint", "real": "double precision", "bool": "boolean"}


@cache
def _statement(given: str, rest: str = "", **own: str) -> str:
    """`given` selects the fields of `NewItem`, and `rest` follows that table."""
    due = "coalesce(given.run_at, now + given.delay)"
    columns = {name: f"given.{name}" for name in _COLUMN_TYPES if name not in _TIMES} | {
        "state": f"""CASE WHEN given.blocked_for IS NOT NULL THEN 'blocked'
                          WHEN {due} > now THEN 'scheduled' ELSE 'ready' END""",
        "created_at": "now",
        "due_at": f"CASE WHEN {due} > now THEN {due} ELSE now END",
        "expires_at": "coalesce(given.expires_at, now + given.expires_in)",
        **own,
    }
    return f"""INSERT INTO fractor_item ({", ".join(columns)}) SELECT {", ".join(columns.values())}
               FROM (SELECT {{now}} AS now, {given}) AS given {rest}"""


@cache
def _statement_for(types: tuple[type, ...], rest: str, **own: str) -> str:
    """The statement for one item whose fields have these types. A `None` is no parameter."""
    given = (
        f"CAST({'NULL' if cls is NoneType else '?'} AS {_SQL_TYPES[kind]}) AS {name}"
        for (name, kind), cls in zip(_COLUMN_TYPES.items(), types, strict=True)
    )
    return _statement(", ".join(given), rest, **own)


def _for_one(item: NewItem, rest: str, **own: str) -> list[Any]:
    """A statement and its parameters. sqlite3 takes long over each `None` that it binds."""
    sql = _statement_for(tuple(map(type, item)), rest, **own)
    return [sql, *[value for value in item if value is not None]]


_Stored = tuple[int, str, float, float, float | None]
_RETURNING = "{often} RETURNING id, state, created_at, due_at, expires_at"
_INSERT_ALL = _statement(f"r.* FROM {table_of(_COLUMN_TYPES)} AS r")


def insert_one(db: Database, item: NewItem) -> _Stored:
    """Return the new item's id, state and times. One statement needs no transaction."""
    if is_large(db, item.input_json):
        with kept_apart(db, [item.input_json or ""]):
            return insert_one(db, item._replace(input_json=""))
    if item.limits_json:
        with db.transaction():
            stored: _Stored = db.rows(*_for_one(_held_if_behind(db, item), _RETURNING))[0]
            _wake(db, item, 1)
        return stored
    row: _Stored = db.rows(*_for_one(item, _RETURNING))[0]
    db.announce(item.queue)
    for listener in readied_listeners:
        listener(db, [item.queue])
    return row


def insert_unique(db: Database, item: NewItem) -> int | None:
    """Return the new item's id, or `None` if it has a twin."""
    if is_large(db, item.input_json):
        with kept_apart(db, [item.input_json or ""]):
            return insert_unique(db, item._replace(input_json=""))
    rest = "WHERE true ON CONFLICT DO NOTHING RETURNING id"
    item_id: int | None = db.value(*_for_one(_held_if_behind(db, item), rest))
    _wake(db, item, item_id is not None)
    return item_id


def insert_all(db: Database, items: list[NewItem]) -> None:
    if items:
        db.later(_INSERT_ALL, items)
    for item in items:
        _wake(db, item, 1)


def insert_numbered(db: Database, items: list[NewItem]) -> list[int]:
    """Insert items that have no keys, and return their ids in the same order."""
    db.readied.update(item.queue for item in items)
    return sorted(db.column(_INSERT_ALL + " RETURNING id", items))


def insert_copies(db: Database, item: NewItem, source: str, *parameters: Any, **own: str) -> int:
    """Insert a copy of `item` for each row of `source`. `own` has the SQL of what differs."""
    count = db.execute(*_for_one(item, f"CROSS JOIN {source}", **own), *parameters)
    _wake(db, item, count)
    return count


def insert_inputs(db: Database, item: NewItem, inputs: list[tuple[str, Keys]]) -> int:
    """Insert a copy of `item` for each input, with that input's keys."""
    if is_large(db, max([text for text, _ in inputs], key=len)):
        with kept_apart(db, [text for text, _ in inputs if is_large(db, text)]):
            return insert_inputs(db, item, [("" if is_large(db, t) else t, k) for t, k in inputs])
    if inputs[0][1] is NO_KEYS:
        rows: list[Any] = [(text,) for text, _ in inputs]
        return insert_copies(db, item, "{rows: input text} AS r", rows, input_json="r.input")
    kinds = {"input_json": "text"} | column_kinds(Keys)
    rows, own = [(text, *keys) for text, keys in inputs], {}
    if inputs[0][1].limits_json and item.may_be_held:
        holds = hold_new(db, item, [keys for _, keys in inputs])
        rows = [(*row, *(hold or (None, None))) for row, hold in zip(rows, holds, strict=True)]
        kinds |= {"held_by": "text", "line": "int"}
        own["state"] = "CASE WHEN r.line IS NULL THEN 'ready' ELSE 'blocked' END"
        own["blocked_for"] = "CASE WHEN r.line IS NOT NULL THEN 'limit' END"
    own |= {name: f"r.{name}" for name in kinds}
    return insert_copies(db, item, f"{table_of(kinds)} AS r", rows, **own)


def _held_if_behind(db: Database, item: NewItem) -> NewItem:
    if item.limits_json and item.may_be_held:
        keys = item.limits_json, item.order_key, item.fair_key
        if hold := hold_new(db, item, [keys])[0]:
            return item._replace(blocked_for=BlockReason.LIMIT, held_by=hold.key, line=hold.line)
    return item


def _wake(db: Database, item: NewItem, count: int) -> None:
    if not item.blocked_for:
        db.readied[item.queue] += count
