"""The system check that lists the unfinished work which this code could not run."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

from django.core.checks import CheckMessage, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import Error as DatabaseError
from django.db import connections

from fractor_django.conf import config
from fractor_django.core.serialization.codec import on_trial
from fractor_django.core.text import printable
from fractor_django.middleware.chain import captured_values, chain, refuse_unclaimed
from fractor_django.middleware.tenancy import tenancy
from fractor_django.models import WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import DIALECTS, database
from fractor_django.store.backends.database import Database
from fractor_django.store.backends.schema import is_migrated
from fractor_django.store.reads import unfinished
from fractor_django.store.reads.sequences import Paged, Successes, Yields
from fractor_django.store.reads.unfinished import StoredJob
from fractor_django.store.reads.views import RunView, StoredRun
from fractor_django.workflow.drift import changed_options
from fractor_django.workflow.graph import Node, load_graph
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.states import JobState, Phase
from fractor_django.workflow.unwind import OWN

# A message may quote its value, so there could be as many as there are items.
MOST_REASONS = 5
_UNKNOWN = 'This code has no such name. If it was renamed, give the old name in was="...".'
# Where in a list msgspec found a misfit. Items that differ only in that share a line.
_INDEX = re.compile(r"\[\d+\](?=[^`]*`\.$)")
_ITEMS, _ELEMENTS, _RUNS = "work item(s)", "element(s)", "run(s)"
_CANNOT, _OLD_GRAPH = "could not run", "will go by their old graph"


def check_unfinished_work(databases: Collection[str] | None = None, **_: Any) -> list[CheckMessage]:
    """The check. It only warns, as `migrate` and the test runner run it and stop at an error."""
    try:
        alias = config().database
    except ImproperlyConfigured:
        return []
    if alias not in (databases or ()) or connections[alias].vendor not in DIALECTS:
        return []
    try:
        tables = tenancy().reader(None)(lambda: connections[alias].introspection.table_names())
        if WorkItem._meta.db_table not in tables:
            return []
        lines = _Findings(database()).lines()
    except DatabaseError as error:
        lines = [f"The unfinished work could not be read: {error}"]
    return [Warning(printable(line), id="fractor.W010") for line in lines]


class _Findings:
    """The counts of the work that could not run, by its name and the reason."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # A run's outputs are read as jobs read them, which needs this version's columns.
        self._migrated = is_migrated(db.connection)
        self._reasons: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)

    def lines(self) -> list[str]:
        self._look_at_items()
        for run, jobs in unfinished.runs(self._db, self._migrated):
            self._look_at_run(run, jobs)
        return [
            f"{count:,} unfinished {unit} of {name} {effect}. {reason}"
            for (name, unit, effect), reasons in sorted(self._reasons.items())
            for reason, count in reasons.most_common()
        ]

    def _look_at_items(self) -> None:
        typed = []
        for name, count in unfinished.item_counts(self._db):
            spec = registry.specs.get(name)
            if spec is None:
                self._note(name, _ITEMS, _UNKNOWN, count)
            elif spec.stored_type is not Any or _is_hook(spec):
                typed.append(name)
        for name, text, run_id, captured in unfinished.inputs(self._db, typed, self._migrated):
            if (spec := registry.specs.get(name)) is None:
                continue
            if not run_id:
                self._try(name, _ITEMS, _check_middleware, captured)
            if run_id and _is_hook(spec):
                # A hook's run has ended, so `_look_at_run` does not see its arguments.
                if self._migrated:
                    in_schema = tenancy().reader(captured)
                    self._try(name, _ITEMS, in_schema, _read_arguments, StoredRun.load(run_id))
            elif text is not None and not spec.follows_children:
                self._try(name, _ITEMS, tenancy().reader(captured), spec.decode_input, text)

    def _look_at_run(self, run: StoredRun, jobs: dict[str, StoredJob]) -> None:
        definition = registry.definition(run.name)
        if definition is None:
            self._note(run.name, _RUNS, _UNKNOWN)
            return
        graph, in_schema = load_graph(run.graph_json), tenancy().reader(run.captured_json)
        self._try(run.name, _RUNS, in_schema, _read_arguments, run)
        self._try(run.name, _RUNS, _check_middleware, run.captured_json)
        for hook in graph.hooks:
            if f"{run.name}.{hook}" not in registry.specs:
                self._note(f"{run.name}.{hook}", _RUNS, "This code has lost that hook.")
        for node in graph.nodes:
            job, name = jobs.get(node.name), f"{run.name}.{node.name}"
            if node.undo and name + OWN not in registry.specs:
                self._note(name + OWN, _RUNS, "This code has lost that undo.")
            if job is None or job.state not in (JobState.PENDING, JobState.RUNNING):
                continue
            spec = registry.specs.get(name)
            if spec is None:
                # A job that has begun is counted by its work items.
                if job.phase == Phase.WAITING:
                    self._note(name, _RUNS, _UNKNOWN)
                continue
            runs = self._try(name, _RUNS, in_schema, self._read_job, run, node, spec, jobs)
            if runs and (changed := changed_options(node, definition)):
                reason = (
                    f"This job's {', '.join(changed)} changed after they started. Let them end "
                    "before you deploy, or see that its code also works in the old graph."
                )
                self._note(name, _RUNS, reason, effect=_OLD_GRAPH)
            if job.unexpanded and spec.stored_type is not Any:
                for text in unfinished.unexpanded_elements(self._db, job.id):
                    self._try(name, _ELEMENTS, in_schema, spec.decode_input, text)

    def _read_job(
        self, run: StoredRun, node: Node, spec: JobSpec, jobs: dict[str, StoredJob]
    ) -> None:
        spec.check_shape(node)
        planning = jobs[node.name].phase in (Phase.WAITING, Phase.PLANNING)
        if node.each == "plan" and not node.source and planning:
            spec.required_each()
        if self._migrated:
            _read_needs(run, node, spec, jobs)

    def _try(self, name: str, unit: str, read: Callable[..., Any], *arguments: Any) -> bool:
        try:
            on_trial(read, *arguments)
        except DatabaseError:
            raise
        except Exception as error:
            # A record's own checks may raise anything.
            reason = _INDEX.sub("[*]", str(error) or repr(error))
            self._note(name, unit, reason[:1000])
            return False
        return True

    def _note(
        self, name: str, unit: str, reason: str, count: int = 1, effect: str = _CANNOT
    ) -> None:
        reasons = self._reasons[name, unit, effect]
        has_room = reason in reasons or len(reasons) < MOST_REASONS
        reasons[reason if has_room else "They have other values that do not fit."] += count


