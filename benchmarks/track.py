"""Runs trials, each in a new process on a new store."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec

from .measure import RESULT
from .stores import Store, scratch_store
from .trial import IN_DJANGO, OURS, VARIABLE, Measurement, Trial, TrialFailed

ROOT = Path(__file__).resolve().parent.parent


class Track(ExitStack):
    """Django's trials get a copy of one migrated database, with `history` finished items in it."""

    def __init__(self, directory: Path, history: int = 0) -> None:
        super().__init__()
        #: How many trials have failed. Each is reported as it happens.
        self.failures = 0
        self._directory, self._history = directory, history
        self._templates: dict[str, Store] = {}

    def measure(
        self, load: str, system: str, database: str, size: int, supervisors: int
    ) -> Measurement | None:
        """`None` if the trial failed."""
        try:
            template = self._template(database) if system in IN_DJANGO else None
            with scratch_store(database, self._directory, template) as store:
                return self._run(load, system, size, store, supervisors)
        except TrialFailed as failure:
            self.failures += 1
            print(f"{load} of {system} on {database} failed:\n{failure}", file=sys.stderr)
            return None

    def _template(self, database: str) -> Store:
        if database not in self._templates:
            store = self.enter_context(scratch_store(database, self._directory))
            self._run("own.prepare", OURS, self._history, store)
            self._templates[database] = store
        return self._templates[database]

    def _run(
        self, load: str, system: str, size: int, store: Store, supervisors: int = 1
    ) -> Measurement:
        trial = Trial(load, system, size, store.directory, store.url, store.name, supervisors)
        environment = {
            **os.environ,
            VARIABLE: msgspec.json.encode(trial).decode(),
            "DJANGO_SETTINGS_MODULE": "benchmarks.app.settings",
            "DATABASE_URL": store.url,
            "DEMO_DATA_DIR": store.directory,
            "DEBUG": "0",
        }
        command, log = [sys.executable, "-m", "benchmarks.measure"], trial.path("log")
        with (
            log.open("a") as output,
            subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=output, stderr=output
            ) as process,
        ):
            try:
                process.wait()
            finally:
                # After Ctrl-C, it stops its workers before its store is removed.
                process.wait()
        if process.returncode:
            raise TrialFailed(log.read_text(errors="replace")[-3000:])
        return msgspec.json.decode(trial.path(RESULT).read_bytes(), type=Measurement)
