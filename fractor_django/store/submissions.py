"""Decides which of the requests that carry one form acts on it, and keeps that one's answer."""

from .backends.database import Database, unlocked_page

_KEEP_SECONDS = 7 * 86400
_PAGE = 100


def take(db: Database, key: str) -> bool:
    """Whether the caller is the first with this key. The oldest keys are forgotten meanwhile."""
    old = unlocked_page("fractor_submission", "created_at < {now} - ?", "key")
    db.execute(f"DELETE FROM fractor_submission WHERE {old}", _KEEP_SECONDS, _PAGE)
    sql = """INSERT INTO fractor_submission (key, created_at) VALUES (?, {now})
             ON CONFLICT DO NOTHING"""
    return db.execute(sql, key) > 0


def give_back(db: Database, key: str) -> None:
    db.execute("DELETE FROM fractor_submission WHERE key = ?", key)


def save_answer(db: Database, key: str, answer_json: str) -> None:
    db.execute("UPDATE fractor_submission SET answer_json = ? WHERE key = ?", answer_json, key)


def answer_of(db: Database, key: str) -> str | None:
    """The first request's answer. Empty while it is at work, and `None` if the key is free."""
    sql = "SELECT coalesce(answer_json, '') FROM fractor_submission WHERE key = ?"
    answer: str | None = db.value(sql, key)
    return answer
