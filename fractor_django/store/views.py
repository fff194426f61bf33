"""A run's arguments, outputs and failures, as its jobs and its callers read them."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from fractor_django.core.codec import codec_for
from fractor_django.core.exceptions import ContextError, DefinitionError
from fractor_django.core.result import WorkResult
from fractor_django.registry import registry
from fractor_django.workflow.graph import load_graph
from fractor_django.workflow.job import JobName, name_of
from fractor_django.workflow.states import JobState
from fractor_django.workflow.workflow import restore

from .sequences import INLINE, DeadElements, Decode, Successes, Yields, off_loop, query


class StoredRun(NamedTuple):
    """The parts of a run that never change."""

    id: int
    name: str
    graph_json: str
    arguments_json: str

    @classmethod
    def load(cls, run_id: int) -> "StoredRun":
        sql = "SELECT id, name, graph_json, arguments_json FROM fractor_run WHERE id = ?{often}"
        return cls._make(query(sql, run_id)[0])


class _JobFacts(NamedTuple):
    id: int
    state: str
    readable: bool


class RunView:
    """With a `reader`, only the finished jobs that that job needs can be read.

    Each read decodes afresh, so that no attempt sees another's changes to a value. Large values
    are the exception: a map would otherwise decode them once per element.
    """

    def __init__(self, run: StoredRun, reader: str | None = None) -> None:
        self.run, self.reader = run, reader
        self.graph = load_graph(run.graph_json)
        self.output, self.failures = _Outputs(self), _Failures(self)
        self._texts: dict[str, str] = {}
        self._large: dict[tuple[str, Any], Any] = {}

    @property
    def arguments(self) -> Any:
        if self.run.name not in registry.workflows:
            raise DefinitionError(f"The workflow {self.run.name!r} is not registered on this host.")
        cls = registry.workflows[self.run.name].cls
        return self._decoded(("", cls), self.run.arguments_json, lambda text: restore(cls, text))

    @cached_property
    def visible(self) -> Collection[str]:
        names = self.graph.by_name
        if self.reader is None:
            return names
        needed = self.graph.ancestors(self.reader)
        return [name for name in names if name in needed]

    def read_output(self, job: JobName, fallback_type: Any = Any) -> Any:
        """`fallback_type` is what to decode it as, if the job does not say."""
        name = self._checked(job)
        node, facts = self.graph.by_name[name], self._jobs[name]
        if facts.state == JobState.SKIPPED:
            return [] if node.each or node.yields else None
        decode = self.child_output if node.child else self._decoder(name, output=True)
        if node.yields or node.each:
            sequence = Yields if node.yields else Successes
            return sequence(facts.id, self._decoder(name, output=False), decode)
        if fallback_type is not Any and not node.child and self._output_type(name) is Any:
            decode = codec_for(fallback_type).decode
        return self._decoded((name, fallback_type), self.output_text(name), decode)

    def output_text(self, name: str) -> str:
        """The stored output of a job that is no map."""
        if self._jobs[name].state == JobState.SKIPPED:
            return "null"
        if name not in self._texts:
            rows = query(
                """SELECT result_json FROM fractor_item
                   WHERE job_id = ? AND kind <> 'plan'
                     AND (state = 'succeeded' OR (? AND child_run_id IS NOT NULL)){often}""",
                *(self._jobs[name].id, bool(self._jobs[name].readable)),
            )
            if not rows:
                raise ContextError(f"Job {name!r} has no output: it is {self._jobs[name].state}.")
            self._texts[name] = rows[0][0]
        return self._texts[name]

    def child_output(self, text: str) -> "_Outputs":
        """The item that waits for a child run has that run's id as its result."""
        return RunView(StoredRun.load(int(text))).output

    def read_failures(self, jobs: Collection[JobName]) -> Sequence[WorkResult[Any]]:
        names = map(self._checked, jobs)
        return DeadElements({self._jobs[n].id: self._decoder(n, output=False) for n in names})

    def finished_jobs(self) -> list[str]:
        return [name for name in self.visible if self._jobs[name].readable]

    @cached_property
    def _jobs(self) -> dict[str, _JobFacts]:
        sql = """SELECT name, id, state, readable_at IS NOT NULL FROM fractor_job
                 WHERE run_id = ?{often}"""
        return {row[0]: _JobFacts(*row[1:]) for row in query(sql, self.run.id)}

    def _checked(self, job: JobName) -> str:
        name = name_of(job)
        if name not in self.graph.by_name:
            known = ", ".join(self.graph.by_name)
            raise ContextError(f"{self.run.name} has no job {name!r}. Its jobs are: {known}.")
        if self.reader is None:
            return name
        if name not in self.visible:
            raise ContextError(
                f"Job {self.reader!r} read {name!r}, which it does not need. "
                f"Add {name!r} to the needs= of {self.reader!r}."
            )
        if not self._jobs[name].readable:
            raise ContextError(
                f"Job {self.reader!r} read {name!r}, which has not finished: its elements are "
                "still streaming in. Use ctx.each_value, or read it from a later job with needs=."
            )
        return name

    def _output_type(self, name: str) -> Any:
        routine = registry.routines.get(f"{self.run.name}.{name}")
        return routine.signature.output if routine else Any

    def _decoder(self, name: str, output: bool) -> Decode:
        # A job that the code has lost since can still be read, as plain JSON.
        routine = registry.routines.get(f"{self.run.name}.{name}")
        if routine is None:
            return json.loads
        decode = (routine.output_codec if output else routine.input_codec).decode
        return lambda text: off_loop(lambda: decode(text))

    def _decoded(self, key: tuple[str, Any], text: str, decode: Decode) -> Any:
        if key in self._large:
            return self._large[key]
        value = off_loop(lambda: decode(text))
        if len(text) > INLINE:
            self._large[key] = value
        return value


class _Outputs(Mapping[Any, Any]):
    """The outputs of a run's finished jobs. A child run's output is one of these."""

    def __init__(self, view: RunView) -> None:
        self._view = view
        self.run_id = view.run.id

    def __getitem__(self, job: JobName) -> Any:
        return self._view.read_output(job)

    def __contains__(self, job: Any) -> bool:
        return name_of(job) in self._view.finished_jobs()

    def __iter__(self) -> Iterator[str]:
        return iter(self._view.finished_jobs())

    def __len__(self) -> int:
        return len(self._view.finished_jobs())

    def get(self, job: Any, default: Any = None) -> Any:
        return self[job] if job in self else default  # noqa: SIM401

    def __repr__(self) -> str:
        return f"<outputs of {self._view.run.name} #{self.run_id}: {', '.join(self)}>"


class _Failures:
    def __init__(self, view: RunView) -> None:
        self._view = view

    def __getitem__(self, job: JobName) -> Sequence[WorkResult[Any]]:
        return self._view.read_failures([job])

    def all(self) -> Sequence[WorkResult[Any]]:
        view = self._view
        return view.read_failures(view.finished_jobs() if view.reader else view.visible)
