"""Schedules that are made at run time, and what `overlap` and `catch_up` do."""

from contextvars import copy_context
from datetime import date, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone

from fractor_django import (
    Cron,
    DefinitionError,
    Limit,
    PayloadError,
    Schedule,
    Worker,
    Workflow,
    job,
    worker,
)
from fractor_django.engine.schedules import scheduler
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem
from fractor_django.store.backends.database import Database
from fractor_django.testing import drain
from tests.integration.integrations.scheduling import results
from tests.integration.integrations.site.workers import Night
from tests.processes import until
from tests.sample.middleware import tenant
from tests.sample.workers.basic import Double, Echo

pytestmark = pytest.mark.django_db
at = datetime.fromisoformat
START = "2027-01-01T00:00Z"


@pytest.fixture(autouse=True)
def in_utc(settings):
    settings.TIME_ZONE = "UTC"


class Report(Workflow):
    day: date

    @job
    def report(self, ctx) -> date:
        return self.day


def due(name, target, cron, since=START):
    schedule = Schedule.objects.set(name, target, cron)
    Schedule.objects.filter(pk=schedule.pk).update(next_at=at(since))
    return Schedule.objects.get(pk=schedule.pk)


@pytest.fixture
def hourly(host, monkeypatch):
    """Gives a ticker for a schedule whose first slot is at `START`, and whose input is its hour."""

    def hourly(**options):
        cron = Cron("@hourly", input=lambda slot: str(slot.hour), **options)
        monkeypatch.setattr(Night, "schedules", [cron])
        (tick := host(Night))("2026-12-31T23:59Z")
        return lambda time, work=True: tick(f"2027-01-01T{time}Z", work)

    return hourly


def hours():
    return [int(hour) for hour in results("site.Night")]


def test_each_kind_of_target_is_started_with_its_own_input(host):
    tick = host(Report)
    for n in (1, 2):
        due(f"class {n}", Double, Cron("@daily", input=n))
        due(f"function {n}", "sample.square", Cron("@daily", input=n + 2))
        due(f"workflow {n}", Report, Cron("@daily", input={"day": date(2027, 5, n)}))
    tick(START)
    tick(START)
    last = {each.name: each.last_work for each in Schedule.objects.all()}
    assert [last[f"{kind} {n}"].result for kind in ("class", "function") for n in (1, 2)] == [
        *(2, 4, 9, 16)
    ]
    assert [last[f"workflow {n}"].output["report"].day for n in (1, 2)] == [1, 2]
    assert (WorkItem.objects.count(), WorkflowRun.objects.count()) == (6, 2)
    assert {*Schedule.objects.values_list("last_slot", "next_at")} == {
        (at(START), at("2027-01-02T00:00Z"))
    }


def test_setting_again_keeps_the_pause_and_the_slot_unless_the_times_change():
    (first := due("a", Echo, Cron("@daily", input=1))).pause()
    again = Schedule.objects.set("a", Double, Cron("@daily", input=2))
    assert (again, again.paused, again.next_at) == (first, True, at(START))
    assert again.run_now().input == 2
    moved = async_to_sync(Schedule.objects.aset)("a", Echo, Cron("@daily", tz="Asia/Tokyo"))
    assert moved.paused and moved.next_at > timezone.now() and moved.next_at.hour == 15


class Unregistered(Worker):
    def process(self, work): ...


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        (("a", Echo, "61 * * * *"), ValueError, "no cron expression"),
        (("a", Echo, "@reboot"), ValueError, "shorthands are @hourly"),
        (("a", Echo, "0 0 30 2 *"), ValueError, "no cron expression"),
        (("a", Echo, Cron("@daily", tz="Mars/Olympus")), ValueError, "no time zone"),
        (("a", Echo, Cron("@daily", input=lambda slot: 1)), TypeError, "cannot be a function"),
        (("a", Double, Cron("@daily", input="text")), PayloadError, "input of Double"),
        (("a", Echo, 60), TypeError, "a Cron or its expression"),
        (("a", Unregistered, "@daily"), DefinitionError, "not registered"),
        (("a", "os.getpid", "@daily"), DefinitionError, "not the stored name"),
        (("a", print, "@daily"), DefinitionError, "starts a worker or a Workflow"),
        (("", Echo, "@daily"), ValueError, "name must have 1 to 200"),
    ],
)
def test_a_wrong_schedule_is_refused_and_changes_nothing(arguments, error, complaint):
    due("a", Echo, "@hourly")
    before = list(Schedule.objects.values())
    with pytest.raises(error, match=complaint):
        Schedule.objects.set(*arguments)
    assert list(Schedule.objects.values()) == before


