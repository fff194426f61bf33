"""SQL that reads the ready items by their two indexes: all by fair key, and the keyed by age."""

#: The ready items that have a fair key. The last term is always true: it keeps the planner off
#: their index by age where a query does not ask for it.
WITH_FAIR_KEY = "state = 'ready' AND fair_key IS NOT NULL AND claim >= 0"
KEYLESS = "state = 'ready' AND fair_key IS NULL"
#: For the items without a fair key and for those with one: a table and condition, and its order.
BY_AGE = (
    (f"fractor_item {{index: fractor_item_ready}} WHERE {KEYLESS}", "fair_key, due_at"),
    (f"fractor_item {{index: fractor_item_ready_keyed}} WHERE {WITH_FAIR_KEY}", "due_at"),
)


def oldest_ready(queue: str, priority: int) -> list[str]:
    """The `due_at` of the oldest item without a fair key, and with one. `queue` is SQL."""
    return [
        f"""(SELECT due_at FROM {items} AND queue = {queue} AND priority = {priority:d}
             ORDER BY {order} LIMIT 1)"""
        for items, order in BY_AGE
    ]
