"""Gives the elements of a map's batch rows of their own, where they do not all end alike.

An element that has failed is inserted as running, and its failure is then recorded like any other.
"""

from msgspec.structs import replace

from fractor_django.store.backends.database import RUNNING_UNINDEXED
from fractor_django.store.runs.elements import (
    ELEMENT_COLUMNS,
    ELEMENT_ROWS,
    ElementRow,
    as_one,
    one_by_one,
)
from fractor_django.store.states.insert import insert_copies
from fractor_django.store.states.outcomes import (
    Claim,
    Completion,
    Divided,
    Failed,
    Outcome,
    Part,
    Released,
    Split,
)
from fractor_django.store.states.packing import Elements, load_packed, position_of
from fractor_django.store.states.trees import LockedRuns
from fractor_django.workflow.states import BlockReason, Kind

# An element's idempotency key and `ctx.corrected` are made from the first three.
_INHERITED = {
    name: f"batch.{name}"
    for name in ("created_at", "revision", "redone", "failed_attempts", "crashes")
}
_RUNNING = {"state": "'running'", "claim": "1", "supervisor_id": "batch.supervisor_id"}
_BESIDE_BATCH = f"{ELEMENT_ROWS} CROSS JOIN fractor_item AS batch WHERE batch.id = ?"
_STANDING = f"""SELECT input_json FROM fractor_item WHERE id = ? AND claim = ?
                AND {RUNNING_UNINDEXED} AND NOT committed AND cancelling = 0 {{lock}}"""
_BECOME = f"""UPDATE fractor_item SET {", ".join(map(" = ".join, ELEMENT_COLUMNS.items()))},
              batch_limit = ? FROM {ELEMENT_ROWS} WHERE id = ?"""


def divide(locked: LockedRuns, completions: list[Completion]) -> list[Completion]:
    """Replace the completion of each batch that falls apart by those of its parts."""
    result = []
    for completion in completions:
        claim, outcome = completion.claim, completion.outcome
        if claim.kind != Kind.BATCH or not _falls_apart(outcome):
            result.append(completion)
        elif text := locked.db.value(_STANDING, claim.id, claim.fencing_token):
            result += _divide(locked, completion, load_packed(text).elements)
        else:
            # It is stale, cancelled or committed, which decides what becomes of all of it.
            kept = outcome if isinstance(outcome, Failed) else Released(started=True)
            result.append(completion._replace(outcome=kept))
    return result


def count_successes(
    locked: LockedRuns, successes: list[Completion]
) -> tuple[list[tuple[Completion, int]], list[Completion]]:
    """Count succeeded batches by their elements.

    Return each with that count, and completions for the elements that they left.
    """
    db, sizes, left = locked.db, [], []
    for completion in [each for each in successes if each.claim.kind == Kind.BATCH]:
        claim, job = completion.claim, locked.job(completion.claim.job_id)
        sql = "SELECT result_json, cancelling FROM fractor_item WHERE id = ?"
        [(text, cancelling)] = db.rows(sql, claim.id)
        result = load_packed(text)
        job.succeeded += result.size - 1
        sizes.append((completion, result.size))
        if not result.left:
            continue
        first = result.spans[0][:3]
        given = db.value(
            """UPDATE fractor_item SET position = ?, each_index = ?, batch_size = ?, result_json = ?
               WHERE id = ? RETURNING input_json""",
            *(position_of(first), first[2], result.size, replace(result, left=[]).text, claim.id),
        )
        if cancelling:
            job.cancelled += sum(len(part.offsets) for part in result.left)
        else:
            left += _insert(locked, completion, _rows(load_packed(given).elements, result.left))
    return sizes, left


def _falls_apart(outcome: Outcome) -> bool:
    if isinstance(outcome, Failed):
        return outcome.wait is None or outcome.falls_back
    return isinstance(outcome, Split | Divided)


def _divide(locked: LockedRuns, completion: Completion, elements: Elements) -> list[Completion]:
    """The batch's own row becomes the first part."""
    claim, outcome, size = completion.claim, completion.outcome, len(elements.texts)
    offsets = list(range(size))
    if isinstance(outcome, Divided):
        parts = outcome.parts
    elif isinstance(outcome, Split):
        parts = [Part(half, Released()) for half in (offsets[: size // 2], offsets[size // 2 :])]
    else:
        parts = [Part(offsets, outcome)]
    (row, own), *others = sorted(_rows(elements, parts), key=lambda pair: pair[0].position)
    locked.db.execute(_BECOME, _limit_after(outcome), [row], claim.id)
    claim = claim._replace(kind=Kind.BATCH if row.batch_size else Kind.WORK)
    return [completion._replace(claim=claim, outcome=own), *_insert(locked, completion, others)]


def _rows(elements: Elements, parts: list[Part]) -> list[tuple[ElementRow, Outcome]]:
    """Elements that are only given back stay together."""
    rows: list[tuple[ElementRow, Outcome]] = []
    for part in parts:
        chosen = elements.at(part.offsets)
        own = [as_one(chosen)] if isinstance(part.outcome, Released) else one_by_one(chosen)
        rows += [(row, part.outcome) for row in own]
    return rows


def _limit_after(outcome: Outcome) -> int | None:
    """An element that a split has left alone must not join another batch."""
    return 1 if isinstance(outcome, Split) else None


def _insert(
    locked: LockedRuns, batch: Completion, rows: list[tuple[ElementRow, Outcome]]
) -> list[Completion]:
    db, claim = locked.db, batch.claim
    run = locked.runs[claim.run_id or 0]
    node = run.graph.by_name[claim.name.rpartition(".")[2]]
    columns = ELEMENT_COLUMNS | _INHERITED
    if waiting := [row for row, outcome in rows if isinstance(outcome, Released)]:
        item = run.new_item(node, blocked_for=BlockReason.TURN)
        limit = {"batch_limit": str(_limit_after(batch.outcome) or "CAST(NULL AS integer)")}
        insert_copies(db, item, _BESIDE_BATCH, waiting, claim.id, **columns, **limit)
    ended = [(row, outcome) for row, outcome in rows if not isinstance(outcome, Released)]
    if not ended:
        return []
    started = [row for row, _ in ended]
    insert_copies(db, run.new_item(node), _BESIDE_BATCH, started, claim.id, **columns, **_RUNNING)
    ids = dict(
        db.rows(
            """SELECT position, id FROM fractor_item
               WHERE job_id = ? AND state = {unestimated:'running'} AND position {in_texts}""",
            *(claim.job_id, [row.position for row in started]),
        )
    )
    return [
        Completion(_claim_on(ids[row.position], claim), outcome, ended=batch.ended)
        for row, outcome in ended
    ]


def _claim_on(item_id: int, batch: Claim) -> Claim:
    return batch._replace(id=item_id, fencing_token=1, kind=Kind.WORK, limits_json=None)
