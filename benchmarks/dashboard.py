"""Times every page of the dashboard over a large history: `python -m benchmarks dashboard`."""

import os
import sys
import tempfile
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from unittest import mock

from .dashboard_features import add_features
from .dashboard_history import fill
from .stores import KINDS, Store, scratch_store

TARGET_MS = 200
ADMIN = "/admin/fractor_django/"
PAGES = (
    *(
        f"{ADMIN}{page}/?period={period}"
        for page in ("overview", "errorgroup")
        for period in ("1h", "24h", "7d")
    ),
    *(
        ADMIN + page
        for page in (
            "errorgroup/group0/",
            "errorgroup/rare/?period=7d",
            "deadletter/",
            "deadletter/?name=bench.Job0&group=group0",
            "deadletter/?q=nowhere",
            "deadletter/?run={run}",
            "deadletter/{letter}/",
            "workflowdefinition/",
            "workflowdefinition/show/bench.Forty/",
            "workflowrun/",
            "workflowrun/?name=bench.Forty&state=cancelled",
            "workflowrun/{run}/",
            "workitem/",
            "workitem/?q=nowhere",
            "workitem/?state=cancelled&cursor={middle}",
            "workitem/?state=ready",
            "workitem/?state=ready&queue=queue1&q=nowhere",
            "workitem/?state=scheduled",
            "workitem/?state=blocked",
            "workitem/?state=running",
            "workitem/?run={run}",
            "workitem/?run={run}&state=succeeded&q=nowhere",
            "workitem/{middle}/",
            "workitem/{program}/",
            "workitem/?job={batched}",
            "workitem/?job={batched}&q=nowhere",
            "workitem/{batch}/",
            "workitem/{batch}/?q=buyer999",
            "waitingitem/",
            "waitingitem/?q=nowhere",
            "waitingitem/?queue=nowhere",
            "waitingitem/{program}/",
            "schedule/",
            "schedule/?q=nowhere",
            "schedule/?name=digest+9",
            "schedule/?state=failing",
            "schedule/?state=paused",
            "schedule/1/",
            "limitkey/",
            "limitkey/?q=nowhere",
            "limitkey/?q=tenant+9",
            "limitkey/?cursor=475&tenants=475",
        )
    ),
    "/fractor/health/",
    "/fractor/metrics/",
)


def main() -> int:
    """Return 1 if a page's median is over the target."""
    parser = ArgumentParser(prog="python -m benchmarks dashboard", description=__doc__)
    parser.add_argument("--items", type=int, default=2_000_000, help="a tenth as many failures")
    parser.add_argument("--databases", nargs="+", choices=KINDS[:2], default=KINDS[:2])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.items < 10_000 or options.rounds < 1:
        parser.error("--items must be at least 10000, and --rounds at least 1")
    results = []
    for kind in options.databases:
        with (
            scratch_store(kind, Path(tempfile.gettempdir())) as store,
            ProcessPoolExecutor(1, get_context("spawn")) as process,
        ):
            results.append(process.submit(_measure, store, options.items, options.rounds).result())
    print(
        f"{options.items:,} items, {options.items // 10:,} failures; load {os.getloadavg()[0]:.1f}."
        f"\nMedian (slowest) of {options.rounds} requests in ms, and queries."
    )
    print(f"{'':50}" + "".join(f"{kind:>18}" for kind in options.databases))
    for page in PAGES:
        cells = ("{:8.0f} ({:4.0f}) {:2}".format(*result[page]) for result in results)
        print(f"{page.removeprefix(ADMIN):50}{''.join(cells)}")
    slowest = max(figures[0] for result in results for figures in result.values())
    print(f"The slowest median is {slowest:.0f} ms. The target is {TARGET_MS} ms.")
    return int(slowest > TARGET_MS)


def _measure(store: Store, items: int, rounds: int) -> dict[str, tuple[float, float, int]]:
    os.environ.update(
        DJANGO_SETTINGS_MODULE="project.settings",
        DATABASE_URL=store.url,
        DEMO_DATA_DIR=store.directory,
    )
    import django

    django.setup()
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from fractor_django.store.backends.database import Database

    call_command("migrate", verbosity=0)
    ids = fill(items)
    ids |= add_features(items)
    # What autovacuum, or the last close of a SQLite file, would have done by now.
    shared = connection.vendor == "postgresql"
    connection.cursor().execute("VACUUM ANALYZE" if shared else "PRAGMA wal_checkpoint(TRUNCATE)")
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("bench"))

    def request(url: str) -> float:
        began = perf_counter()
        status = client.get(url).status_code
        # The history has dead letters that hold keys, and schedules that cannot fire.
        if status != (503 if url.endswith("health/") else 200):
            raise RuntimeError(f"{url} answered {status}.")
        return (perf_counter() - began) * 1000

    figures = {}
    for page in PAGES:
        url = page.format(**ids)
        # The store's statements go past Django's log. This request also compiles the templates.
        spy = mock.patch.object(Database, "_run", autospec=True, side_effect=Database._run)
        with CaptureQueriesContext(connection) as logged, spy as raw:
            request(url)
        queries = len(logged) + raw.call_count
        times = [request(url) for _ in range(rounds)]
        figures[page] = median(times), max(times), queries
    connection.close()
    return figures


if __name__ == "__main__":
    sys.exit(main())
