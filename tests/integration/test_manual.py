"""The README's example runs, the manual covers the public names, and users' code type-checks."""

import ast
import inspect
import json
import re
import shutil
import subprocess
import sys
import textwrap
import types
from dataclasses import dataclass
from enum import EnumType
from functools import cache, cached_property
from pathlib import Path

import pytest
from django.db.models import Model
from django.dispatch import Signal

import fractor_django
from fractor_django import models, signals, testing
from fractor_django.conf import PoolSettings, QueueSettings, Settings
from fractor_django.testing import drain

pytestmark = pytest.mark.any_database

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
REFERENCE = (ROOT / "docs/reference.md").read_text()
PUBLIC = {
    name: getattr(module, name)
    for module in (fractor_django, models, testing)
    for name in module.__all__
} | {name: value for name, value in vars(signals).items() if isinstance(value, Signal)}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_readmes_examples_run(db, capsys, tmp_path, monkeypatch, own_registry):
    module = types.ModuleType("readme")
    monkeypatch.setitem(sys.modules, "readme", module)
    exec("".join(python_blocks("README.md")[1:]), vars(module))
    own_registry.register(module.greet.worker, "readme")
    module.greet.enqueue("Ada")
    own_registry.register(module.WordCount, "readme")
    (tmp_path / "a").write_text("one two three")
    run = module.WordCount(paths=[str(tmp_path / "a")] * 2).enqueue()
    drain()
    assert run.wait(0).output["total"] == 6
    assert capsys.readouterr().out == "Hello, Ada!\n"


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_and_its_methods_and_properties_have_docstrings(name):
    assert undescribed(name, PUBLIC[name]) == []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_and_its_members_are_on_the_pages_that_the_reference_gives(name):
    assert unmentioned(name, PUBLIC[name]) == []


def test_a_member_without_a_docstring_or_a_place_is_noticed():
    @dataclass
    class Queue(fractor_django.Workflow):
        colour: str

        def drain(self):
            self.drained = True

        @property
        def depth(self):
            pass

    assert undescribed("Queue", Queue) == ["Queue", "depth", "drain"]
    assert {"colour", "depth", "drain", "drained"} <= set(unmentioned("Queue", Queue))


def undescribed(name, value):
    code = {
        member: definition
        for member, definition in members(value).items()
        if inspect.isroutine(definition) or isinstance(definition, property | cached_property)
    }
    missing = [member for member, definition in code.items() if not definition.__doc__]
    return sorted(missing if is_described(name, value) else [name, *missing])


def is_described(name, value):
    if isinstance(value, Signal):
        return re.search(rf"^#: .+\n{name} = ", inspect.getsource(signals), re.M)
    # Dataclasses and models without a docstring are given their signature as one.
    return value.__doc__ and not value.__doc__.startswith(f"{name}(")


def unmentioned(name, value):
    """What is neither on the reference's lines about `name`, nor on a page that they link to."""
    lines = [line for line in REFERENCE.splitlines() if f"`{name}`" in line]
    links = re.findall(r"\]\(([\w-]+\.md)", "\n".join(lines))
    text = "\n".join([*lines, *((ROOT / "docs" / page).read_text() for page in links)])
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.S))))
    if isinstance(value, EnumType):
        return [each for each in (name, *value.__members__) if not {each, each.lower()} & words]
    internal = any(line.startswith("The other models are the engine's own") for line in lines)
    return sorted({name, *(() if internal else members(value))} - words)


def members(value):
    """The public methods and attributes that our code gives to a class, and to a model's rows."""
    if not inspect.isclass(value):
        return {}
    bases = value.__mro__
    if issubclass(value, Model):
        bases += type(value.objects.all()).__mro__
    found = {}
    for base in bases:
        if base.__module__.startswith(("fractor_django.", __name__)):
            for name in sorted(declared_names(base)):
                definition = getattr(base, name, None)
                # A queryset's method may share its name with the model's.
                if name not in found or not definition.__doc__:
                    found[name] = definition
    djangos = {"Meta", "objects", "db", "filter"} if issubclass(value, Model) else set()
    return {name: each for name, each in found.items() if name[0] != "_" and name not in djangos}


