"""Runs and their jobs, locked and loaded for one transaction."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any

from fractor_django.core.policies.limit import UNKEYED
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import column_kinds, select_list, table_of
from fractor_django.workflow import nearby
from fractor_django.workflow.advance import Tally
from fractor_django.workflow.drift import changed_refresh, jobs_with_undo, with_nodes
from fractor_django.workflow.graph import Graph, Node, load_graph
from fractor_django.workflow.states import RUN_ENDS, Kind, RunState, UndoCause

from .insert import NewItem
from .outcomes import Claim


@dataclass(slots=True)
class JobRow(Tally):
    """The columns of a job that settling reads and writes."""

    id: int = 0
    #: How many of `total` are still in pages, and are not work items yet.
    unexpanded: int = 0
    #: Whether the job takes no more values from its source, which was refreshed meanwhile.
    detached: bool = False
    stale_children: int = 0
    #: Whether the job's succeeded items have been deleted, or are about to be.
    pruned: bool = False


job_values = attrgetter(*column_kinds(JobRow))


@dataclass(slots=True)
class _RunColumns:
    """The columns of a run that settling reads."""

    id: int
    name: str
    state: str
    queue: str
    priority: int
    due_at: float
    root_id: int | None
    parent_id: int | None
    parent_item_id: int | None
    fair_key: str | None
    limits_json: str | None
    held_by: str | None
    reopened: bool
    debounced: bool | None


@dataclass(slots=True)
class RunRow(_RunColumns):
    """A run with its graph and its jobs."""

    graph: Graph
    # The next six are the marks that settling changes, in the columns of their names.
    undoable: bool | None = None
    undoing: str | None = None
    resuming: bool | None = None
    undo_item_id: int | None = None
    watched: bool | None = None
    steady: bool | None = None
    #: The marks as they are stored.
    stored_marks: tuple[Any, ...] = (None,) * 6
    #: Set while `jobs` has only some jobs: those of them whose items are being recorded.
    touched: Collection[str] = ()
    #: Its jobs, and while it is undone the parts that `workflow/unwind.py` describes.
    jobs: dict[str, JobRow] = field(default_factory=dict)
    #: By id, the values of each job as they are stored. Only a job that differs is written.
    stored_jobs: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    #: Set only while the run's first work items are made.
    expires_at: float | None = None
    #: Of a child run: whether it was stale when it last ended, as its parent has counted it.
    ended_stale: bool = False
    #: Of a child run that is being settled: whether it waits for an ancestor's `Meta.limit`.
    behind_ancestor: bool = False

    @property
    def undos(self) -> frozenset[str]:
        """The names of its jobs that have an undo."""
        return jobs_with_undo(self.graph.text, registry.definition(self.name))

    @property
    def was_cancelled(self) -> bool:
        """True also while its undos hold back its end, or have made that a failure."""
        return self.state == RunState.CANCELLED or self.undoing not in (None, UndoCause.FAILED)

    @property
    def stale(self) -> bool:
        return any(job.stale or job.stale_children for job in self.jobs.values())

    @property
    def has_pruned_jobs(self) -> bool:
        return any(job.pruned for job in self.jobs.values())

    def __str__(self) -> str:
        return f"{self.name} #{self.id}"

    def new_item(self, node: Node | str, **own: Any) -> NewItem:
        """An item of one of this run's jobs, or of the named hook, with all that it inherits."""
        name, queue, priority = node, self.queue, self.priority
        if isinstance(node, Node):
            name, queue, own["job_id"] = node.name, node.queue or queue, self.jobs[node.name].id
            priority = priority if node.priority is None else node.priority
        is_work = own.get("kind", Kind.WORK) in (Kind.WORK, Kind.BATCH)
        spec = registry.specs.get(name := f"{self.name}.{name}")
        fair_key = UNKEYED if spec and spec.fair_by and is_work else self.fair_key
        return NewItem(name, queue, priority, run_id=self.id, fair_key=fair_key, **own)


