"""Builds each kind of job around one body, with options on its worker, job, `Meta` or `enqueue`."""

from dataclasses import dataclass, field
from typing import Any

from fractor_django import Context, Work, Worker, Workflow, current_context, job
from fractor_django.models import Place, WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.testing import drain
from tests.integration.deploys.versions import flow
from tests.sample.models import Entry

#: The kinds that `docs/options.md` has columns for, by the `Kind` of their work items.
KINDS = {
    "work": [
        *("alone", "in memory", "method", "worker job", "method map", "worker map"),
        *("child run", "child map"),
    ],
    "batch": ["method map", "worker map"],
    "plan": ["plan"],
    "fallback": ["fallback"],
    "hook": ["hook"],
    "undo": ["undo"],
    "undo_child": [],  # It calls nothing, so no option binds it.
}


@dataclass
class Call:
    """What one call of the body saw."""

    ctx: Any
    value: Any
    lanes: int
    #: How many items of its job, or child runs, were under way.
    under_way: int
    #: How many places runs had in limits.
    places: int


@dataclass
class Trial:
    kind: str
    holder: str
    deploy: Any
    options: dict
    raises: type | None = None
    #: More options for the job, and whether it takes the output of `texts`.
    beside: dict = field(default_factory=dict)
    takes_text: bool = False
    calls: list = field(default_factory=list)

    def body(self, value=None):
        ctx, items = current_context(), WorkItem.objects
        under_way = items.filter(name__endswith=".it", state__in=["ready", "running"]).count()
        under_way += WorkflowRun.objects.filter(parent__isnull=False, finished_at=None).count()
        lanes = items.get(pk=ctx.claim.id).lanes
        self.calls.append(Call(ctx, value, lanes, under_way, Place.objects.count()))
        Entry.objects.create(number=1)
        if self.raises:
            raise self.raises
        return 1

    def on(self, holder):
        return dict(self.options) if self.holder == holder else {}

    def install(self, name="it", title=None):
        """Register the code, with its job called `name` and its class `title`."""
        self.cls = self._worker() if self.kind == "alone" else self._workflow(name)
        self.cls.__name__ = title or self.cls.__name__
        self.deploy(self.cls)

    def enqueue(self):
        options = self.on("enqueue")
        if self.kind != "alone":
            return self.cls().enqueue(**options)
        item = self.cls.enqueue(1, **options)
        if self.takes_text:
            WorkItem.objects.update(input_json='"7"')
        return item

    def run(self):
        self.install()
        self.row = self.enqueue()
        drain()
        self.row.refresh_from_db()
        return self

    def _worker(self):
        members = self.on("Worker")
        defaults = {key[5:]: members.pop(key) for key in list(members) if key.startswith("Work.")}
        own_work = type("OwnWork", (Work,), defaults)

        class Subject(Worker[int, int]):
            def process(_, work: own_work):
                return self.body(work.input)

        for name, value in members.items():
            setattr(Subject, name, value)
        return Subject

    def _workflow(self, name):
        kind, members = self.kind, {"Meta": type("Meta", (), self.on("Meta"))}
        is_map = kind in ("method map", "worker map", "child map", "fallback", "plan")
        options, elements, text = {}, [1, 2], "7"

        def method(_, ctx: Context[int]) -> int:
            return self.body(ctx.each_value if is_map else None)

        class Child(Workflow):
            n: int = 0
            inner = job(lambda child, ctx: self.body(child.n))

        class Idle(Worker[int, int]):
            def process(_, work):
                if kind == "fallback":
                    raise LookupError
                return 1

        class Untyped(Worker):
            process = Idle.process

        self.child = Child
        if kind.startswith("child"):
            target, elements, text = Child, [Child(n=1), Child(n=2)], {"n": "7"}
        elif kind.startswith("method"):
            target = method
        elif kind.startswith("worker"):
            target = self._worker()
        else:
            target = Untyped if self.holder == "Worker" else Idle
        if kind == "fallback":
            options["fallback"] = self._worker()
        elif kind == "plan":
            options["when"] = lambda ctx: self.body()
        elif kind == "hook":
            members["on_success"] = lambda _, run: self.body()
        if is_map:
            options["each"] = lambda ctx: elements
        if self.takes_text:
            members["texts"] = job(lambda _, ctx: [text] if is_map else text)
            options["each" if is_map else "needs"] = "texts"
        if "needs" in (options := options | self.beside | self.on("job")):
            members["skipped"] = job(lambda _, ctx: None, when=lambda ctx: False)
        if options.get("input") is seven and target is Child:
            options["input"] = lambda ctx: Child(n=7)
            elements = [1, 2]
        members[name] = job(target, **options)
        if kind == "undo":
            members["back"] = members[name].undo(lambda _, ctx, result: self.body())
            members["fails"] = job(lambda _, ctx: 1 / 0, needs=name)
        return flow(**members)

    @property
    def name(self):
        return registry.name_of(self.cls)


def seven(ctx):
    return 7
