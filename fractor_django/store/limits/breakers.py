"""Lists and resets the circuit breakers that have tripped."""

from fractor_django.store.backends.database import Database


def tripped(db: Database, most: int = 2**62) -> list[str]:
    """The keys whose breaker is open or waits for its probe, the latest to close first."""
    return db.column(
        """SELECT key FROM fractor_limit WHERE open_until > 0 AND failures_in_a_row > 0
           ORDER BY open_until DESC LIMIT ?""",
        most,
    )


def reset(db: Database, key: str) -> bool:
    """Close a breaker, and have supervisors wake what it holds. False if it was closed."""
    sql = """UPDATE fractor_limit SET failures_in_a_row = 0, open_until = 0, wake_at = 0
             WHERE key = ? AND open_until + 0 > 0 AND failures_in_a_row > 0"""
    changed = db.execute(sql, key) > 0
    if changed:
        db.readied.update(db.column("SELECT DISTINCT queue FROM fractor_line WHERE key = ?", key))
    return changed
