import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from django.conf import settings as django_settings
from django.db import connections
from prometheus_client.parser import text_string_to_metric_families

from fractor_django.core.metrics.prometheus import exposition
from fractor_django.insights.counters import counters
from fractor_django.insights.metrics import all_metrics
from fractor_django.models import AttemptFigure, FailureFigure, WorkItem
from fractor_django.models.metrics import DAY, HOUR
from fractor_django.store.backends.connect import database
from fractor_django.store.metrics import compaction
from tests.faults.servers import require
from tests.integration.insights.rows import attempts, failures, store
from tests.integration.insights.test_periods import compact_fully, history
from tests.processes import until
from tests.sample.workers.basic import Echo, Raise
from tests.store.backends.test_plan_cost import ROWS_READ

PAGE = (django_settings.BASE_DIR / "docs/prometheus.md").read_text()


def counted():
    """Each sample's value, by its name and the labels other than the job's and the queue's."""
    return {
        (
            sample.name.removeprefix("fractor_"),
            *(value for label, value in sample.labels.items() if label not in ("name", "queue")),
        ): sample.value
        for family in text_string_to_metric_families(exposition(counters()))
        for sample in family.samples
    }


def test_the_histogram_counts_each_attempt_under_its_true_bounds(db):
    times = [0, 0.001023, 0.001024, 0.3, 10**5]
    store(*(attempts(0, seconds=seconds, succeeded=1) for seconds in times))
    values = counted()
    buckets = {float(key[1]): n for key, n in values.items() if key[0].endswith("_bucket")}
    assert len(buckets) == 27
    assert buckets == {bound: sum(each < bound for each in times) for bound in buckets}
    assert values[("attempt_duration_seconds_sum",)] == pytest.approx(sum(times), rel=0.1)
    assert (values["attempts_total", "succeeded"], values["attempts_total", "failed"]) == (5, 0)


def test_counters_outlast_every_merge_and_the_end_of_the_figures(clock):
    count = history()
    store(attempts(40 * DAY, succeeded=1, supervisor=9), failures(60, "another", 1))
    before = counted()
    assert before["attempts_total", "succeeded"] == 6 * count + 1
    assert before["errors_total", "network", "error"] == 2 * count + 1
    for clock.ahead in (0, 180, 2 * HOUR, 2 * DAY, 32 * DAY):
        compact_fully()
        assert counted() == before
    assert not (AttemptFigure.objects.exists() or FailureFigure.objects.exists())


def test_an_attempt_is_counted_when_its_minute_was_merged_before_it(db):
    for total in (5, 10):
        store(attempts(600, succeeded=5))
        assert counted()["attempts_total", "succeeded"] == total
        compact_fully()
    assert AttemptFigure.objects.get().succeeded == counted()["attempts_total", "succeeded"] == 10


def test_a_scrape_beside_several_compactions_sees_each_attempt_once(transactional_db, monkeypatch):
    def compact_here():
        compact_fully()
        connections.close_all()

    monkeypatch.setattr(compaction, "PAGE", 25)
    history()
    before = counted()
    with ThreadPoolExecutor(3) as threads:
        compactions = [threads.submit(compact_here) for _ in range(3)]
        while not all(each.done() for each in compactions):
            assert counted() == before
    assert [each.exception() for each in compactions] == [None] * 3
    assert counted() == before


def cost_of_counting():
    """The rows that PostgreSQL reads, or the steps of SQLite's machine."""
    db, steps = database(), []
    if db.shared:
        with db.by_indexes():
            before = db.value(ROWS_READ)
            counted()
            return db.value(ROWS_READ) - before
    db.connection.connection.set_progress_handler(lambda: steps.append(1), 1)
    counted()
    db.connection.connection.set_progress_handler(None, 1)
    return len(steps)


def test_a_long_history_adds_nothing_to_the_cost_of_a_scrape(transactional_db):
    store(attempts(600, succeeded=1, supervisor=3), failures(600, "other", 1))
    history()
    compact_fully()
    AttemptFigure.objects.filter(supervisor_id__gt=0).delete()
    FailureFigure.objects.filter(supervisor_id__gt=0).delete()
    with_history = cost_of_counting()
    AttemptFigure.objects.all().delete()
    FailureFigure.objects.all().delete()
    assert with_history <= cost_of_counting() + 10


@pytest.mark.any_database
def test_promtool_finds_no_fault(db):
    Echo.enqueue(1, queue='odd"\nname\\')
    store(attempts(120, name='é"\n', succeeded=7, failed=2), failures(120, "g", 2))
    command = [require("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=all_metrics(), text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


@pytest.fixture
def prometheus(live_server, settings, tmp_path):
    """Asks a real server, which scrapes the site as the manual says, for a query's values."""
    settings.FRACTOR = {**settings.FRACTOR, "METRICS_TOKEN": "the-token"}
    scrapes = re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1]
    scrapes = scrapes.replace("127.0.0.1:8000", live_server.url.removeprefix("http://"))
    config, log = tmp_path / "prometheus.yml", tmp_path / "log"
    config.write_text(f"global:\n  scrape_interval: 500ms\n{scrapes}")
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"]
    command = [require("prometheus"), *options, "--web.listen-address=127.0.0.1:0"]

    def ask(query):
        url = f"http://{address}/api/v1/query?{urlencode({'query': query})}"
        with build_opener(ProxyHandler({})).open(url) as answer:
            return [float(each["value"][1]) for each in json.load(answer)["data"]["result"]]

    with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            until(lambda: "ready to receive" in log.read_text())
            listening = until(lambda: re.search(r'"Listening on" address=(\S+)', log.read_text()))
            address = listening[1]
            yield ask
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.any_database
def test_prometheus_sees_no_reset_as_supervisors_come_and_go(prometheus, start_worker):
    for total in (21, 42):
        Echo.enqueue_many(range(20))
        Raise.enqueue("value")
        worker = start_worker("--processes=1", fractor={"KEEP_FINISHED": 0.1})
        until(lambda: prometheus("sum(fractor_attempts_total)") == [total], every=0.2)  # noqa: B023
        until(lambda: not WorkItem.objects.filter(state="succeeded").exists())
        worker.kill()
        # The next supervisor finds these minutes old enough to merge.
        for model in (AttemptFigure, FailureFigure):
            model.objects.filter(supervisor_id__gt=0).update(start=600)

    assert prometheus("sum(fractor_errors_total)") == [2]
    for series in ("attempts_total", "errors_total", "attempt_duration_seconds_sum"):
        assert prometheus(f"sum(resets(fractor_{series}[5m]))") == [0]
    queries = re.search(r"```promql\n(.*?)```", PAGE, re.S)[1].split("\n\n")
    rates, [failing], percentiles = map(prometheus, queries)
    assert len(rates) == len(percentiles) == 2
    assert min(rates) > 0 and 0 < failing < 1 and all(each > 0 for each in percentiles)
