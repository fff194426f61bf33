"""A run's arguments, outputs and failures, as its jobs and its callers read them."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec

from fractor_django.core.exceptions import ContextError, DefinitionError, PayloadError
from fractor_django.core.result import WorkResult
from fractor_django.core.serialization.codec import codec_for, leniently
from fractor_django.middleware.tenancy import tenancy
from fractor_django.registry import registry
from fractor_django.store.columns import select_list
from fractor_django.workflow.arguments import check_arguments
from fractor_django.workflow.graph import Node, load_graph
from fractor_django.workflow.job import JobName, name_of
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.states import JobState
from fractor_django.workflow.workflow import restore

from .batches import BatchedSuccesses
from .sequences import DeadElements, Decode, Successes, Yields, off_loop, query, refuse_if_pruned
from .shared import Reads, own_or_small


class StoredRun(NamedTuple):
    """The parts of a run that never change."""

    id: int
    name: str
    graph_json: str
    arguments_json: str
    captured_json: str | None

    @classmethod
    def load(cls, run_id: int, reads: Reads | None = None) -> "StoredRun":
        return (reads or Reads()).of_run(_load_runs, run_id)


# The order keeps PostgreSQL on the primary key, even where it takes the table for empty.
_RUNS = f"""SELECT {select_list(StoredRun)} FROM fractor_run
            WHERE id {{in_ids}} AND {own_or_small("id", "graph_json", "arguments_json")}
            ORDER BY id{{often}}"""
# The order keeps PostgreSQL on the job's index, even where most of the table is one map's.
_OUTPUTS = f"""SELECT run_id, state, output FROM (
        SELECT run_id, CASE WHEN pruned THEN 'pruned' ELSE state END AS state, (
            SELECT result_json FROM fractor_item AS item
            WHERE item.job_id = job.id AND kind <> 'plan' AND (item.state = 'succeeded'
                  OR (item.state = 'running' AND committed)
                  OR (job.readable_at IS NOT NULL AND child_run_id IS NOT NULL))
            ORDER BY item.state, position LIMIT 1) AS output
        FROM fractor_job AS job WHERE run_id {{in_ids}} AND name = ?) AS outputs
    WHERE {own_or_small("run_id", "output")}{{often}}"""


def _load_runs(own: int, run_ids: list[int]) -> dict[int, StoredRun]:
    return {row[0]: StoredRun._make(row) for row in query(_RUNS, run_ids, own)}


def _load_outputs(own: int, run_ids: list[int], job: str) -> dict[int, tuple[str, str | None]]:
    """The state and the stored output of that job in each run."""
    return {run_id: (state, text) for run_id, state, text in query(_OUTPUTS, run_ids, job, own)}


class _JobFacts(NamedTuple):
    """The columns of a job that decide whether its output can be read."""

    id: int
    state: str
    readable: bool
    #: Whether its one item has committed its result, which no supervisor has recorded yet.
    committed: bool | None

    def has_output(self, node: Node) -> bool:
        return bool(self.readable or (self.committed and node.is_plain))


_COMMITTED = """CASE WHEN readable_at IS NULL AND total = 1 THEN (
    SELECT committed FROM fractor_item WHERE job_id = fractor_job.id
      AND {unindexed:state} = 'running' ORDER BY state, position LIMIT 1) END"""
_JOB_FACTS = select_list(_JobFacts, readable="readable_at IS NOT NULL", committed=_COMMITTED)


def _load_jobs(own: int, run_ids: list[int], job: str) -> dict[int, _JobFacts]:
    sql = f"""SELECT run_id, {_JOB_FACTS} FROM fractor_job
              WHERE run_id {{in_ids}} AND name = ?{{often}}"""
    return {row[0]: _JobFacts(*row[1:]) for row in query(sql, run_ids, job)}


class RunView:
    """A view of one run. A `reader`, which is a job, sees only the finished jobs that it needs.

    An output is decoded once, until `forget`. A `lenient` view is for looking at a run, and leaves
    out the fields that the code has lost.
    """

    def __init__(
        self,
        run: StoredRun,
        reader: str | None = None,
        reads: Reads | None = None,
        lenient: bool = False,
    ) -> None:
        self.run, self.reader, self._lenient = run, reader, lenient
        self.graph = load_graph(run.graph_json)
        self.output, self.failures = _Outputs(self), _Failures(self)
        self._reads, self._in_schema = reads or Reads(), tenancy().reader(run.captured_json)
        self._decoded: dict[tuple[str, Any], Any] = {}

    def forget(self) -> None:
        """Drop the decoded outputs, so that no attempt sees another's changes to a value."""
        self._decoded.clear()

    @property
    def arguments(self) -> Any:
        return self._decode(
            partial(restore, self._workflow, call_later=self.read), self.run.arguments_json
        )

    def read(self, decode: Callable[[], Any]) -> Any:
        """Call `decode`, which may load models, off the event loop and in the run's schema."""
        return off_loop(lambda: self._in_schema(decode))

    def check_arguments(self) -> None:
        check_arguments(self._workflow, self.run.arguments_json)

    @property
    def _workflow(self) -> Any:
        if (definition := registry.definition(self.run.name)) is None:
            raise DefinitionError(f"The workflow {self.run.name!r} is not registered on this host.")
        return definition.cls

    @cached_property
    def visible(self) -> Collection[str]:
        names = self.graph.by_name
        if self.reader is None:
            return names
        needed = self.graph.ancestors(self.reader)
        return [name for name in names if name in needed]

    def read_output(self, job: JobName, taker: JobSpec | None = None) -> Any:
        """A job's output. A `taker`, whose input it is, gives the type and upgrade it lacks."""
        name = self._checked(job)
        node = self.graph.by_name[name]
        decode = self.child_output if node.child else self._decoder(name, output=True)
        if node.yields or node.each:
            facts = self._finished(name)
            if facts.state == JobState.SKIPPED:
                return []
            sequence = Yields if node.yields else BatchedSuccesses if node.batch else Successes
            return sequence(facts.id, self._decoder(name, output=False), decode)
        if self._stored_output(name)[0] == JobState.SKIPPED:
            return None
        if taker and not node.child:
            decode = partial(self._decode, partial(self._as_input, name, taker))
        if (name, taker) not in self._decoded:
            self._decoded[name, taker] = decode(self.output_text(name))
        return self._decoded[name, taker]

    def output_text(self, name: str) -> str:
        """The stored output of a job that is no map."""
        state, text = self._stored_output(name)
        if state == JobState.SKIPPED:
            return "null"
        if state == "pruned":
            refuse_if_pruned(self._job(name).id)
        if text is None:
            raise ContextError(f"Job {name!r} has no output: it is {state}.")
        return text

    def listed_elements(self, name: str) -> list[str]:
        """The JSON of each value in the list that a job returned."""
        text, spec = self.output_text(name), self._spec(name)
        if spec and self._stored_output(name)[0] != JobState.SKIPPED:
            text = spec.upgraded_output(text)
        try:
            parts = msgspec.json.decode(text, type=list[msgspec.Raw] | None)
        except msgspec.ValidationError as error:
            raise PayloadError(
                f"Job {self.reader!r} maps over {name!r}, which must return a list: {error}."
            ) from None
        return [bytes(part).decode() for part in parts or ()]

    def child_output(self, text: str) -> "_Outputs":
        """The outputs of a child run. `text` is its id, the result of the item that waited."""
        return RunView(StoredRun.load(int(text)), lenient=self._lenient).output

    def read_failures(self, jobs: Collection[JobName]) -> Sequence[WorkResult[Any]]:
        names = map(self._checked, jobs)
        return DeadElements({self._finished(n).id: self._decoder(n, output=False) for n in names})

    def stored_name(self, job: JobName) -> str:
        return registry.job_in(self.run.name, self.graph, name_of(job))

    def current_name(self, name: str) -> str:
        spec = self._spec(name)
        now = spec.job_names[0] if spec and spec.job_names else name
        return name if now in self.graph.by_name else now

    def finished_jobs(self) -> list[str]:
        nodes = self.graph.by_name
        return [name for name in self.visible if self._jobs[name].has_output(nodes[name])]

    @cached_property
    def _jobs(self) -> dict[str, _JobFacts]:
        sql = f"SELECT name, {_JOB_FACTS} FROM fractor_job WHERE run_id = ?{{often}}"
        return {row[0]: _JobFacts(*row[1:]) for row in query(sql, self.run.id)}

    def _job(self, name: str) -> _JobFacts:
        """One job's facts, which costs the same however many jobs the run has."""
        return self._reads.of_run(_load_jobs, self.run.id, name)

    def _stored_output(self, name: str) -> tuple[str, str | None]:
        if text := self._reads.handed_over(self.run.id, name):
            return JobState.SUCCEEDED, text
        state, text = self._reads.of_run(_load_outputs, self.run.id, name)
        if text is None and state != JobState.SKIPPED:
            # A caller may keep this view, and the job may have finished since.
            return Reads().of_run(_load_outputs, self.run.id, name)
        return state, text

    def _checked(self, job: JobName) -> str:
        name = self.stored_name(job)
        if name not in self.graph.by_name:
            known = ", ".join(self.graph.by_name)
            raise ContextError(f"{self.run.name} has no job {name!r}. Its jobs are: {known}.")
        if self.reader is None or name in self.graph.by_name[self.reader].needs:
            return name
        if name not in self.visible:
            raise ContextError(
                f"Job {self.reader!r} read {name!r}, which it does not need. "
                f"Add {name!r} to the needs= of {self.reader!r}."
            )
        return name

    def _finished(self, name: str) -> _JobFacts:
        job = self._job(name)
        if self.reader is not None and not job.has_output(self.graph.by_name[name]):
            raise ContextError(
                f"Job {self.reader!r} read {name!r}, which has not finished: its elements are "
                "still streaming in. Use ctx.each_value, or read it from a later job with needs=."
            )
        return job

    def _spec(self, name: str) -> JobSpec | None:
        return registry.specs.get(f"{self.run.name}.{name}")

    def _as_input(self, name: str, taker: JobSpec, text: str) -> Any:
        giver = self._spec(name)
        if giver is None or giver.signature.output is Any:
            decode = codec_for(taker.signature.input).decode
        else:
            decode = giver.output_codec.decode
        # A method has no input, and so no upgrade for one.
        own = giver and (giver.output_upgrade.function or not taker.worker)
        upgrade = giver.output_upgrade if giver and own else taker.upgrade
        return upgrade.decode(decode, text, f"The output of {name!r} that {taker.label} takes")

    def _decoder(self, name: str, output: bool) -> Decode:
        # A job that the code has lost since can still be read, as plain JSON.
        spec = self._spec(name)
        if spec is None:
            return json.loads
        return partial(self._decode, spec.decode_output if output else spec.decode_input)

    def _decode(self, decode: Callable[[str], Any], text: str) -> Any:
        return self.read(lambda: leniently(decode, text) if self._lenient else decode(text))


