"""Scenarios for a process that has django-tenants set up. `test_tenants.py` starts it.

Each scenario enqueues, yields while the queue is worked once for all of them, and then checks.
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest import TestCase

from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.contrib.auth.models import User
from django.core.checks import run_checks
from django.core.handlers.asgi import ASGIHandler
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.test import Client as Browser
from django.test import override_settings
from django_q.tasks import async_task
from django_tenants.utils import schema_context, tenant_context

from fractor_django import BusinessError, Cron, Schedule
from fractor_django.admin.correction import CorrectionForm
from fractor_django.integrations.tasks.api import exceptions
from fractor_django.models import DeadLetter, Failure, JobRun, WorkflowRun, WorkItem
from fractor_django.testing import drain, enqueued
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.tenanted import urls, workers
from tests.sample.tenanted.models import Client, Domain
from tests.sample.workers.leaving import sql

BOTH = ("acme", "globex")
case = TestCase()
case.maxDiff = None
same, raises = case.assertEqual, case.assertRaises


def main():
    with connection.schema_editor() as editor:
        editor.create_model(Client)
        editor.create_model(Domain)
    Entry.objects.create(pk=1, account="public", number=1)
    for name in (*BOTH, "initech"):
        add_tenant(name)
    in_transaction = settings.RUNNER == "drain in a transaction"
    with transaction.atomic() if in_transaction else nullcontext():
        scenarios = [each() for each in SCENARIOS + ([] if in_transaction else COMMITTING)]
        for scenario in scenarios:
            next(scenario)
        with inside("initech"):
            if settings.RUNNER == "supervisor":
                call_command("fractor_worker", burst=True, processes=1)
            else:
                drain()
            same(workers.account(), "initech")
        for scenario in scenarios:
            next(scenario, None)
            trace.note(f"{settings.TOPIC}.passed", scenario.__name__)


def add_tenant(name):
    tenant = Client.objects.create(schema_name=name)
    Domain.objects.create(tenant=tenant, domain=f"{name}.test")
    sql(f"CREATE SCHEMA {name}; CREATE TABLE {name}.sample_entry (LIKE sample_entry INCLUDING ALL)")
    sql(f"INSERT INTO {name}.sample_entry (id, account, number) VALUES (1, '{name}', 1)")
    return tenant


@contextmanager
def inside(name):
    """Enter a tenant as a request does, and give its entry."""
    with tenant_context(Client.objects.get(schema_name=name)):
        yield Entry.objects.get(pk=1)


def in_both(enqueue):
    found = {}
    for name in BOTH:
        with inside(name) as entry:
            found[name] = enqueue(entry)
    return found


def audit(entry, **options):
    return workers.Audit(entry=entry, padded=(entry, "x" * 100_000)).enqueue(**options)


def noted(part):
    return {(schema, seen) for each, schema, seen in trace.notes(settings.TOPIC) if each == part}


def same_in_both(part):
    same(noted(part), {(name, name) for name in BOTH})


def a_job_has_its_enqueuers_tenant_on_each_alias():
    with inside("acme"):
        connections["replica"].set_schema("acme")
        real = workers.describe.enqueue()
        connections["replica"].set_schema_to_public()
    with schema_context("globex"):
        named = workers.describe.enqueue()
        with schema_context("public"):
            public = workers.describe.enqueue()
    yield
    same(real.wait(0).result, ["acme", "Client", "shop", "acme"])
    same(named.wait(0).result, ["globex", "FakeTenant", None, "public"])
    same(public.wait(0).result, ["public", "FakeTenant", None, "public"])


def every_thread_of_an_async_job_follows_its_context():
    items = in_both(lambda _: workers.look_around.enqueue())
    items["public"] = workers.look_around.enqueue()
    yield
    for name, item in items.items():
        same(item.wait(0).result, [[name] * 4, ["initech"] * 4, [name] * 4, ["public"]])


def an_atomic_job_writes_calls_back_and_enqueues_in_its_schema():
    items = in_both(lambda _: workers.write_and_enqueue.enqueue())
    yield
    same_in_both("callback")
    for name, item in items.items():
        same(WorkItem.objects.get(pk=item.wait(0).result).result.account, name)
        with inside(name):
            same(Entry.objects.get(pk=2).account, f"written in {name}")


def all_parts_of_a_run_and_its_readers_keep_to_its_schema():
    runs = in_both(audit)
    yield
    for part in ("child", "async reads", "hook"):
        same_in_both(part)
    for name, run in runs.items():
        same(run.wait(0).state, "succeeded")
        same((run.output["limited"], run.output["saved"]), (name, f"{name} {name}"))
        limited = run.items.get(job__name="limited")
        case.assertIn(f"{name} {name}", limited.limits_json)
        arguments, pages = run.arguments, run.output["mapped"]
        with inside("initech"):
            read = [arguments.entry, arguments.padded[0], run.output["first"], limited.input]
            read += [*pages, *next(pages.items()), *run.output["listed"]]
            read += [run.output["inner"]["own"], run.items.get(job__name="first").result]
            same({each.account for each in read}, {name})
            same((workers.account(), type(connection.tenant)), ("initech", Client))


def an_items_readers_load_from_its_schema():
    items = in_both(workers.fetch.enqueue)
    items["public"] = workers.fetch.enqueue(Entry.objects.get(pk=1))
    same([each.entry.account for each in enqueued(workers.fetch)][:3], [*BOTH, "public"])
    with inside("globex"):
        same({each.entry.account for each in enqueued(workers.fetch)}, {"globex"})
    yield
    for reader in ("public", "globex"):
        with schema_context(reader):
            for name, item in items.items():
                same([item.wait(0).result.account, item.input.entry.account], [name, name])
            same(workers.account(), reader)
    same(workers.account(), "public")


def a_correction_is_checked_in_the_letters_schema():
    with inside("acme") as entry:
        item = workers.refuse.enqueue(entry)
        Entry.objects.create(pk=3, account="only in acme", number=3)
    yield
    letter = DeadLetter.objects.get(pk=item.pk)
    same(letter.error_message, "acme")
    for rows in (DeadLetter.objects.filter(pk=item.pk), Failure.objects.filter(item=item)):
        same([rows.for_tenant(name).count() for name in BOTH], [1, 0])
    form = CorrectionForm.of(letter, {"input": '{"entry": 3}', "revision": 0})
    same(form.errors, {})
    same(letter.replay(input=form.cleaned_data["input"]), 1)
    same(letter.input.entry.account, "only in acme")


def the_check_before_a_deploy_decodes_in_each_schema():
    items = in_both(lambda entry: workers.take_checked.enqueue(workers.Checked(entry.account)))
    same(run_checks(databases=["default"], tags=["database"]), [])
    yield
    same([item.wait(0).success for item in items.values()], [True, True])


def a_unique_key_is_its_tenants_own():
    def twice(entry):
        items = [workers.fetch.using(unique_key="receipt 1").enqueue(entry) for _ in range(2)]
        return items + [workers.Inner(entry=entry).enqueue(unique_key="1") for _ in range(2)]

    for rows in in_both(twice).values():
        same([row.created for row in rows], [True, False, True, False])
    lookalike = workers.fetch.using(unique_key="acme;receipt 1", delay=600)
    same(lookalike.enqueue(Entry.objects.get(pk=1)).created, True)
    yield


def work_of_a_deleted_tenant_or_schema_is_a_dead_letter():
    tenants, items = [add_tenant("no_row"), add_tenant("no_schema")], []
    for tenant in tenants:
        with inside(tenant.schema_name) as entry:
            items.append(workers.fetch.enqueue(entry))
    with schema_context("no_schema"):
        items.append(workers.fetch.enqueue(entry))
        plain = workers.describe.enqueue()
    tenants[0].delete()
    successor = Client.objects.create(schema_name="no_row")
    sql("DROP SCHEMA no_schema CASCADE")
    yield
    for item in items:
        result = item.wait(0)
        same((item.state, result.error_code, item.failures.count()), ("dead", "tenant_gone", 1))
        case.assertRegex(result.error_message, "'no_(row|schema)'.* has been deleted")
        with case.assertRaisesRegex(BusinessError, "has been deleted"):
            _ = item.input
    case.assertIsNotNone(plain.input)
    same(WorkItem.objects.for_tenant(successor).count(), 0)


def tasks_run_in_their_schema_and_show_to_no_other_tenant():
    results = in_both(lambda _: workers.account_task.enqueue())
    in_both(lambda _: async_task("tests.sample.tenanted.workers.note", "async_task"))
    yield
    same_in_both("async_task")
    get_result = workers.account_task.get_result
    same([get_result(each.id).return_value for each in results.values()], [*BOTH])
    with inside("acme"):
        same(get_result(results["acme"].id).return_value, "acme")
        raises(exceptions.TaskResultDoesNotExist, get_result, results["globex"].id)


def for_tenant_selects_one_tenants_items_and_runs():
    def start(entry):
        return workers.describe.enqueue(), workers.Inner(entry=entry).enqueue()

    started = in_both(start)
    started["public"] = workers.describe.enqueue(), None
    yield
    runs = WorkflowRun.objects.filter(pk__in=[run.pk for _, run in started.values() if run])
    items = WorkItem.objects.filter(pk__in=[item.pk for item, _ in started.values()])
    items |= WorkItem.objects.filter(run__in=runs)
    for name, (item, run) in started.items():
        for tenant in [name, *Client.objects.filter(schema_name=name)]:
            same(set(items.for_tenant(tenant)), {item, *(run.items.all() if run else ())})
            same(list(runs.for_tenant(tenant)), [run] if run else [])
            jobs = JobRun.objects.filter(run__in=runs).for_tenant(tenant)
            same(list(jobs), list(run.jobs) if run else [])


def the_queue_must_be_a_shared_app_only():
    def problems(shared, own):
        types = {"public": {"APPS": shared}, "shop": {"APPS": own}}
        with override_settings(SHARED_APPS=shared, TENANT_APPS=own, TENANT_TYPES=types):
            found = run_checks(tags=["fractor"])
        return [each.msg.split()[1] for each in found if each.id == "fractor.E030"]

    same(problems(["fractor_django"], []), [])
    with inside("acme"):
        same([each.id for each in run_checks(tags=["fractor"]) if each.id == "fractor.W004"], [])
    same(problems([], ["fractor_django.apps.FractorConfig"]), ["lacks", "has"])
    yield


def the_dashboard_is_only_in_the_public_schema():
    yield
    browser = Browser()
    browser.force_login(User.objects.create_superuser("root"))
    for host, status in (("public.test", 200), ("acme.test", 403)):
        for url in ("/admin/fractor_django/workitem/", "/fractor/metrics/"):
            same(browser.get(url, headers={"host": host}).status_code, status)
        index = browser.get("/admin/", headers={"host": host})
        same((index.status_code, b"fractor_django" in index.content), (200, status == 200))
    connection.set_schema_to_public()


def an_async_view_enqueues_and_waits_under_its_requests_tenant():
    async def get(name, run):
        headers = [(b"host", f"{name}.test".encode())]
        scope = {"type": "http", "method": "GET", "path": f"/wait/{run.pk}", "headers": headers}
        request = ApplicationCommunicator(ASGIHandler(), scope)
        await request.send_input({"type": "http.request"})
        same((await request.receive_output(60))["status"], 200)
        body = json.loads((await request.receive_output(60))["body"])
        await request.wait(60)
        return body

    async def crosswise():
        return await asyncio.gather(get("acme", runs["globex"]), get("globex", runs["acme"]))

    runs = in_both(audit)
    answers = ThreadPoolExecutor(1).submit(asyncio.run, crosswise())
    same([urls.enqueued.acquire(timeout=30) for _ in BOTH], [True, True])
    yield
    same(answers.result(), [[["acme"] * 3, ["globex"] * 4], [["globex"] * 3, ["acme"] * 4]])
    same_in_both("async view")


def a_schedule_is_its_tenants_own():
    def set_and_run(entry):
        Schedule.objects.set("fetch", workers.fetch, Cron("@yearly", input=entry))
        return Schedule.objects.get(name="fetch").run_now()

    items = in_both(set_and_run)
    yield
    same([items[name].wait(0).result.account for name in BOTH], list(BOTH))
    with schema_context("public"):
        same(Schedule.objects.filter(name="fetch").count(), 2)


SCENARIOS = [
    an_items_readers_load_from_its_schema,
    every_thread_of_an_async_job_follows_its_context,
    an_atomic_job_writes_calls_back_and_enqueues_in_its_schema,
    all_parts_of_a_run_and_its_readers_keep_to_its_schema,
    a_correction_is_checked_in_the_letters_schema,
    the_check_before_a_deploy_decodes_in_each_schema,
    a_unique_key_is_its_tenants_own,
    work_of_a_deleted_tenant_or_schema_is_a_dead_letter,
    tasks_run_in_their_schema_and_show_to_no_other_tenant,
    the_queue_must_be_a_shared_app_only,
    a_schedule_is_its_tenants_own,
]
#: Those that use a second connection, which sees nothing of an open transaction.
COMMITTING = [
    a_job_has_its_enqueuers_tenant_on_each_alias,
    for_tenant_selects_one_tenants_items_and_runs,
    an_async_view_enqueues_and_waits_under_its_requests_tenant,
    the_dashboard_is_only_in_the_public_schema,
]
