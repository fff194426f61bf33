"""Writes a busy site's history straight into the tables, for the dashboard's benchmark.

Of the items, 75% have succeeded, 5% are dead, 15% are ready and 5% wait. A quarter belong to one
run of forty jobs. There are 20 names, 5 queues, 200 error groups and 30 days of figures.
"""

from typing import Any

NUMBERS = "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {})"
_GROUPS, _NAMES = 200, 20


def fill(items: int) -> dict[str, int]:
    """Return the ids that the pages' addresses need."""
    from django.db import connection

    from fractor_django import Workflow, job
    from fractor_django.models import DeadLetter, WorkItem
    from fractor_django.registry import registry
    from fractor_django.store.backends.connect import database

    jobs: dict[str, Any] = {}
    for number in range(40):
        needs = [f"job{earlier}" for earlier in (number - 5, number - 6) if earlier >= 0]
        jobs[f"job{number}"] = job(needs=needs, each=lambda ctx: [])(lambda self, ctx: None)
    forty: Any = type("Forty", (Workflow,), {"__module__": __name__, **jobs})
    registry.register(forty, "bench")
    run = forty().enqueue()
    WorkItem.objects.all().delete()
    run.jobs.update(phase="open", total=items // 160, succeeded=items // 170, dead=items // 3200)

    now = int(database().now())
    statements = [
        *_work(items, run.pk, run.jobs.first().pk, now),
        *_figures(now),
        f"""INSERT INTO fractor_run (name, state, queue, priority, created_at, due_at, started_at,
                finished_at, graph_json, arguments_json)
            {NUMBERS.format(items // 40)}
            SELECT 'bench.Forty', CASE WHEN n % 50 = 0 THEN 'failed' ELSE 'succeeded' END,
                'default', 2, {now}, {now}, {now}, {now} + n % 9, '{{"nodes": []}}', '{{}}'
            FROM s""",
        f"""INSERT INTO fractor_supervisor (host, pid, lock_file, lease, started_at, heartbeat_at,
                pools_json, names_json)
            {NUMBERS.format(2)}
            SELECT 'host', n, '', 86400, {now}, {now}, '[{{"processes": 4}}]', '[]' FROM s""",
    ]
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
    return {"run": run.pk, "letter": DeadLetter.objects.latest("id").pk, "middle": items // 2}


def _work(items: int, run: int, first_job: int, now: int) -> list[str]:
    done, in_run = items * 4 // 5, f"n <= {items // 4}"
    # Each sixteenth finished item is dead, after two attempts.
    dead = f"n <= {done} AND n % 16 = 0"
    age = f"{now} - 604800.0 * ({items} - n) / {items}"
    return [
        f"""INSERT INTO fractor_item (id, name, queue, priority, state, run_id, job_id, position,
                created_at, due_at, finished_at, supervisor_id, error_category, last_failure_id,
                input_json)
            {NUMBERS.format(items)}
            SELECT n, 'bench.Job' || (n / 16 % {_NAMES}), 'queue' || (n / 16 % 5), 2,
                CASE WHEN {dead} THEN 'dead' WHEN n <= {done} THEN 'succeeded'
                     WHEN n <= {done + 200} THEN 'running' WHEN n % 8 = 0 THEN 'scheduled'
                     WHEN n % 8 = 1 THEN 'blocked' ELSE 'ready' END,
                CASE WHEN {in_run} THEN {run} END,
                CASE WHEN {in_run} THEN {first_job} + n / 16 % 40 END,
                CASE WHEN {in_run} THEN '' || (100000000 + n) END,
                {age}, CASE WHEN n > {done} AND n % 8 = 0 THEN {now + 86400} + n ELSE {age} END,
                CASE WHEN n <= {done} THEN {age} END, 1 + n % 2,
                CASE WHEN {dead} THEN 'network' END, CASE WHEN {dead} THEN n / 8 END,
                '{{"order": ' || n || ', "email": "buyer' || n || '@example.com", "lines": [1, 2]}}'
            FROM s""",
        f"""INSERT INTO fractor_failure (id, item_id, name, queue, attempt, created_at, duration,
                error_category, error_severity, error_class, fingerprint, place, verdict,
                error_message, context_json, traceback)
            {NUMBERS.format(done // 8)}
            SELECT n, (n + 1) / 2 * 16, 'bench.Job' || ((n + 1) / 2 % {_NAMES}), 'queue0',
                2 - n % 2, {now} - {done // 8} + n, 0.1, 'network', 'error', 'ConnectionError',
                CASE WHEN n = 1 THEN 'rare' ELSE 'group' || ((n + 1) / 2 % {_GROUPS}) END,
                'shop.charge:12', 'All 2 attempt(s) failed.', 'Refused for order ' || n, '{{}}',
                '{"  File shop.py, line 12, in charge" * 20}'
            FROM s""",
    ]


def _figures(now: int) -> list[str]:
    """As compaction leaves them: 3 minutes from each of two supervisors, then merged periods."""
    statements = []
    # For each length of period: the newest's age, how many, who wrote them, buckets to a name.
    for span, age, periods, writers, buckets in (
        (60, 0, 3, (1, 2), 12),
        (60, 180, 59, (0,), 12),
        (3600, 3720, 26, (0,), 24),
        (21600, 93600, 116, (0,), 24),
    ):
        start = f"{(now - age) // span * span} - n % {periods} * {span}"
        kind = f"((n - 1) / {periods})"
        for writer in writers:
            statements += [
                f"""INSERT INTO fractor_attempt_figure
                        (start, span, supervisor_id, name, queue, bucket, succeeded, failed)
                    {NUMBERS.format(periods * _NAMES * buckets)}
                    SELECT {start}, {span}, {writer}, 'bench.Job' || ({kind} % {_NAMES}),
                        'queue' || ({kind} % 5), 40 + {kind} / {_NAMES}, 10, 1 FROM s ORDER BY 1""",
                f"""INSERT INTO fractor_failure_figure (start, span, supervisor_id, name, queue,
                        fingerprint, error_category, error_severity, error_code, failed)
                    {NUMBERS.format(periods * (_GROUPS if span > 60 else _GROUPS // 4))}
                    SELECT {start}, {span}, {writer}, 'bench.Job' || ({kind} % {_NAMES}), 'queue0',
                        'group' || {kind}, 'network', 'error', '', 3 FROM s ORDER BY 1""",
            ]
    return [
        *statements,
        """INSERT INTO fractor_attempt_total (name, queue, bucket, succeeded, failed)
           SELECT name, queue, bucket, sum(succeeded), sum(failed) FROM fractor_attempt_figure
           WHERE supervisor_id = 0 GROUP BY name, queue, bucket""",
    ]
