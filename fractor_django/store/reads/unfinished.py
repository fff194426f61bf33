"""Reads all the unfinished work, a page at a time.

It runs before a deploy has migrated, so unless `migrated` it names only the first migration's
columns.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fractor_django.store.backends.database import Database
from fractor_django.store.columns import if_small, select_list
from fractor_django.store.states.large_inputs import WHOLE_INPUT
from fractor_django.store.states.packing import load_packed
from fractor_django.store.states.transitions import UNFINISHED
from fractor_django.workflow.states import Kind

from .views import StoredRun

PAGE = 500


class StoredJob(NamedTuple):
    """The state of one job of an unfinished run."""

    id: int
    state: str
    phase: str
    unexpanded: int


_JOB = select_list(StoredJob, unexpanded="unmade")
_IF_SMALL = {name: if_small(name) for name in ("graph_json", "arguments_json")}
_CAPTURED = """coalesce(captured_json, (
    SELECT run.captured_json FROM fractor_run AS run WHERE run.id = run_id))"""


def item_counts(db: Database) -> list[tuple[str, int]]:
    return db.rows(f"SELECT name, count(*) FROM fractor_item WHERE {UNFINISHED} GROUP BY name")


def inputs(
    db: Database, names: Collection[str], migrated: bool
) -> Iterator[tuple[str, str | None, int | None, str | None]]:
    """The name, input, run and captured values of the unfinished items with any, or these names."""
    last, own, captured = 0, *(("captured_json", _CAPTURED) if migrated else ("NULL", "NULL"))
    while rows := db.rows(
        f"""SELECT id, name, kind, run_id, {if_small("input_json")}, {captured}
            FROM fractor_item WHERE id > ? AND {UNFINISHED}
              AND (name || '' {{in_texts}} OR {own} IS NOT NULL)
            ORDER BY id LIMIT ?""",
        *(last, list(names), PAGE),
    ):
        for item_id, name, kind, run_id, text, captured_json in rows:
            if text == "":
                text = db.value(f"SELECT {WHOLE_INPUT} FROM fractor_item WHERE id = ?", item_id)
            for each in load_packed(text).texts if kind == Kind.BATCH else [text]:
                yield name, each, run_id, captured_json
        last = rows[-1][0]


def runs(db: Database, migrated: bool) -> Iterator[tuple[StoredRun, dict[str, StoredJob]]]:
    """Each run that has not ended, with its jobs by name."""
    last, captured = 0, "captured_json" if migrated else "NULL"
    small = select_list(StoredRun, captured_json=captured, **_IF_SMALL)
    whole = f"SELECT {select_list(StoredRun, captured_json=captured)} FROM fractor_run WHERE id = ?"
    while rows := db.rows(
        f"SELECT {small} FROM fractor_run WHERE id > ? AND finished_at IS NULL ORDER BY id LIMIT ?",
        *(last, PAGE),
    ):
        jobs: dict[int, dict[str, StoredJob]] = defaultdict(dict)
        for run_id, name, *facts in db.rows(
            f"SELECT run_id, name, {_JOB} FROM fractor_job WHERE run_id {{in_ids}}",
            [row[0] for row in rows],
        ):
            jobs[run_id][name] = StoredJob._make(facts)
        for row in rows:
            for stored in db.rows(whole, row[0]) if "" in row else [row]:
                yield StoredRun._make(stored), jobs[row[0]]
        last = rows[-1][0]


def unexpanded_elements(db: Database, job_id: int) -> Iterator[str]:
    """The elements of a map that are not work items yet."""
    for page_id, size in db.rows("SELECT page_id, size FROM fractor_feed WHERE job_id = ?", job_id):
        for lines in db.column("SELECT lines FROM fractor_page WHERE id = ?", page_id):
            yield from lines.split("\n")[-size:]
