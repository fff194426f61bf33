"""Sends an event to one particular wait, as a person does who answers what a page has shown."""

from fractor_django.store.backends.database import Database

from .events import Address, add_event, deliver, first_waiter, is_pending

_UNANSWERED = f"""SELECT 1 FROM fractor_step AS step
    WHERE item_id = ({first_waiter("item")}) AND position = ? AND state || '' = 'waiting'
      AND NOT ({is_pending("step.item_id", "step.run_id", "step.name")})"""


def answer(db: Database, item_id: int, position: int, name: str, value_json: str) -> bool:
    """False, with no effect, if that wait has ended: the event would answer a later one unseen."""
    to = Address("item", item_id, name)
    db.rows("SELECT 1 FROM fractor_item WHERE id = ? {lock}", item_id)
    waits = bool(db.rows(_UNANSWERED, item_id, name, position))
    return waits and add_event(db, to, value_json, None) and deliver(db, to)
