"""Adds waits, steps, keys, schedules and batches to the history of the dashboard's benchmark.

For each 20 items there is a schedule, a key of a limit that holds an item, and a fair key. For each
80 there is a wait for an event. One item has 100,000 steps, and one map 100 batches of 1,000.
"""

import json

from .dashboard_history import NUMBERS

STEPS, BATCHES, BATCH = 100_000, 100, 1000


def add_features(items: int) -> dict[str, int]:
    """Return the ids that the pages' addresses need."""
    from django.db import connection

    from fractor_django.models import JobRun, WorkflowRun, WorkItem
    from fractor_django.store.backends.connect import database
    from fractor_django.store.states.packing import Elements, pack

    now, keys = int(database().now()), items // 20
    waits = f"id > {items - 2 * keys} AND state = 'blocked'"
    program = WorkItem.objects.filter(state="blocked").latest("id").pk
    terms = "'[[\"tenant ' || n || '\", 2, 100, 60, 5, 60]]'"
    step = """INSERT INTO fractor_step
        (item_id, position, of_fallback, kind, name, number, state, started_at, finished_at,
         value_json)"""
    statements = [
        f"UPDATE fractor_item SET blocked_for = 'event' WHERE {waits}",
        f"""{step} SELECT id, {STEPS}, false, 'event', 'approval', 0, 'waiting', created_at, NULL,
                NULL FROM fractor_item WHERE {waits}""",
        f"""{step} {NUMBERS.format(STEPS)} SELECT {program}, n - 1, false, 'step', 'ask', n - 1,
                'succeeded', {now} - 1, {now}, '{{"reply": ' || n || '}}' FROM s""",
        f"""UPDATE fractor_item SET fair_key = 'tenant ' || (id % {keys})
            WHERE state = 'ready' AND id % 2 = 0""",
        f"""INSERT INTO fractor_limit (key, wake_at, failures_in_a_row, open_until)
            {NUMBERS.format(keys)} SELECT 'tenant ' || n, {now}, CASE WHEN n % 100 = 0 THEN 5 ELSE 0
                END, CASE WHEN n % 100 = 0 THEN {now + 3600} ELSE 0 END FROM s""",
        f"""INSERT INTO fractor_line (key, line, queue, priority, terms_json, per_place, turn)
            {NUMBERS.format(keys)} SELECT 'tenant ' || n, n, 'queue0', 2, {terms}, 1, 0 FROM s""",
        f"""INSERT INTO fractor_admission (key, item_id, claim, counts_until, ended)
            {NUMBERS.format(keys)} SELECT 'tenant ' || n, n, 1, {now + 3600}, true FROM s""",
        # Each key holds an item, and the first ten share as many again.
        f"""INSERT INTO fractor_item (id, name, queue, priority, state, blocked_for, held_by, line,
                limits_json, created_at, due_at, input_json)
            {NUMBERS.format(2 * keys)}
            SELECT {items} + number, 'bench.Job0', 'queue0', 2, 'blocked', 'limit', 'tenant ' || n,
                n, {terms}, {now}, {now}, '{{"tenant": ' || n || '}}'
            FROM (SELECT n AS number, CASE WHEN n > {keys} THEN n % 10 + 1 ELSE n END AS n FROM s
            ) AS held""",
        f"""INSERT INTO fractor_schedule (name, target, expression, overlap, catch_up, paused,
                next_at, retry_at, error, last_slot, last_item_id, input_json)
            {NUMBERS.format(keys)}
            SELECT 'digest ' || n, 'bench.Job0', '0 8 * * *', 'allow', 1, n = {keys - 1},
                {now + 3600}, CASE WHEN n % 100 = 0 THEN {now} END,
                CASE WHEN n % 100 = 0 THEN 'Its code is gone.' END, {now}, n,
                '{{"customer": ' || n || '}}' FROM s""",
    ]
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
    job = JobRun.objects.create(run_id=WorkflowRun.objects.latest("id").pk, name="batched")
    rows = [json.dumps({"order": n, "email": f"buyer{n}@example.com"}) for n in range(BATCH)]
    packed = pack(Elements.in_a_row("", 0, 0, rows)).text
    shared = {"name": "bench.Job0", "queue": "queue0", "priority": 2, "kind": "batch", "job": job}
    shared |= {"batch_size": BATCH, "input_json": packed, "result_json": packed}
    shared |= {"state": "succeeded", "created_at": now, "due_at": now, "finished_at": now}
    first = items + 2 * keys + 1
    WorkItem.objects.bulk_create(
        WorkItem(id=first + n, position=f"{n:010}", **shared) for n in range(BATCHES)
    )
    return {"program": program, "batched": job.pk, "batch": first}
