"""Makes delayed work items due."""

from .database import Database


def run_now(db: Database, item_id: int) -> bool:
    """False unless it was scheduled. Limits and paused queues still hold it back."""
    queues = db.column(
        """UPDATE fractor_item SET state = 'ready', due_at = {now}
           WHERE id = ? AND state || '' = 'scheduled' RETURNING queue""",
        item_id,
    )
    db.readied.update(queues)
    return bool(queues)