@cache
def declared_names(cls):
    """Read from the source, which also shows what is set on instances, and not what Django adds."""
    [body] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    names = set()
    for statement in body.body:
        if hasattr(statement, "name"):
            names.add(statement.name)
        for node in ast.walk(statement):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    names.add(name)
                case ast.Name(name, ast.Store()) if not hasattr(statement, "name"):
                    names.add(name)
    return names


def test_every_setting_and_command_is_in_the_reference():
    names = [*Settings.__struct_encode_fields__, *PoolSettings.__struct_fields__]
    names += QueueSettings.__struct_fields__
    names += [path.stem for path in ROOT.glob("fractor_django/management/commands/fractor_*.py")]
    assert [name for name in names if f"| `{name}" not in REFERENCE] == []


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def test_the_index_has_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", (ROOT / "docs/README.md").read_text(), re.M)
    assert sorted([*listed, "README.md"]) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


USERS_CODE = """
from collections.abc import Iterator
from typing import assert_type

from fractor_django import Queue
from fractor_django import LazyOutput, Priority, Supervisor, Work, Worker, WorkerPool, WorkResult
from fractor_django import worker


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


@worker
def greet(name: str, times: int = 1) -> str:
    return name * times


@worker(queue="mail", retry=Retry(attempts=2))
async def measure(text: str) -> int:
    return len(text)


@worker
def spell(word: str) -> Iterator[str]:
    yield from word


@worker
def check(number: int) -> WorkResult[float]:
    return WorkResult(1.0)


class OfFunctions(Workflow):
    letters = job(spell, input=lambda ctx: "word")
    sizes = job(measure, each=letters)
    hello = job(greet, input=lambda ctx: {"name": "a"}, fallback=greet)


async def function_view() -> None:
    item = await measure.using(delay=1).aenqueue("a")
    assert_type((await item.await_result()).result, int | None)
    assert_type(await measure("a"), int)
    await measure.aenqueue(1)  # wrong


assert_type(greet("a"), str)
assert_type(greet.enqueue("a", times=2).wait().result, str | None)
assert_type(spell.enqueue("a").wait().result, list[str] | None)
assert_type(check.enqueue(1).result, float | None)
assert_type(Plain.enqueue(1).wait().result, str | None)
assert_type(Yielding.enqueue("a").wait().result, list[int] | None)
output = OfFunctions().enqueue().wait().output
assert_type(output[OfFunctions.letters], LazyOutput[str])
assert_type(output[OfFunctions.sizes], LazyOutput[int])
assert_type(output[OfFunctions.hello], str)
WorkerPool(greet)
greet.enqueue(1)  # wrong
greet.enqueue("a", time=2)  # wrong
greet.using(delay=5).enqueue()  # wrong
greet.using(dely=5)  # wrong
worker(timeout="long")  # wrong


async def view() -> None:
    item, run = await Plain.aenqueue(1), await Typed(path="a").aenqueue()
    assert_type(await item.acancel(kill=True), bool)
    assert_type(await Queue().asize(most=5), int)
    assert_type(await (await run.arerun_from(Typed.report)).aoutput(Typed.report), str)
    async for text in await (await run.await_result()).aoutput(Typed.texts):
        assert_type(text, str)
    await item.acancel(kil=True)  # wrong
    await Queue().asize("5")  # wrong
    await Plain.aenqueue_many(["one"])  # wrong


Plain.enqueue("one")  # wrong
Plain.enqueue_many(["one"])  # wrong
Typed(path=1)  # wrong
Typed.enqueue(path="a")  # wrong
Typed(paht="a", path="a")  # wrong

from fractor_django.core.backend import backend

backend().cancel_run(Typed(path="a").enqueue(), kill=True)
backend().cancel_run(Plain.enqueue(1), kill=True)  # wrong
backend().enqueue(Typed, 1, {})  # wrong
"""


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_users_code_passes_a_type_checker_and_a_wrong_input_does_not(tmp_path, checker):
    source = python_blocks("README.md")[2] + USERS_CODE
    (tmp_path / "users.py").write_text(source)
    if checker == "mypy":
        pytest.importorskip("mypy")
        (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\nmypy_path = {ROOT}\n")
        command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "users.py"]
    else:
        if not shutil.which("pyright"):
            pytest.skip("needs pyright")
        (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
        command = ["pyright", "--pythonpath", sys.executable, "users.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"users\.py:(\d+):(?:\d+ -)? error", output)}
    wrong = {at for at, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, output