def _is_hook(spec: JobSpec) -> bool:
    return spec.workflow is not None and spec.job is None


def _check_middleware(captured_json: str | None) -> None:
    refuse_unclaimed(captured_values(captured_json).keys() - dict(chain()))


def _read_arguments(run: StoredRun) -> None:
    _ = RunView(run).arguments


def _read_needs(run: StoredRun, node: Node, spec: JobSpec, jobs: dict[str, StoredJob]) -> None:
    """Read what a job will be given, and the outputs of the finished jobs that it needs."""
    phase, view = jobs[node.name].phase, RunView(run, node.name)
    for need in node.needs:
        if jobs[need].state != JobState.SUCCEEDED or view.graph.by_name[need].child:
            continue
        if need != node.source:
            takes_it = spec.worker and len(node.needs) == 1 and not (node.each or spec.input)
            output = view.read_output(need, spec if takes_it else None)
            _exhaust(output if isinstance(output, Paged) else ())
        elif phase != Phase.OPEN and spec.stored_type is not Any:
            # The map is not open yet, so its elements are still only its source's output.
            if node.streams:
                sequence = Yields if node.each == "yields" else Successes
                _exhaust(sequence(jobs[need].id, str, spec.decode_input))
            else:
                _exhaust(map(spec.decode_input, view.listed_elements(need)))


def _exhaust(values: Iterable[Any]) -> None:
    deque(values, maxlen=0)
