"""The examples in the manual of 0.1.0 run on this version."""

import os
import re
import shutil
import subprocess
import sys
import types
from functools import partial

import django
import pytest
from django.conf import settings as django_settings

from fractor_django import conf
from fractor_django.testing import drain

pytestmark = pytest.mark.any_database

#: What the examples leave to the reader.
PRELUDE = """
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import product
from django.contrib.auth.models import Group as Photo
from django.test import TestCase
from django.urls import include, path
from fractor_django import *
from fractor_django.models import WorkItem
from fractor_django.testing import drain

Thumb = Row = CustomerData = str
REGIONS, KINDS, EMPTY = ["north", "south"], ["a", "b"], [("south", "b")]
photo = Photo.objects.create(name="photo")
shrink = lambda photo: photo.name.upper()

def finish(work):
    started = work.enqueue() if isinstance(work, Workflow) else work
    drain(raise_errors=True, skip_waits=True)
    return started.wait(0)
"""
RESIZE = """
class Resize(Worker[Photo, Thumb]):
    def process(self, work): return shrink(work.input)
register(Resize)
"""
IMPORT = """
@dataclass
class Report:
    loaded: int
    rejected: int
class Extract(Worker[str, Iterator[str]]):
    def process(self, work): yield from "1x23"
class Load(Worker[str, None]):
    def process(self, work): pass
clean = lambda row, as_of: str(int(row))
"""
#: For each page, a program in which `{0}` is its first example and `{0.head}` a part of that.
#: An example's `wait(timeout=...)` drains the queue first, in place of a supervisor.
PROGRAMS = {
    "README.md": """
INSTALLED_APPS = []
{0}{1}{2}
register(WordCount, SumSquares)
assert finish(WordCount(paths=[os.devnull])).output["total"] == 0
assert finish(SumSquares(numbers=[1, 2, 3])).output["total"] == 14
""",
    "docs/autoscaling.md": """
{0.head}
Deployment.count, Deployment.__str__ = lambda self: 3, lambda self: "web"
{0.tail}
assert (scaler.desired_count(400), decision.target) == (4, 2)
""",
    "docs/dashboard.md": "{0}\nconfigure(FRACTOR)",
    "docs/deployment.md": """
{0}
configure(FRACTOR)
import logging
text = {{{1}}}["formatters"]["jobs"]["format"]
assert logging.Formatter(text).format(logging.getLogger().makeRecord("", 20, "", 0, "a", (), None))
""",
    "docs/migrating.md": """
{0}{1}
configure(FRACTOR)
from django.utils.module_loading import import_string
import_string(Q_CLUSTER["broker_class"])
shared_task = lambda **options: lambda function: function
{2}{3}
register(Resize)
assert finish(Resize.enqueue(photo)).success
""",
    "docs/queues.md": RESIZE
    + """
photos = [photo] * 2
{0}
assert (result.result, count) == ("PHOTO", 2)
@dataclass
class Bill:
    tenant: str
Receipt = str
{1}
    def process(self, work): return work.input.tenant
class Rows(Workflow):
    @job(each=lambda ctx: ["x"])
    def transform(self, ctx): return int(ctx.each_value)
register(ChargeCard, Rows)
assert finish(ChargeCard.enqueue(Bill("acme"))).result == "acme"
run, corrected = Rows().enqueue(), "7"
drain()
{2}
assert list(finish(run).output["transform"]) == [7]
""",
    "docs/schedules.md": """
{0}
    @job
    def write(self, ctx): pass
Cleanup.process = lambda self, work: None
from datetime import UTC, datetime
slot = DailyReport.Meta.schedules[0].next_slot(datetime(2027, 1, 2, tzinfo=UTC))
register(DailyReport)
assert finish(DailyReport(**DailyReport.Meta.schedules[0].input(slot))).arguments.day.day == 4
assert Cleanup.schedules[0].next_slot(slot).hour == 3
""",
    "docs/tasks.md": """
{0}
from fractor_django.integrations.tasks.api import base
from fractor_django.integrations.tasks.backend import worker_for
settings.TASKS = TASKS
worker_for("default")
{1}
drain(raise_errors=True)
result.refresh()
assert result.status == base.TaskResultStatus.SUCCESSFUL
""",
    "docs/testing.md": IMPORT
    + """
from django.core import mail
from fractor_django import testing
class SendReceipt(Worker[int, None]):
    def process(self, work): mail.send_mail("Thanks", "", None, ["a@example.com"])
class ImportCustomers(Workflow):
    paths: list[str]
    @job
    def report(self, ctx) -> Report: return Report(3, 0)
register(SendReceipt, ImportCustomers)
place_order = lambda: SendReceipt.enqueue(7).input
DATABASES, BASE_DIR = {{"default": {{}}}}, settings.BASE_DIR
{0}{1}{2}
CheckoutTests().test_a_receipt_is_sent()
test_an_import_is_reported(testing)
""",
    "docs/workers.md": """
{0}
class Returns(Worker):
    def process(self, work):
        {1.first}
class Raises(Worker):
    def process(self, work):
        {1.last}
class QuotaExceeded(Exception): pass
{2}
register(Resize, Returns, Raises)
assert finish(Resize.enqueue(photo)).result == "PHOTO"
items = Returns.enqueue(), Raises.enqueue()
drain()
assert [item.wait(0).error_code for item in items] == ["unknown_customer", "declined"]
assert WorkResult(error=QuotaExceeded()).error_category == "resource"
""",
    "docs/workflows.md": IMPORT
    + """
{0.head}
register(ImportCustomers)
{0.tail}
assert run.output["report"] == Report(3, 1)
class ShipOrder(Workflow):
    order: int
    @job
    def dispatch(self, ctx): return self.order
class Report(Workflow):
    region: str
    @job
    def name(self, ctx): return self.region
class Everything(Workflow):
    order: int
    @job
    def pay(self, ctx): pass
{1.indented}
        return Decimal(1)
{2.indented}
register(ShipOrder, Report, Everything)
output = finish(Everything(order=7)).output
assert (sum(output["total"]), output["ship"]["dispatch"]) == (3, 7)
assert [each["name"] for each in output["regions"]] == REGIONS
""",
}


