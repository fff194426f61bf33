"""What the application's processes do. A test calls each through `manage.py shell`."""

from datetime import date
from decimal import Decimal

from fractor_django import Queue
from fractor_django.models import DeadLetter, WorkflowRun, WorkItem

from . import workflows as shop

BILL = shop.Bill(date(2026, 2, 3), Decimal("1.50"))


def store_work():
    Queue("paused").pause()
    shop.Double.enqueue(BILL)
    shop.Double.enqueue(BILL, queue="paused", unique_key="twin")
    shop.Double.enqueue(BILL, delay=3000)
    shop.Version.enqueue(delay=3000).cancel()
    shop.Limited.enqueue_many(range(3))
    shop.Rated.enqueue_many(["acme"] * 2)
    for worker in (shop.Resumable, shop.Refused, shop.Retried):
        worker.enqueue()
    shop.Import(size=12).enqueue(unique_key="import")
    shop.Wide().enqueue()
    shop.Parent(words=["first", "waits", "last"]).enqueue()
    shop.Parent(words=["fails"]).enqueue()
    shop.Tolerant().enqueue()


def enqueue_in_every_way():
    shop.Version.enqueue()
    shop.Version.enqueue(delay=0.1, expires=3000)
    shop.Version.enqueue_many([None] * 2)
    shop.Limited.enqueue_many(range(2))
    shop.Rated.enqueue("acme")
    twins = [shop.Version.enqueue(unique_key="twin", queue="paused") for _ in range(2)]
    twins += [shop.Import(size=7).enqueue(unique_key="twin", queue="paused") for _ in range(2)]
    assert [each.created for each in twins] == [True, False] * 2


def resume_work():
    assert shop.VERSION == "new"
    assert not shop.Double.enqueue(BILL, unique_key="twin").created
    assert not shop.Import(size=12).enqueue(unique_key="import").created
    assert Queue("paused").is_paused()
    Queue("paused").resume()
    assert DeadLetter.objects.filter(name="Refused").replay() == 1
    assert DeadLetter.objects.filter(name="Tolerant").replay() == 1
    assert WorkflowRun.objects.get(name="shop.Parent", state="failed").replay()
    for item in WorkItem.objects.filter(state="scheduled"):
        item.run_now()


def check_results():
    doubled = shop.Bill(BILL.day, Decimal(3))
    assert results(shop.Double) == [doubled] * 3
    assert results(shop.Resumable) == [["old", "new"]]
    assert results(shop.Limited) == ["new"] * 3
    assert results(shop.Rated) == ["old", None]
    assert outputs(shop.Import, "total") == [sum(range(12))]
    assert outputs(shop.Wide, "total") == [sum(n * n // 2 for n in range(2500))]
    assert outputs(shop.Parent, "join") == [["first", "waits", "last"], ["fails"]]
    assert list(*outputs(shop.Tolerant, "check")) == [0, 1, 2]


def results(worker):
    items = WorkItem.objects.filter(name=f"shop.{worker.__name__}")
    return [item.result for item in items.order_by("id")]


def outputs(workflow, job):
    runs = WorkflowRun.objects.filter(name=f"shop.{workflow.__name__}")
    return [run.output[job] for run in runs.order_by("id")]