class LockedRuns:
    """The runs that a transaction has locked, with notes of what has happened to their items."""

    def __init__(
        self, db: Database, run_ids: Iterable[int | None] = (), ending: Iterable[Claim] = ()
    ) -> None:
        """If only the claims in `ending` are to change, a large run is loaded only near them."""
        self.db = db
        self.runs: dict[int, RunRow] = {}
        #: By job: the items that have succeeded, and how many claims have ended.
        self.successes: dict[int, list[int]] = defaultdict(list)
        self.claims_ended: Counter[int] = Counter()
        #: The jobs with a replayed item, which stays blocked until the job is settled.
        self.replayed_jobs: set[int | None] = set()
        #: The runs that this transaction has cancelled.
        self.cancelled: set[int] = set()
        self._jobs: dict[int, JobRow] = {}
        self._unsettled: set[int] = set()
        if wanted := {run_id for run_id in run_ids if run_id is not None}:
            for run in _load_runs(db, wanted, lock=True, ending=ending):
                self.adopt(run)

    def include(self, run_ids: Collection[int]) -> None:
        """Have these runs settled too. Their trees must be locked already."""
        if missing := set(run_ids) - self.runs.keys():
            for run in _load_runs(self.db, missing):
                self.adopt(run)
        for run in [self.runs[run_id] for run_id in run_ids if run_id in self.runs]:
            self._unsettled.add(run.id)
            self.load_whole(run)

    def load_whole(self, run: RunRow) -> None:
        if run.touched:
            self.load(run, run.graph.by_name)
            run.touched = ()

    def load(self, run: RunRow, names: Iterable[str]) -> None:
        """Add these jobs to a run that has only some."""
        self._jobs.update((job.id, job) for job in _load_jobs(self.db, run, names))

    def adopt(self, run: RunRow, settle: bool = True) -> None:
        self.runs[run.id] = run
        self._jobs.update((job.id, job) for job in run.jobs.values())
        if settle:
            self._unsettled.add(run.id)

    def lineage(self, run_id: int | None) -> Iterator[RunRow]:
        """A run, and then its ancestors, each to be settled. Nothing, if it has been pruned."""
        while run_id is not None:
            self.include([run_id])
            if (run := self.runs.get(run_id)) is None:
                return
            yield run
            run_id = run.parent_id

    def job(self, job_id: int | None) -> JobRow:
        """The counts to change. A hook or a worker on its own gets ones that go nowhere."""
        return self._jobs.get(job_id or 0) or JobRow()

    def attempted(self, job_id: int | None, count: int = 1, started: bool = True) -> None:
        """Note that claims have ended. `started` is false where they ran none of the job's work."""
        if started:
            self.job(job_id).started = True
        self.claims_ended[job_id or 0] += count

    def succeeded(self, job_id: int | None, item_ids: list[int]) -> None:
        if job_id is not None:
            self.job(job_id).succeeded += len(item_ids)
            self.successes[job_id] += item_ids
            self.attempted(job_id, len(item_ids))

    def count_dead(self, job_id: int | None, tolerated: bool, count: int) -> None:
        job = self.job(job_id)
        job.dead += count
        job.intolerable += 0 if tolerated else count


_MARKS = {
    "undoable": "bool",
    "undoing": "text",
    "resuming": "bool",
    "undo_item_id": "int",
    "watched": "bool",
    "steady": "bool",
}
_marks = attrgetter(*_MARKS)
# A steady run's graph is large, so each process reads it only once.
_RUNS = f"""SELECT {select_list(_RunColumns)}, {", ".join(_MARKS)},
                   CASE WHEN steady THEN '' ELSE graph_json END FROM fractor_run"""
_SAVE_MARKS = f"""
    UPDATE fractor_run AS run SET {", ".join(f"{name} = r.{name}" for name in _MARKS)}
    FROM {table_of({"id": "int"} | _MARKS)} AS r WHERE run.id = {{looked_up:r.id}}"""
_JOB_TIMES = {"started": "started_at IS NOT NULL", "readable": "readable_at IS NOT NULL"}
_JOB = f"run_id, name, {select_list(JobRow, unexpanded='unmade', **_JOB_TIMES)}"
_JOBS = f"SELECT {_JOB} FROM fractor_job WHERE run_id {{in_ids}}"
# A look-up for each name: the planner may think that a run has few jobs, and read them all.
_NAMED_JOBS = f"""SELECT {_JOB} FROM fractor_job WHERE id {{in_query}}(
    SELECT (SELECT id FROM fractor_job WHERE run_id = r.run AND name = r.job)
    FROM {{rows: run int, job text}} AS r){{end_query}}"""
_COPIED = [name for name in column_kinds(JobRow) if name not in ("id", "unexpanded", *_JOB_TIMES)]
_SAVE_JOBS = f"""
    UPDATE fractor_job AS job
    SET {", ".join(f"{name} = r.{name}" for name in _COPIED)}, unmade = r.unexpanded,
        started_at = CASE WHEN r.started THEN coalesce(job.started_at, {{now}})
                          WHEN r.phase <> 'waiting' THEN job.started_at END,
        readable_at = CASE WHEN r.readable THEN coalesce(job.readable_at, {{now}}) END,
        finished_at = CASE WHEN r.state IN ('pending', 'running') THEN NULL
                           ELSE coalesce(job.finished_at, {{now}}) END
    FROM {table_of(column_kinds(JobRow))} AS r WHERE job.id = {{looked_up:r.id}}"""
_LOCK_TREES = f"""{_RUNS} WHERE id {{in_query}}(
    SELECT coalesce(root_id, id) FROM fractor_run WHERE id {{in_ids}}){{end_query}}
    ORDER BY id {{lock}}"""


def lock_trees(db: Database, run_ids: Collection[int]) -> None:
    """Lock the root run of each of these runs."""
    db.rows(_LOCK_TREES, list(run_ids))


