"""Stores what a job yields, without holding it in memory or the database's lock while it runs."""

from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

from fractor_django.store import attempts
from fractor_django.store.connect import database
from fractor_django.store.outcomes import Claim

_IN_MEMORY_BYTES = 4 * 2**20


def store_values(claim: Claim, texts: Iterable[str]) -> None:
    """Read `texts` to its end first: it may be iterating over a query on this very connection."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES, "w+", encoding="utf-8", newline="\n") as spool:
        for text in texts:
            spool.write(text + "\n")
        spool.seek(0)
        attempts.write_pages(database(), claim, (line[:-1] for line in spool))