def outputs_of_runs(run_ids: list[int]) -> list[Any]:
    """The outputs of each of these runs. What is asked of one is read for them all."""
    reads = Reads(run_ids=run_ids)
    return [RunView(StoredRun.load(run_id, reads), reads=reads).output for run_id in run_ids]


class _Outputs(Mapping[Any, Any]):
    """The outputs of a run's finished jobs. A child run's output is one of these."""

    def __init__(self, view: RunView) -> None:
        self._view = view
        self.run_id = view.run.id

    def __getitem__(self, job: JobName) -> Any:
        return self._view.read_output(job)

    def __contains__(self, job: Any) -> bool:
        return self._view.stored_name(job) in self._view.finished_jobs()

    def __iter__(self) -> Iterator[str]:
        return map(self._view.current_name, self._view.finished_jobs())

    def __len__(self) -> int:
        return len(self._view.finished_jobs())

    def get(self, job: Any, default: Any = None) -> Any:
        return self[job] if job in self else default  # noqa: SIM401

    def __repr__(self) -> str:
        return f"<outputs of {self._view.run.name} #{self.run_id}: {', '.join(self)}>"


class _Failures:
    """The dead elements of a run, by job."""

    def __init__(self, view: RunView) -> None:
        self._view = view

    def __getitem__(self, job: JobName) -> Sequence[WorkResult[Any]]:
        return self._view.read_failures([job])

    def all(self) -> Sequence[WorkResult[Any]]:
        view = self._view
        return view.read_failures(view.finished_jobs() if view.reader else view.visible)