class Example(str):
    """A block of code, with the parts of it that a program can name."""

    #: All before its last paragraph, and that paragraph.
    head = property(lambda self: self.rpartition("\n\n\n")[0])
    tail = property(lambda self: self.rpartition("\n\n\n")[2])
    first = property(lambda self: self.splitlines()[0])
    last = property(lambda self: self.splitlines()[-1])
    indented = property(lambda self: re.sub(r"(?m)^(?=.)", "    ", self))


def examples(page):
    return list(map(Example, re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)))


def run_python(folder, *arguments, **variables):
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(django_settings.BASE_DIR), **variables}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_example_is_run_here(first_release):
    for page in [first_release / "README.md", *first_release.glob("docs/*.md")]:
        name = str(page.relative_to(first_release))
        if name not in ("docs/in-memory.md", "docs/tutorial.md"):
            used = set(re.findall(r"\{(\d)[.}]", PROGRAMS.get(name, "")))
            assert len(used) == len(examples(page)), name


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_pages_examples_run(db, first_release, page, own_registry, settings, monkeypatch):
    def register(*classes):
        for each in classes:
            own_registry.register(each, "manual")

    def configure(value):
        settings.FRACTOR = value
        conf.config()

    def drained(work):
        drain()
        return work

    source = PROGRAMS[page].format(*examples(first_release / page))
    source = re.sub(r"(\w+)\.wait\(timeout=", r"drained(\1).wait(timeout=", source)
    if django.VERSION < (6,):
        source = source.replace("django.tasks", "django_tasks")
    module = types.ModuleType("old_manual")
    vars(module).update(register=register, configure=configure, drained=drained, settings=settings)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setenv("METRICS_TOKEN", "token")
    exec(PRELUDE + source, vars(module))


@pytest.mark.slow
def test_the_in_memory_examples_run(first_release, tmp_path):
    script, server, reports = examples(first_release / "docs/in-memory.md")
    refill = Example("supervisor.add_work_items(Work(n) for n in range(3))\n")
    parts = [script, server.indented, refill.indented, reports.indented]
    (tmp_path / "squares.py").write_text("".join(["from fractor_django import *\n", *parts]))
    assert "998001 []" in run_python(tmp_path, "squares.py")


@pytest.mark.slow
def test_the_tutorials_import_runs(first_release, tmp_path):
    """Its examples are parts of the demo's app, of which this takes the workflow and the model."""
    shutil.copytree(first_release / "project", tmp_path / "project")
    with (tmp_path / "project/settings.py").open("a") as file:
        file.write("INSTALLED_APPS = ['fractor_django', 'project.customers']\n")
        file.write("MIDDLEWARE, ROOT_URLCONF = [], None\n")
    manage = partial(
        run_python, tmp_path, "-m", "django", DJANGO_SETTINGS_MODULE="project.settings"
    )
    manage("migrate")
    manage("fractor_run", "ImportCustomers", "paths=project/customers/samples/shop.csv")
    manage("fractor_worker", "--burst", "--processes", "1")
    assert "report" in manage("fractor_status", "1", "--check")
