from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.db.models import Sum

from fractor_django.insights.attempts import job_metrics, throughput
from fractor_django.insights.errors import error_summary
from fractor_django.insights.periods import Window, compact
from fractor_django.models import AttemptFigure, FailureFigure
from fractor_django.models.metrics import DAY, HOUR
from fractor_django.store.metrics import compaction
from tests.integration.insights.rows import attempts, failures, store
from tests.processes import until


def history():
    ages = [*range(0, 3 * HOUR, 60), *range(3 * HOUR, 8 * DAY, HOUR + 420)]
    store(*(attempts(age, succeeded=3, failed=1, supervisor=s) for age in ages for s in (1, 2)))
    store(*(failures(age, "group", 2) for age in ages))
    return len(ages)


def compact_fully():
    while compact():
        pass


def test_compaction_changes_no_figure_that_a_page_shows(db):
    def shown():
        return [(throughput(w), job_metrics(w), error_summary(w, 5)) for w in windows]

    count = history()
    windows = [Window.last(seconds) for seconds in (HOUR, DAY, 7 * DAY)]
    before = shown()
    compact_fully()
    assert shown() == before
    assert FailureFigure.objects.count() < count / 2
    assert set(AttemptFigure.objects.values_list("span", flat=True)) == {60, HOUR, 6 * HOUR}


def test_several_supervisors_can_compact_at_once(transactional_db, monkeypatch):
    def compact_here(_):
        compact_fully()
        connections.close_all()

    monkeypatch.setattr(compaction, "PAGE", 25)
    count = history()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(compact_here, range(4)))
    assert AttemptFigure.objects.aggregate(n=Sum("succeeded"))["n"] == 6 * count
    assert FailureFigure.objects.aggregate(n=Sum("failed"))["n"] == 2 * count
    assert FailureFigure.objects.filter(span=60).count() <= 63


def test_a_supervisor_merges_old_figures_and_forgets_the_oldest(start_worker):
    store(attempts(29 * DAY, succeeded=1), attempts(32 * DAY, succeeded=2))
    start_worker("--processes=1")
    until(lambda: list(AttemptFigure.objects.values_list("span", "succeeded")) == [(6 * HOUR, 1)])


def test_percentiles_are_within_a_tenth(db):
    store(
        attempts(60, seconds=0.002, succeeded=90),
        attempts(120, seconds=0.3, succeeded=4, failed=4),
        attempts(180, seconds=40, succeeded=2),
    )
    [job] = job_metrics(Window.last(HOUR))
    assert (job.attempts, job.error_rate) == (100, 0.04)
    assert (job.p50, job.p95, job.p99) == pytest.approx((0.002, 0.3, 40), rel=0.1)


def live_through(clock, hours, errors):
    """Works and compacts for so many hours. `errors` gives the count of each half hour's."""
    for number in range(2 * hours):
        clock.ahead += HOUR // 2
        ago, failed = -clock.ahead, errors(number)
        store(attempts(ago, succeeded=100, failed=failed), failures(ago, "group", failed))
        if number % 7 == 0:
            compact_fully()
    compact_fully()


@pytest.mark.parametrize("seconds", [DAY, 7 * DAY])
def test_a_days_and_a_weeks_figures_hold_what_happened_in_them(clock, seconds):
    live_through(clock, 9 * 24, lambda number: number % 5)
    window = Window.last(seconds)
    assert seconds <= window.end - window.start < seconds + window.step
    succeeded, failed = [0] * window.steps, [0] * window.steps
    for number in range(9 * 48):
        at = clock.began + (number + 1) * HOUR // 2
        if at >= window.start:
            succeeded[(at - window.start) // window.step] += 100
            failed[(at - window.start) // window.step] += number % 5
    assert throughput(window) == (succeeded, failed)
    [job], [group] = job_metrics(window), error_summary(window, 5).groups
    assert (job.attempts, job.failed) == (sum(succeeded) + sum(failed), sum(failed))
    assert job.p95 == pytest.approx(0.01, rel=0.1)
    assert (group.series, group.rising) == (failed, False)


def is_rising(seconds):
    summary = error_summary(Window.last(seconds), 5)
    assert bool(summary.rising_categories) == summary.groups[0].rising
    return summary.groups[0].rising


def test_a_steady_error_is_not_rising_at_any_age_and_a_surge_is_until_it_has_passed(clock):
    for hours in (1, 1, 1, 2, 6, 9, 10, 48):
        live_through(clock, hours, lambda _: 50)
        assert not (is_rising(DAY) or is_rising(7 * DAY))
    live_through(clock, 6, lambda _: 1000)
    assert is_rising(DAY) and is_rising(7 * DAY)
    live_through(clock, 24, lambda _: 50)
    assert is_rising(7 * DAY) and not is_rising(DAY)


def test_an_installation_of_minutes_has_a_rising_error_only_if_it_has_grown(clock):
    store(attempts(0, failed=50), failures(0, "group", 50))
    assert not (is_rising(HOUR) or is_rising(DAY))
    for failed in (50, 50, 50, 50, 500):
        assert not is_rising(HOUR)
        clock.ahead += 60
        store(attempts(-clock.ahead, failed=failed), failures(-clock.ahead, "group", failed))
    assert is_rising(HOUR)
