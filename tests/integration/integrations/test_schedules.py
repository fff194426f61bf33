"""Schedules that the code declares."""

from collections import Counter
from datetime import date, datetime

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.utils import timezone

from fractor_django import Cron, Workflow, job
from fractor_django.models import DeadLetter, Schedule, SupervisorState, WorkflowRun, WorkItem
from tests.integration.integrations.scheduling import results
from tests.integration.integrations.site.workers import Broken, Fixed, Night, Noon
from tests.processes import until
from tests.sample import trace
from tests.sample.workers.basic import Double, Echo

pytestmark = pytest.mark.django_db
at = datetime.fromisoformat
SITE = "tests.integration.integrations.site"


def test_a_new_schedule_waits_for_its_next_slot_and_fires_once(host):
    tick = host(Noon, Fixed)
    for now in ("2027-01-04T11:30Z", "2027-01-05T10:59:59Z"):
        tick(now)
    assert not WorkItem.objects.exists()
    for now in ("2027-01-05T11:00Z", "2027-01-05T11:00:01Z"):
        tick(now)
    assert results("site.Fixed") == [7]
    assert [run.output["report"] for run in WorkflowRun.objects.all()] == [date(2027, 1, 5)]


def test_an_outage_is_followed_by_one_run_for_the_latest_slot(host):
    host(Night)("2027-01-01T12:00Z")
    restarted = host()
    restarted("2027-01-09T12:00Z")
    restarted("2027-01-09T12:01Z")
    assert results("site.Night") == ["2027-01-09T02:30:00+01:00"]