def _load_runs(
    db: Database, run_ids: set[int], lock: bool = False, ending: Iterable[Claim] = ()
) -> Iterable[RunRow]:
    roots: list[Any] = []
    if lock:
        db.later(_LOCK_TREES, list(run_ids), then=roots.extend)
    # A lone run's jobs are asked for along with its lock, which saves a round trip.
    ending = list(ending) if len(run_ids) == 1 else ending
    early, are_all = _likely_jobs(db, ending) if len(run_ids) == 1 else ([], False)
    db.flush()
    rows = [row for row in roots if row[0] in run_ids]
    # Child runs are read by a new statement, which sees what the lock's last holder wrote.
    if rest := run_ids - {row[0] for row in rows}:
        rows += db.rows(_RUNS + " WHERE id {in_ids}", list(rest))
    runs = {row[0]: _run_of(row) for row in rows}
    for row in early:
        _add_job(runs[row[0]], row)
    if steady := [run for run in runs.values() if run.steady and run.state == RunState.RUNNING]:
        touched = defaultdict(set)
        for claim in ending:
            touched[claim.run_id].add(claim.name.rpartition(".")[2])
        for run in steady:
            run.touched = run.graph.by_name.keys() & touched[run.id]
            _load_jobs(db, run, nearby.neighbourhood(run.graph, run.touched))
    whole = [run.id for run in runs.values() if not (run.touched or are_all)]
    for row in db.rows(_JOBS, whole) if whole else ():
        _add_job(runs[row[0]], row)
    for run in runs.values():
        if run.parent_id:
            run.ended_stale = run.stale
        # `refresh` says whether the code is safe to repeat, so the code decides it.
        definition = registry.definition(run.name)
        if definition and (changed := changed_refresh(run.graph.text, definition)):
            kept = [node for node in changed if run.touched or not _stays_stale(run, node)]
            run.graph = with_nodes(run.graph, kept)
    return runs.values()


def _likely_jobs(db: Database, ending: Iterable[Claim]) -> tuple[list[Any], bool]:
    """The jobs that settling one run will read if it has today's graph, and whether that is all."""
    names = {claim.name: claim.run_id for claim in ending if claim.run_id}
    for name, run_id in names.items():
        definition = registry.definition(name.rpartition(".")[0])
        if definition and len(definition.graph.nodes) < nearby.LARGE:
            return db.rows(_JOBS, [run_id]), True
        if definition:
            touched = definition.graph.by_name.keys() & {n.rpartition(".")[2] for n in names}
            near = nearby.neighbourhood(definition.graph, touched)
            return db.rows(_NAMED_JOBS, [(run_id, job) for job in near]), False
    return [], False


def _run_of(row: Any) -> RunRow:
    columns, marks = row[: -1 - len(_MARKS)], row[-1 - len(_MARKS) : -1]
    graph = load_graph(row[-1]) if row[-1] else _large_graph(row[0], _RunColumns(*columns).due_at)
    values: list[Any] = [*columns, graph, *marks, marks]
    return RunRow(*values)


@lru_cache(maxsize=256)
def _large_graph(run_id: int, due_at: float) -> Graph:
    """`due_at` tells apart two runs with one id, as after a test has emptied the tables."""
    return load_graph(database().value("SELECT graph_json FROM fractor_run WHERE id = ?", run_id))


def _load_jobs(db: Database, run: RunRow, names: Iterable[str]) -> list[JobRow]:
    missing = [(run.id, name) for name in names if name not in run.jobs]
    rows = db.rows(_NAMED_JOBS, missing) if missing else []
    return [_add_job(run, row) for row in rows]


def _add_job(run: RunRow, row: Any) -> JobRow:
    stored = row[2:]
    job = run.jobs[row[1]] = JobRow(*stored)
    run.stored_jobs[job.id] = stored
    return job


def _stays_stale(run: RunRow, node: Node) -> bool:
    """A new `refresh` reopens no run by itself, and starts no job whose needs were pruned."""
    return bool(node.refresh and run.jobs[node.name].stale) and (
        run.state in RUN_ENDS or any(run.jobs[n].pruned for n in run.graph.ancestors(node.name))
    )


def save_jobs(db: Database, runs: Collection[RunRow]) -> None:
    changed = []
    for run in runs:
        for job in run.jobs.values():
            if (values := job_values(job)) != run.stored_jobs.get(job.id):
                run.stored_jobs[job.id] = values
                changed.append(values)
    if changed:
        db.later(_SAVE_JOBS, changed)


def save_marks(db: Database, runs: Collection[RunRow]) -> None:
    if changed := [run for run in runs if _marks(run) != run.stored_marks]:
        db.later(_SAVE_MARKS, [(run.id, *_marks(run)) for run in changed])
    for run in changed:
        run.stored_marks = _marks(run)
