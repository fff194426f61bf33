"""Shares a map's `concurrency` out among supervisors.

A supervisor's share is a number of slots, stored in the `lanes` column of its running items. Its
pool gives the job no more slots than that, so a fast map can still be claimed in batches.
"""

from collections import defaultdict
from collections.abc import Callable

from fractor_django.store.backends.database import Database
from fractor_django.store.states.outcomes import Claim


def share_concurrency(
    db: Database,
    claims: list[Claim],
    supervisor_id: int,
    slots: int,
    per_slot: Callable[[Claim], int],
) -> tuple[dict[int, int], dict[int, bool]]:
    """Return this supervisor's share by job, and for each refused claim whether its job is full.

    A claim is also refused where its job is locked. `per_slot` says how many items like a claim
    one slot can take at once.
    """
    by_job: dict[int, list[Claim]] = defaultdict(list)
    for claim in claims:
        by_job[claim.job_id or 0].append(claim)
    limits = dict(
        db.rows(
            "SELECT id, concurrency FROM fractor_job WHERE id {in_ids} {try_lock}", list(by_job)
        )
    )
    others: dict[int, int] = defaultdict(int)
    own: dict[int, int] = defaultdict(int)
    for job_id, holder, share, count in db.rows(
        """SELECT job_id, supervisor_id, max(lanes), count(*) FROM fractor_item
           WHERE job_id {in_ids} AND state = {unestimated:'running'} AND lanes > 0
           GROUP BY job_id, supervisor_id""",
        list(limits),
    ):
        if holder == supervisor_id:
            own[job_id] = count
        else:
            others[job_id] += share
    shares: dict[int, int] = {}
    refused: dict[int, bool] = {}
    granted = []
    for job_id, wanted in by_job.items():
        room = 0
        if job_id in limits:
            share = min(limits[job_id] - others[job_id], slots, own[job_id] + len(wanted))
            # Fast items that have ended but are not yet recorded still count as running.
            each = per_slot(wanted[0])
            room = max(0, share * (2 * each - 1) - own[job_id])
            shares[job_id] = share
            granted += [(claim.id, share) for claim in wanted[:room]]
        refused.update((claim.id, job_id in limits) for claim in wanted[room:])
    if granted:
        db.execute(
            """UPDATE fractor_item SET lanes = r.share FROM {rows: item int, share int} AS r
               WHERE id = {looked_up:r.item}""",
            granted,
        )
    return shares, refused