def test_schedules_work_without_time_zone_support(host, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/New_York"
    tick = host(Night)
    for now in ("2027-01-01T12:00Z", "2027-01-02T01:29Z", "2027-01-02T01:30Z"):
        tick(now)
    assert results("site.Night") == ["2027-01-02T02:30:00+01:00"]


def test_a_failing_input_function_is_a_dead_letter_and_harms_no_other(host):
    tick = host(Broken, Fixed)
    tick("2027-01-01T00:00Z")
    tick("2027-01-01T11:00Z")
    assert DeadLetter.objects.get().error_class == "ZeroDivisionError"
    assert results("site.Fixed") == [7]


@pytest.mark.parametrize(
    ("schedules", "complaint"),
    [
        ([Cron("every day", input=1)], "no cron expression"),
        ([Cron("0 0 * * *", tz="Mars/Olympus", input=1)], "no time zone"),
        ([Cron("0 0 * * *", input="text")], "cannot be stored"),
        (Cron("0 0 * * *", input=1), "must be a list of Cron"),
    ],
)
def test_a_wrong_declaration_is_a_check_error(monkeypatch, schedules, complaint):
    monkeypatch.setattr(Double, "schedules", schedules)
    with pytest.raises(SystemCheckError, match=f"E101.*{complaint}"):
        call_command("check", tags=["fractor"])


def test_a_schedule_that_lacks_a_workflows_argument_is_a_check_error(own_registry):
    class Monthly(Workflow):
        month: int

        class Meta:
            schedules = [Cron("0 0 1 * *")]

        work = job(Echo)

    own_registry.register(Monthly, "site")
    with pytest.raises(SystemCheckError, match="needs the argument 'month'"):
        call_command("check", tags=["fractor"])


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.django_db(transaction=True)
def test_five_supervisors_give_one_run_a_slot_over_clock_changes_and_outages(
    start, settings, topic
):
    def set_clock(now):
        trace.note(f"{topic}.clock", now)

    def everyone_has_finished_a_tick_at(now):
        seen = Counter(pid for time, pid in trace.notes(f"{topic}.seen") if time == now)
        return len(seen) == 5 and min(seen.values()) >= 2

    set_clock("2027-03-27T13:00+01:00")
    apps = [app for app in settings.INSTALLED_APPS if app != "django_q"]
    options = {"INSTALLED_APPS": [*apps, SITE], "env": {"CLOCK_TOPIC": topic}}
    for _ in range(5):
        start("fractor_worker", "--processes", 1, fractor={"LEASE": 30}, **options)
    for now in (
        "2027-03-27T13:00+01:00",
        *("2027-03-28T01:59+01:00", "2027-03-28T03:00+02:00", "2027-03-28T03:30+02:00"),
        "2027-03-28T12:00+02:00",
        # A day's outage, and then one of months.
        *("2027-03-30T02:40+02:00", "2027-10-30T13:00+02:00"),
        *("2027-10-31T02:30+02:00", "2027-10-31T02:10+01:00", "2027-10-31T02:30+01:00"),
        *("2027-10-31T11:00+01:00", "2027-10-31T12:00+01:00"),
    ):
        set_clock(now)
        until(lambda: everyone_has_finished_a_tick_at(now), 90)  # noqa: B023
    until(lambda: not WorkItem.objects.exclude(state__in=["succeeded", "dead"]).exists())
    assert sorted(results("site.Night")) == [
        "2027-03-28T03:00:00+02:00",
        "2027-03-30T02:30:00+02:00",
        "2027-10-30T02:30:00+02:00",
        "2027-10-31T02:30:00+02:00",
    ]
    days = ["2027-03-28", "2027-03-29", "2027-10-30", "2027-10-31"]
    assert sorted(results("site.Noon.report")) == days
    assert results("site.Fixed") == [7] * 4
    assert DeadLetter.objects.count() == 4
    assert Schedule.objects.count() == 4


def test_a_restart_keeps_a_pause_and_follows_the_code(host, monkeypatch):
    host(Fixed, Night)("2027-01-01T00:00Z")
    Schedule.objects.get(target="site.Night").pause()
    monkeypatch.setattr(Fixed, "schedules", [Cron("0 6 * * *", input=1)])
    tick = host()
    tick("2027-01-01T00:01Z")
    tick("2027-01-01T06:00Z")
    assert [str(each) for each in Schedule.objects.order_by("name")] == [
        "site.Fixed 0 6 * * *",
        "site.Night 30 2 * * * Europe/Berlin",
    ]
    assert (results("site.Fixed"), results("site.Night")) == ([1], [])


def test_the_last_work_of_a_computed_input_is_the_work_itself(host):
    tick = host(Noon)
    tick("2027-01-01T00:00Z")
    tick("2027-01-01T11:00Z")
    schedule = Schedule.objects.get()
    assert (schedule.last_work, schedule.last_slot) == (
        WorkflowRun.objects.get(),
        at("2027-01-01T11:00Z"),
    )


def test_a_declared_schedule_runs_on_demand_and_cannot_be_set(host):
    host(Fixed)("2027-01-01T00:00Z")
    schedule = Schedule.objects.get()
    assert schedule.declared and schedule.run_now().input == 7
    with pytest.raises(ValueError, match="The code declares"):
        Schedule.objects.set(schedule.name, Echo, "@daily")


def peer(*names):
    now, names = timezone.now(), str(list(names)).replace("'", '"')
    return SupervisorState.objects.create(
        pid=1, lease=30, started_at=now, heartbeat_at=now, names_json=names
    )


def test_a_host_leaves_the_rows_of_code_that_only_another_has(host, deploy):
    deploy(Noon, Echo)
    host()("2027-01-01T00:00Z")
    Schedule.objects.set("own", Echo, "@daily")
    Schedule.objects.filter(name="own").update(next_at=at("2027-01-01T00:00Z"))
    before = list(Schedule.objects.order_by("id").values())
    deploy()
    peer(*(each["target"] + ".job" for each in before))
    host()("2027-01-02T00:00Z")
    assert len(before) == 2 and list(Schedule.objects.order_by("id").values()) == before


def test_a_schedule_goes_with_its_code(host, deploy):
    deploy(Fixed)
    host()("2027-01-01T00:00Z")
    deploy()
    host()("2027-01-01T00:01Z")
    assert not Schedule.objects.exists()


def test_a_rename_keeps_the_pause_and_the_slot_though_old_code_restarts(host, deploy):
    class Former(Fixed):
        name = "shop.Former"

    class Renamed(Fixed):
        name, was = "shop.Renamed", "shop.Former"

    deploy(Former)
    host()("2027-01-01T00:00Z")
    (declared := Schedule.objects.get()).pause()
    own = Schedule.objects.set("own", Former, Cron("0 0 29 2 *", input=1))
    old_host = peer("shop.Former")
    for code in (Renamed, Former, Renamed):
        deploy(code)
        (tick := host())("2027-01-02T00:00Z")
    old_host.delete()
    tick("2027-01-02T00:05Z")
    assert list(
        Schedule.objects.order_by("id").values_list("id", "target", "paused", "next_at")
    ) == [
        (declared.pk, "shop.Renamed", True, declared.next_at),
        (own.pk, "shop.Renamed", False, own.next_at),
    ]
    assert not WorkItem.objects.exists()


def test_the_newest_supervisor_brings_back_what_old_code_has_removed(host, monkeypatch):
    new = host(Fixed)
    new("2027-01-01T00:00Z")
    with monkeypatch.context() as old_code:
        old_code.setattr(Fixed, "schedules", [])
        host()("2027-01-01T00:00:10Z")
    assert not Schedule.objects.exists()
    new("2027-01-01T00:02Z")
    assert Schedule.objects.get().target == "site.Fixed"
