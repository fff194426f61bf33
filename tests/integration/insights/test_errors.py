import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from fractor_django.insights import errors
from fractor_django.insights.errors import error_group, error_summary
from fractor_django.insights.periods import Window
from fractor_django.models import DeadLetter, Failure, FailureFigure
from fractor_django.testing import drain
from tests.integration.insights.rows import failures, store
from tests.sample.workers.basic import Echo, Raise
from tests.sample.workers.dashboard import Complain

pytestmark = pytest.mark.django_db


def printed(*arguments):
    output = StringIO()
    call_command("fractor_errors", *arguments, stdout=output)
    return output.getvalue()


def test_failures_are_grouped_with_a_sample_and_their_dead_letters():
    Raise.enqueue_many(["value", "value", "value", "network"])
    drain(skip_waits=True)
    DeadLetter.objects.filter(error_category="validation").first().discard()
    network, value = error_summary(Window.last(3600), 10).groups
    assert (network.count, sum(network.series), network.dead) == (5, 5, 1)
    assert (value.count, value.dead, value.dead_capped) == (3, 2, False)
    assert str(value.sample) == "ValueError: bad value"
    assert value.first_seen <= value.last_seen


def test_a_group_was_first_seen_when_its_counts_say_though_those_failures_are_gone():
    Raise.enqueue("value")
    drain()
    FailureFigure.objects.update(start=F("start") - 1200)
    Failure.objects.all().delete()
    Raise.enqueue("value")
    drain()
    [group] = error_summary(Window.last(3600), 10).groups
    assert group.count == 2 and (group.last_seen - group.first_seen).total_seconds() > 1000


def test_a_group_outlives_its_figures_and_says_when_its_dead_count_is_capped(monkeypatch):
    monkeypatch.setattr(errors, "DEAD_SAMPLE", 2)
    Raise.enqueue_many(["value"] * 3)
    drain()
    FailureFigure.objects.all().delete()
    group = error_group(Window.last(3600), DeadLetter.objects.first().failure.fingerprint)
    assert (group.name, group.count, group.dead, group.dead_capped) == ("sample.Raise", 0, 3, False)
    monkeypatch.setattr(errors, "FAILURE_SAMPLE", 2)
    group = error_group(Window.last(3600), group.fingerprint)
    assert (group.dead, group.dead_capped) == (2, True)


def test_a_groups_letters_are_counted_behind_newer_ones_of_its_job(monkeypatch):
    monkeypatch.setattr(errors, "DEAD_SAMPLE", 2)
    for kind, count in (("value", 4), ("business", 3)):
        Raise.enqueue_many([kind] * count)
        drain()
    DeadLetter.objects.earliest("id").discard()
    groups = error_summary(Window.last(3600), 9).groups
    assert [(group.dead, group.dead_capped) for group in groups] == [(3, False), (3, False)]


def test_critical_groups_come_first_then_rising_then_frequent():
    store(
        *(failures(age, "steady", 500, "timeout") for age in (300, 3000)),
        failures(3000, "over", 600, "business"),
        failures(300, "rising", 40),
        failures(3000, "crash", 1, "system", "critical"),
        failures(9000, "long-ago", 9999),
    )
    summary = error_summary(Window.last(3600), 10)
    assert [group.fingerprint for group in summary.groups] == ["crash", "rising", "steady", "over"]
    assert summary.rising_categories == ["network"]
    assert summary.counts.by_severity == {"critical": 1, "error": 1640}
    second_page = error_summary(Window.last(3600), 2, skip=2)
    assert [group.fingerprint for group in second_page.groups] == ["steady", "over"]


def test_the_command_prints_the_report_as_json():
    Raise.enqueue("business")
    Echo.enqueue_many(range(3))
    drain()
    store(failures(7200, "older", 1))
    report = json.loads(printed("--json", "--since=30m"))
    assert (report["attempts"], report["error_rate"], report["by_code"]) == (4, 0.25, {"stock": 1})
    assert [(g["error_message"], g["dead"]) for g in report["groups"]] == [("no stock", 1)]
    assert json.loads(printed("--json"))["errors"] == 2


def test_the_command_keeps_an_errors_text_from_the_terminal():
    Complain.enqueue("\x1b[2Jgone\nforged")
    drain()
    text = printed()
    assert text.startswith("1 of 1 attempts failed (100.0%)")
    assert r"BusinessError: \x1b[2Jgone\nforged" in text and "\x1b" not in text


@pytest.mark.parametrize("since", ["yesterday", "0", "31d"])
def test_the_command_refuses_a_time_that_it_cannot_cover(since):
    with pytest.raises(CommandError, match="such as 15m, 6h or 7d, up to 30d"):
        printed("--since", since)