@pytest.mark.parametrize("options", [{"overlap": "queue"}, {"catch_up": -1}, {"catch_up": True}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Cron("@daily", **options)


def test_a_pause_fires_nothing_and_is_not_caught_up(host):
    schedule = due("a", Echo, Cron("@yearly", catch_up=5), since="2020-01-01T00:00Z")
    assert (schedule.pause(), schedule.pause()) == (True, False)
    host()(timezone.now().isoformat())
    assert (schedule.resume(), schedule.resume()) == (True, False)
    host()(timezone.now().isoformat())
    assert not WorkItem.objects.exists() and schedule.next_at > timezone.now()


def test_run_now_moves_no_slot_and_a_deleted_schedule_starts_nothing(host):
    schedule, stale = due("a", Double, Cron("@daily", input=4)), Schedule.objects.get()
    assert schedule.last_work is None
    item = schedule.run_now()
    assert (schedule.last_work, schedule.last_slot, schedule.next_at) == (item, None, at(START))
    schedule.delete()
    with pytest.raises(Schedule.DoesNotExist, match="has been deleted"):
        stale.run_now()
    host()(START)
    assert results("sample.Double") == [8]


@pytest.mark.parametrize("limit", [None, Limit(lambda call: f"{tenant.get()}", concurrency=1)])
def test_each_schedule_carries_its_own_tenant(host, settings, limit):
    @worker(limit=limit)
    def whose() -> str:
        return tenant.get()

    def set_as(name):
        tenant.set(name)
        due(name, whose, "@daily")

    settings.FRACTOR = {"MIDDLEWARE": ["tests.sample.middleware.Tenant"]}
    tick = host(whose.worker)
    for name in ("acme", "zeta"):
        copy_context().run(set_as, name)
    tick(START)
    for schedule in Schedule.objects.all():
        assert schedule.last_work.result == schedule.name
        assert not limit or schedule.name in schedule.last_work.limits_json
        schedule.run_now()
    drain()
    assert sorted(item.result for item in WorkItem.objects.filter(name__endswith="whose")) == [
        *("acme", "acme", "zeta", "zeta")
    ]


def test_a_key_function_that_raises_fails_that_slot_alone(host):
    @worker(limit=Limit(lambda call: str(1 / call.n), concurrency=1))
    def divide(n: int) -> int:
        return n

    tick = host(divide.worker)
    for n in (0, 1):
        due(str(n), divide, Cron("@daily", input=n))
    tick(START)
    assert Schedule.objects.get(name="0").last_work == DeadLetter.objects.get()
    assert Schedule.objects.get(name="1").last_work.result == 1


def test_a_schedule_whose_code_is_gone_stays_due_and_holds_up_no_other(host, caplog):
    due("lost", Echo, Cron("@daily", input=1))
    due("fine", Double, Cron("@daily", input=1))
    Schedule.objects.filter(name="lost").update(target="site.Later")
    tick = host()
    for now in (START, "2027-01-01T00:02Z"):
        tick(now)
    assert caplog.text.count("'lost' cannot fire") == 1
    assert "site.Later" in Schedule.objects.get(name="lost").error
    assert results("sample.Double") == [2]

    class Later(Echo):
        name = "site.Later"

    host(Later)("2027-01-01T00:02:01Z")
    assert (results("site.Later"), Schedule.objects.get(name="lost").error) == ([1], None)


@pytest.mark.parametrize(
    ("options", "caught_up"),
    [
        *[({}, [5]), ({"catch_up": 0}, []), ({"catch_up": 3}, [3, 4, 5])],
        ({"catch_up": 99}, [0, 1, 2, 3, 4, 5]),
        ({"catch_up": 3, "overlap": "skip"}, [5]),
        ({"catch_up": 3, "overlap": "wait"}, [3, 4, 5]),
    ],
)
def test_catch_up_runs_the_latest_missed_slots(hourly, options, caught_up):
    tick = hourly(**options)
    for time in ("05:30:00", "05:30:10", "05:30:20", "05:30:30", "06:00:01"):
        tick(time)
    assert hours() == [*caught_up, 6]


@pytest.mark.parametrize(
    ("overlap", "while_busy", "in_all"),
    [("allow", 2, [0, 1, 2]), ("skip", 1, [0, 2]), ("wait", 1, [0, 1, 2])],
)
def test_overlap_says_what_a_slot_does_while_the_last_has_not_ended(
    hourly, overlap, while_busy, in_all
):
    tick = hourly(overlap=overlap)
    for time in ("00:00:01", "01:00:01", "01:00:20"):
        tick(time, work=False)
    assert WorkItem.objects.count() == while_busy
    drain()
    for time in ("01:00:40", "02:00:01"):
        tick(time)
    assert hours() == in_all


def test_slots_that_wait_all_run_one_at_a_time(host):
    tick, slots = host(Report), []
    due("a", Report, Cron("* * * * *", input={"day": date.min}, overlap="wait", catch_up=0))
    for minute in range(4):
        tick(f"2027-01-01T00:0{minute}:01Z", work=False)
    for second in range(10, 60, 10):
        assert WorkflowRun.objects.filter(finished_at=None).count() <= 1
        slots.append(Schedule.objects.get().last_slot.minute)
        drain()
        tick(f"2027-01-01T00:03:{second}Z", work=False)
    assert (slots, WorkflowRun.objects.count()) == ([0, 1, 2, 3, 3], 4)


def test_the_statements_of_a_look_do_not_grow_with_the_schedules(host, monkeypatch):
    def statements_for(count, now):
        for n in range(count):
            due(str(n), Double, Cron("@daily", input=n, overlap="skip"), since=now)
        sent.clear()
        tick(now, work=False)
        return len(sent)

    sent, run, tick = [], Database._run, host()
    monkeypatch.setattr(scheduler, "SYNC_SECONDS", 10**9)
    monkeypatch.setattr(Database, "_run", lambda *args: sent.append(args[1]) or run(*args))
    statements_for(1, START)
    drain()
    few = statements_for(2, "2027-01-02T00:00Z")
    drain()
    assert statements_for(40, "2027-01-03T00:00Z") == few
    assert WorkItem.objects.count() == 43


@pytest.mark.django_db(transaction=True)
def test_three_supervisors_fire_each_once(start_worker):
    with transaction.atomic():
        for n in range(600):
            Schedule.objects.set(str(n), Double, Cron("@yearly", input=n))
    for _ in range(3):
        start_worker("--processes", 1, fractor={"LEASE": 30})
    Schedule.objects.update(next_at=timezone.now() - timedelta(seconds=1))
    until(lambda: WorkItem.objects.filter(state="succeeded").count() >= 600)
    assert sorted(results("sample.Double")) == list(range(0, 1200, 2))
    assert not Schedule.objects.filter(next_at__lt=timezone.now()).exists()
