"""The rows of django-q2's `Schedule`, and the declared ones that 0.1.0 kept there."""

from datetime import date, datetime, timedelta

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection
from django.utils import timezone
from django_q.models import Schedule
from django_q.scheduler import scheduler as django_q_scheduler

import fractor_django
from fractor_django.integrations.configured import BROKER
from fractor_django.integrations.django_q import scheduler
from fractor_django.integrations.django_q.schedule_rows import as_column
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.schedules.legacy import CLUSTER
from fractor_django.testing import enqueued
from tests.integration.integrations.scheduling import results
from tests.integration.integrations.site.workers import Fixed, Night, Noon
from tests.processes import until
from tests.sample.workers.basic import Double, Echo

pytestmark = pytest.mark.django_db
at = datetime.fromisoformat
SITE = "tests.integration.integrations.site"


def operator_row(func, **fields):
    fields = {"cluster": CLUSTER, "next_run": at("2027-01-01T00:00Z"), **fields}
    return Schedule.objects.bulk_create([Schedule(func=func, **fields)])[0]


def test_without_time_zones_the_repeated_hour_fires_a_row_once(host, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Berlin"
    operator_row(
        "sample.Echo", schedule_type="C", cron="0 * * * *", next_run=at("2027-10-31T02:00")
    )
    tick = host()
    for second in range(3):
        tick(f"2027-10-31T00:00:0{second}Z")
    assert len(results("sample.Echo")) == 1
    assert Schedule.objects.get().next_run == at("2027-10-31T03:00")


def test_a_renamed_workers_old_schedule_goes_and_an_operators_row_follows_it(host):
    class Renamed(Fixed):
        name, was = "site.Renamed", "site.Former"

    operator_row("site.Former", name="declared site.Former 0", cron="* * * * *", schedule_type="C")
    row = operator_row("site.Former", args="3", schedule_type=Schedule.DAILY)
    host(Renamed)("2027-01-01T00:00:01Z")
    assert list(Schedule.objects.filter(func="site.Former")) == [row]
    assert results("site.Renamed") == [3]


def test_an_operator_can_add_a_cron_schedule_in_admin(host, admin_client):
    tick = host(Noon)
    form = {
        "func": "site.Noon",
        "kwargs": "day='2027-02-03'",
        "schedule_type": "C",
        "cron": "5 4 * * *",
        "repeats": 2,
        "cluster": CLUSTER,
        "next_run_0": "2027-01-01",
        "next_run_1": "00:00",
    }
    assert admin_client.post("/admin/django_q/schedule/add/", form).status_code == 302
    first = Schedule.objects.get().next_run
    for days in range(4):
        tick((first + timedelta(days=days)).isoformat())
    days = [run.arguments.day for run in WorkflowRun.objects.all()]
    assert days.count(date(2027, 2, 3)) == 2


def test_a_row_calls_a_function_with_its_arguments(host):
    operator_row("sample.square", args="5", schedule_type=Schedule.DAILY)
    operator_row("sample.add_slowly", args="1", kwargs="right=2", schedule_type=Schedule.DAILY)
    operator_row("sample.tick", schedule_type=Schedule.DAILY)
    host()("2027-01-01T00:00:01Z")
    names = ("square", "add_slowly", "tick")
    assert [results(f"sample.{name}") for name in names] == [[25], [3], ["tock"]]


def test_intervals_catch_up_once_and_a_row_for_one_run_goes(host):
    hourly = operator_row("sample.Double", args="4", schedule_type=Schedule.HOURLY)
    operator_row("sample.Echo", kwargs="{'a': 1}", intended_date_kwarg="slot")
    host()("2027-01-02T00:30Z")
    assert results("sample.Double") == [8]
    assert results("sample.Echo") == [{"a": 1, "slot": "2027-01-01T00:00:00+00:00"}]
    assert [(row.pk, row.next_run) for row in Schedule.objects.all()] == [
        (hourly.pk, at("2027-01-02T01:00Z"))
    ]


@pytest.mark.parametrize(
    ("cron", "now", "slot", "following"),
    [
        ("0 22-2 * * *", "2027-01-05T01:30Z", "2027-01-05T01:00Z", "2027-01-05T21:00Z"),
        ("0 3 */2 * mon", "2027-01-05T02:00Z", "2027-01-05T02:00Z", "2027-01-07T02:00Z"),
        ("@daily", "2027-01-05T12:00Z", "2027-01-04T23:00Z", "2027-01-05T23:00Z"),
        ("30 2 * * *", "2027-10-31T00:30Z", "2027-10-31T00:30Z", "2027-11-01T01:30Z"),
        ("30 2 * * *", "2027-10-31T01:45Z", "2027-10-31T00:30Z", "2027-11-01T01:30Z"),
        ("30 * * * *", "2027-10-31T00:30Z", "2027-10-31T00:30Z", "2027-10-31T01:30Z"),
    ],
)
def test_an_operators_cron_is_read_as_django_q_reads_it(
    host, monkeypatch, cron, now, slot, following
):
    monkeypatch.setattr("django_q.conf.Conf.TIME_ZONE", "Europe/Berlin")
    operator_row("sample.Echo", schedule_type="C", cron=cron, intended_date_kwarg="slot")
    host()(now)
    assert [at(result["slot"]) for result in results("sample.Echo")] == [at(slot)]
    assert Schedule.objects.get().next_run == at(following)


def test_many_due_rows_are_fired_in_turns(monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_AT_ONCE", 2)
    for number in range(3):
        operator_row("sample.Double", args=str(number), next_run=at("2020-01-01T00:00Z"))
    started = scheduler.RowScheduler()
    assert (started.tick(), len(enqueued(Double))) == (True, 2)
    assert (started.tick(), len(enqueued(Double))) == (False, 3)


@pytest.mark.parametrize(
    ("func", "fields", "complaint"),
    [
        ("os.getpid", {}, "not the stored name"),
        ("sample.Echo", {"args": "len('a')"}, "must be Python literals"),
        ("sample.Echo", {"args": "1, 2"}, "takes one input"),
        ("sample.Double", {"args": "'text'"}, "input of Double"),
        ("sample.Pipeline", {"kwargs": "colour=1"}, "no argument 'colour'"),
        ("sample.Echo", {"schedule_type": "C", "cron": "61 * * * *"}, "no cron expression"),
    ],
)
def test_a_broken_row_is_reported_once_and_harms_no_other(host, caplog, func, fields, complaint):
    broken = operator_row(func, **fields)
    operator_row("sample.Double", args="1", next_run=at("2027-01-01T01:00Z"))
    tick = host()
    tick("2027-01-02T00:00Z")
    tick("2027-01-02T00:01Z")
    assert caplog.text.count(complaint) == 1
    assert [item.result for item in WorkItem.objects.all()] == [2]
    Schedule.objects.filter(pk=broken.pk).update(
        func="sample.Double", args="2", kwargs="", schedule_type="O"
    )
    tick("2027-01-02T00:02Z")
    assert results("sample.Double") == [2, 4]


@pytest.mark.django_db(transaction=True)
def test_a_qcluster_and_we_leave_each_others_rows_alone(host):
    past, sent = timezone.now() - timedelta(days=1), []

    class Broker:
        list_key = "test"
        enqueue = sent.append

    theirs = operator_row("sample.Echo", cluster=None, next_run=past)
    host()(timezone.now().isoformat())
    assert Schedule.objects.get() == theirs
    ours = operator_row("sample.Echo", next_run=past)
    django_q_scheduler(Broker())
    assert (Schedule.objects.get(), len(sent), enqueued(Echo)) == (ours, 1, [])


def test_django_q_in_another_database_is_a_check_error(settings):
    class Elsewhere:
        def db_for_write(self, model, **_):
            return "other"

    settings.Q_CLUSTER = {"broker_class": BROKER}
    settings.DATABASE_ROUTERS = [Elsewhere()]
    with pytest.raises(SystemCheckError, match="E104"):
        call_command("check", tags=["fractor"])


@pytest.mark.django_db(transaction=True)
def test_a_worker_asks_for_django_qs_migrations_and_fires_once_they_are_applied(
    start_worker, with_django_q
):
    def rename(old, new):
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE {old} RENAME TO {new}")

    operator_row("sample.Double", args="21", next_run=timezone.now())
    rename("django_q_schedule", "unmigrated")
    try:
        worker = start_worker("--processes", 1, **with_django_q)
        until(lambda: "Could not fire django-q2's schedules" in worker.output)
        assert "lacks its tables. Run `manage.py migrate`." in worker.output
    finally:
        rename("unmigrated", "django_q_schedule")
    until(lambda: results("sample.Double") == [42])


@pytest.mark.django_db(transaction=True)
def test_a_worker_syncs_and_fires_schedules(burst, settings):
    operator_row("sample.Double", args="21", next_run=timezone.now())
    burst("--processes", 1, INSTALLED_APPS=[*settings.INSTALLED_APPS, SITE])
    assert results("sample.Double") == [42]
    assert fractor_django.Schedule.objects.count() == 4


def row_of_0_1_0(cls, next_run, **fields):
    """The names are those that 0.1.0 gives."""
    name = {
        Fixed: "declared site.Fixed Europe/Berlin 46a23048ccdc",
        Night: "declared site.Night Europe/Berlin d164bc9b8c91",
    }[cls]
    return operator_row(f"site.{cls.__name__}", name=name, next_run=next_run, **fields)


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_upgrade_keeps_a_pause_and_the_next_slot(host, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "America/New_York"
    row_of_0_1_0(Fixed, as_column(at("2027-01-01T11:00Z")))
    row_of_0_1_0(Night, as_column(at("2027-01-01T01:30Z")), repeats=0)
    host(Fixed, Night)("2027-01-01T12:00Z")
    paused = fractor_django.Schedule.objects.get(paused=True)
    assert (paused.target, paused.next_at) == ("site.Night", at("2027-01-01T01:30Z"))
    assert (results("site.Fixed"), results("site.Night"), Schedule.objects.count()) == ([7], [], 0)
