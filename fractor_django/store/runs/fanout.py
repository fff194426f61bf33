"""Expands maps into work items, with only a window of them ready, so no map starves others."""

from itertools import repeat

from fractor_django.models import blocked
from fractor_django.store.backends.database import Database
from fractor_django.store.states.insert import insert_copies
from fractor_django.store.states.packing import Elements
from fractor_django.store.states.transitions import move_where
from fractor_django.store.states.trees import JobRow, RunRow
from fractor_django.workflow.graph import Node
from fractor_django.workflow.states import BlockReason, ItemState, Transition

from .elements import BATCH_CHARACTERS, as_rows, from_successes, insert_rows

WINDOW = 1000
FEWEST_BATCHES_READY = 32

# Naming every state lets a look-up by position use the index on job, state and position.
_ALL_STATES = ", ".join(f"'{state}'" for state in ItemState)
SUCCESSES_OF_JOB = (
    "item.job_id = ? AND item.state = {unestimated:'succeeded'} AND item.kind <> 'plan'"
)
_READY = "job_id = ? AND state = {unestimated:'ready'}"
_NEXT, _LAST = (
    f"""id {{in_query}}(SELECT id FROM fractor_item {{index: fractor_item_in_line}}
        WHERE {blocked.FOR_TURN} AND job_id = ? ORDER BY position {way} LIMIT ?){{end_query}}"""
    for way in ("ASC", "DESC")
)
_IN_PROGRESS = f"""
    SELECT (SELECT count(*) FROM fractor_item
            WHERE job_id = ? AND state IN ('ready', 'running', 'scheduled'))
         + (SELECT count(*) FROM fractor_item {{index: fractor_item_parked}}
            WHERE {blocked.FOR_LIMIT_OR_CHILD} AND job_id = ?)
         + (SELECT count(*) FROM fractor_item {{index: fractor_item_blocked}}
            WHERE {blocked.FOR_OTHER_REASON} AND job_id = ?)"""


def add_elements(db: Database, run: RunRow, node: Node, item_ids: list[int] | None = None) -> None:
    """Give a map what these succeeded items produced. By default, all those of its source."""
    job = run.jobs[node.name]
    which, chosen = (
        (SUCCESSES_OF_JOB, run.jobs[node.source or ""].id)
        if item_ids is None
        else ("item.id {in_ids}", item_ids)
    )
    if node.each == "successes":
        source = run.graph.by_name[node.source or ""]
        # A child run that is reopened succeeds a second time.
        if source.child:
            which += f""" AND NOT EXISTS (
                SELECT 1 FROM fractor_item AS element WHERE element.job_id = given.job_id
                AND element.state IN ({_ALL_STATES}) AND element.position = item.position)"""
        flows = item_ids is not None and not _one_by_one(job, node)
        ready = flows and _ready(db, job) < _window(node)
        item = run.new_item(node, blocked_for=None if ready else BlockReason.TURN)
        if node.batch or source.batch:
            sql = f"SELECT id FROM fractor_item AS item WHERE {which} ORDER BY position"
            made = from_successes(db, run, node, db.column(sql, chosen))
            count = sum(insert_rows(db, item, rows) for rows in made)
        else:
            copied = {"position": "item.position", "each_index": "item.each_index"}
            successes = f"fractor_item AS item WHERE {which}"
            count = insert_copies(
                db, item, successes, chosen, input_json="item.result_json", **copied
            )
    else:
        count = sum(
            db.column(
                f"""INSERT INTO fractor_feed (job_id, page_id, queue, prefix, first, size)
                    SELECT ?, page.id, ?, coalesce(item.position, ''), page.first, page.size
                    FROM fractor_item AS item CROSS JOIN fractor_page AS page
                    WHERE {which} AND page.item_id = {{looked_up:item.id}}
                      AND page.claim = item.claim
                    RETURNING size""",
                *(job.id, run.new_item(node).queue, chosen),
            )
        )
        job.unexpanded += count
    job.total += count


