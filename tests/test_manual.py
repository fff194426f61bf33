"""The README's example runs, the manual covers the public names, and users' code type-checks."""

import inspect
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import fractor_django
from fractor_django.conf import PoolSettings, QueueSettings, Settings
from fractor_django.testing import drain

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_readmes_first_workflow_runs(db, tmp_path, monkeypatch, own_registry):
    module = types.ModuleType("readme")
    monkeypatch.setitem(sys.modules, "readme", module)
    exec(python_blocks("README.md")[0], vars(module))
    own_registry.register(module.WordCount, "readme")
    (tmp_path / "a").write_text("one two three")
    run = module.WordCount(paths=[str(tmp_path / "a")] * 2).enqueue()
    drain()
    assert run.wait(0).output["total"] == 6


@pytest.mark.parametrize("name", fractor_django.__all__)
def test_a_public_name_has_a_docstring_and_a_place_in_the_reference(name):
    value = getattr(fractor_django, name)
    assert vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    assert f"`{name}`" in (ROOT / "docs/reference.md").read_text()


def test_every_setting_and_command_is_in_the_reference():
    names = [*Settings.__struct_encode_fields__, *PoolSettings.__struct_fields__]
    names += QueueSettings.__struct_fields__
    names += [path.stem for path in ROOT.glob("fractor_django/management/commands/fractor_*.py")]
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in names if f"| `{name}" not in reference] == []


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


USERS_CODE = """
from collections.abc import Iterator
from typing import assert_type

from fractor_django import LazyOutput, Priority, Supervisor, Work, Worker, WorkerPool, WorkResult


class Plain(Worker[int, str]):
    timeout = 30

    def process(self, work: Work[int]) -> str:
        return str(work.input)


class Wrapped(Worker[int, str]):
    def process(self, work: Work[int]) -> WorkResult[str] | str:
        return WorkResult(error="no", error_code="x") if work.input else WorkResult(result="yes")


class Awaiting(Worker[int, str]):
    async def process(self, work: Work[int]) -> str:
        return ""


class Yielding(Worker[str, int]):
    def process(self, work: Work[str]) -> Iterator[int]:
        yield 1


class Typed(Workflow):
    path: str
    size: int = 1

    numbers = job(Yielding, input=lambda ctx: ctx.arguments.path)
    texts = job(Plain, each=numbers, tolerate=True)

    @job
    def alone(self, ctx: Context) -> float:
        return 1.0

    @job(needs=[texts, alone])
    def report(self, ctx: Context) -> str:
        assert_type(ctx.output[self.texts], LazyOutput[str])
        return ctx.output[self.texts][0]


Plain.enqueue(1, priority=Priority.HIGH, delay=5).wait(timeout=1)
assert_type(Typed(path="a").enqueue().wait().output[Typed.report], str)
Supervisor([WorkerPool(Plain, processes=2)]).add_work_items(Work(n) for n in range(3))
Plain.enqueue("one")  # wrong
Plain.enqueue_many(["one"])  # wrong
Typed(path=1)  # wrong
Typed.enqueue(path="a")  # wrong
Typed(paht="a", path="a")  # wrong
"""


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_users_code_passes_mypy_and_a_wrong_input_does_not(tmp_path):
    pytest.importorskip("mypy")
    source = python_blocks("README.md")[0] + USERS_CODE
    (tmp_path / "users.py").write_text(source)
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\nmypy_path = {ROOT}\n")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "users.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"^users\.py:(\d+): error", output, re.M)}
    wrong = {at for at, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, output