def refill(
    db: Database, run: RunRow, node: Node, just_ended: int, last_first: bool = False
) -> None:
    """Make more of a map's elements ready, if there is room."""
    job = run.jobs[node.name]
    if not job.unfinished:
        return
    if _one_by_one(job, node):
        room = (1 if job.serial else node.concurrency or WINDOW) - _in_progress(db, job)
    elif node.concurrency:
        # A claim that finds the job full blocks its elements under this lock, so either it sees
        # the slots that are being freed here, or what it blocked is seen below.
        db.execute("SELECT 1 FROM fractor_job WHERE id = ? {lock}", job.id)
        room = min(_window(node), node.concurrency + 4 * just_ended) - _ready(db, job)
    else:
        room = _window(node) - _ready(db, job)
    while room > 0:
        room -= unblock(db, run, node, room, last_first)
        if room <= 0 or not job.unexpanded:
            break
        room -= _expand_page(db, run, node, ready=not (node.concurrency or _one_by_one(job, node)))


def hold_back(db: Database, job: JobRow) -> bool:
    """Block a job's ready items, and return whether any others have had their turn already."""
    move_where(db, Transition.HOLD_BACK, _READY, job.id, blocked_for="'turn'")
    return _in_progress(db, job) > 0


def drop_unexpanded(db: Database, job: JobRow) -> None:
    """Cancel the elements that are still in pages."""
    if job.unexpanded:
        db.execute("DELETE FROM fractor_feed WHERE job_id = ?", job.id)
        job.cancelled += job.unexpanded
        job.unexpanded = 0


def _window(node: Node) -> int:
    """How many of a map's items may be ready."""
    return max(FEWEST_BATCHES_READY, WINDOW // node.batch) if node.batch else WINDOW


def _one_by_one(job: JobRow, node: Node) -> bool:
    """Whether an element takes up room until it has ended for good."""
    return job.serial or node.child is not None


def _ready(db: Database, job: JobRow) -> int:
    return int(db.value(f"SELECT count(*) FROM fractor_item WHERE {_READY}", job.id))


def _in_progress(db: Database, job: JobRow) -> int:
    """How many of a job's unfinished items have had their turn."""
    return int(db.value(_IN_PROGRESS, job.id, job.id, job.id))


def unblock(db: Database, run: RunRow, node: Node, most: int, last_first: bool = False) -> int:
    """Ready the next items that wait for their turn, and return their count."""
    job_id, queues = run.jobs[node.name].id, repeat(run.new_item(node).queue)
    where = _LAST if last_first else _NEXT
    return move_where(db, Transition.UNBLOCK, where, job_id, most, queues=queues, due_at="{now}")


def _expand_page(db: Database, run: RunRow, node: Node, ready: bool) -> int:
    """Turn the next page, or whole batches about as large, into work items. Count the ready."""
    job, elements = run.jobs[node.name], Elements([], [])
    wanted = max(1, WINDOW // node.batch) * node.batch if node.batch else WINDOW
    while job.unexpanded and len(elements.texts) < wanted:
        elements.extend(_take(db, job, wanted - len(elements.texts)))
        if not node.batch or sum(map(len, elements.texts)) > BATCH_CHARACTERS:
            break
    rows = as_rows(run, node, elements)
    insert_rows(db, run.new_item(node, blocked_for=None if ready else BlockReason.TURN), rows)
    return len(rows) * ready


def _take(db: Database, job: JobRow, most: int) -> Elements:
    """Take elements from the next pending page. Those that are left stay pending."""
    [(feed_id, page_id, prefix, first, size)] = db.rows(
        """SELECT id, page_id, prefix, first, size FROM fractor_feed WHERE job_id = ?
           ORDER BY prefix, first LIMIT 1""",
        job.id,
    )
    if most < size:
        sql = "UPDATE fractor_feed SET first = first + ?, size = size - ? WHERE id = ?"
        db.execute(sql, most, most, feed_id)
    else:
        db.execute("DELETE FROM fractor_feed WHERE id = ?", feed_id)
    lines = db.value("SELECT lines FROM fractor_page WHERE id = ?", page_id)
    elements = Elements.in_a_row(
        prefix, first, job.total - job.unexpanded, lines.split("\n")[-size:][:most]
    )
    job.unexpanded -= len(elements.texts)
    return elements
