"""Every cell of the tables in `docs/options.md`, tried with its option and without it."""

import inspect
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from django.db import transaction

from fractor_django import (
    Cron,
    DefinitionError,
    Limit,
    Priority,
    Retry,
    Supervisor,
    Work,
    Worker,
    WorkerPool,
    Workflow,
)
from fractor_django.core.backend import EnqueueOptions
from fractor_django.core.misspelt_options import WORKER_OPTIONS
from fractor_django.engine.schedules.declared import declarations
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.registry import registry
from fractor_django.testing import drain
from fractor_django.workflow import meta
from fractor_django.workflow.job import JobOptions
from fractor_django.workflow.states import Kind
from tests.integration.workflow.option_kinds import KINDS, Trial, seven
from tests.sample.models import Entry
from tests.sample.workers import options as in_memory

pytestmark = pytest.mark.any_database

HOOKS = [name for name in vars(Workflow) if name.startswith(("on_", "around_"))]


def cells():
    page = (Path(__file__).parents[3] / "docs/options.md").read_text()
    for table in re.findall(r"(?:^\|.*\n)+", page, re.M):
        (holder, *kinds), _, *rows = (
            re.findall(r"[^|` ][^|`]*?(?=`? ?\|)", line) for line in table.splitlines()
        )
        for option, *outcomes in rows:
            for kind, outcome in zip(kinds, outcomes, strict=True):
                yield holder, option, kind, outcome


CELLS = list(cells())


def test_the_tables_have_every_option_and_every_kind():
    of_work = [f"Work.{name}" for name in list(inspect.signature(Work).parameters)[1:]]
    misplaced = [*HOOKS, "fallback", "tolerate", "dead_letter_max_size"]
    options = {
        "Worker": {*WORKER_OPTIONS, "upgrade", *of_work, *misplaced},
        "job": set(JobOptions.__annotations__),
        "Meta": set(meta.OPTIONS),
        "enqueue": set(EnqueueOptions.__annotations__),
    }
    assert {name: {cell[1] for cell in CELLS if cell[0] == name} for name in options} == options
    assert {cell[2] for cell in CELLS} == {name for kind in Kind for name in KINDS[kind]}


class Spare(Worker[int, int]):
    def process(self, work):
        return 0


def beside(probe, **needed):
    """The probe of an option that needs these others."""
    return lambda trial: bool(probe(replace(trial, options=needed | trial.options)))


def in_all_calls(holds):
    return lambda trial: bool(trial.run().calls) and all(map(holds, trial.calls))


def is_never_called(trial):
    return not trial.run().calls


def is_tried_twice(trial):
    trial.raises = KeyError
    return any(call.ctx.attempt == 2 for call in trial.run().calls)


def leaves_no_rows(trial):
    trial.raises = KeyError
    return bool(trial.run().calls) and not Entry.objects.exists()


def succeeds_though_it_raises(trial):
    trial.raises = ValueError
    return trial.run().row.state == "succeeded" and bool(trial.calls)


def runs_behind_a_skipped_job(trial):
    trial.beside = {"needs": "skipped"}
    return bool(trial.run().calls)


def is_marked_to_refresh(trial):
    return trial.run().row.graph.by_name["it"].refresh


def is_bounded(trial):
    first = trial.run().calls[0]
    return first.under_way == 1 if trial.kind == "child map" else first.lanes == 1


def takes_an_old_input(trial):
    trial.takes_text = True
    return [call.value for call in trial.run().calls] == [7]


def reads_an_old_output(trial):
    run = trial.run().row
    WorkItem.objects.filter(name__endswith=".it", child_run=None).update(result_json='"7"')
    try:
        return run.output["it"] in (7, [7, 7])
    except ValueError:
        return False


def survives_a_rename(trial):
    options, trial.options = trial.options, {}
    trial.install(**{"name": "Former"} if trial.holder == "job" else {"title": "Former"})
    trial.enqueue()
    trial.options = options
    trial.install()
    drain()
    return bool(trial.calls)


def is_scheduled(trial):
    trial.install()
    return [each.cls for each in declarations()[0]] == [trial.cls]


def keeps_no_letters(trial):
    trial.raises = KeyError
    return bool(trial.run().calls) and not DeadLetter.objects.filter(name=trial.name).exists()


def is_enqueued_once(trial):
    trial.install()
    return trial.enqueue().pk == trial.enqueue().pk


def to_number(stored):
    return {"n": int(stored["n"])} if isinstance(stored, dict) else int(stored)


# For each option: a value, and what shows that it has had its effect.
PROBES = {
    "queue": ("special", in_all_calls(lambda call: call.ctx.claim.queue == "special")),
    "priority": (Priority.LOW, in_all_calls(lambda call: call.ctx.claim.priority == Priority.LOW)),
    # Only a real pool can end an attempt, and it goes by this.
    "timeout": (77, in_all_calls(lambda call: call.ctx.spec.timeout == 77)),
    "limit": (
        Limit("gate", concurrency=1),
        in_all_calls(lambda call: call.places or "gate" in (call.ctx.claim.limits_json or "")),
    ),
    "fair_by": (lambda input: "ours", in_all_calls(lambda call: call.ctx.claim.fair_key == "ours")),
    "fair_key": ("ours", in_all_calls(lambda call: call.ctx.claim.fair_key == "ours")),
    "name": ("own.name", in_all_calls(lambda call: call.ctx.claim.name.startswith("own.name"))),
    "input": (seven, in_all_calls(lambda call: call.value == 7)),
    "parallel": (False, in_all_calls(lambda call: call.under_way == 1)),
    "concurrency": (1, is_bounded),
    "retry": (Retry(attempts=2, delay=0), is_tried_twice),
    "atomic": (True, leaves_no_rows),
    "batch": (2, in_all_calls(lambda call: call.ctx.spec.batch)),
    "tolerate": (True, succeeds_though_it_raises),
    "fallback": (Spare, succeeds_though_it_raises),
    "needs": ("skipped", is_never_called),
    "when": (lambda ctx: False, is_never_called),
    "run_if_skipped": (True, runs_behind_a_skipped_job),
    "refresh": (True, is_marked_to_refresh),
    "upgrade": (staticmethod(to_number), takes_an_old_input),
    "upgrade_output": (int, reads_an_old_output),
    "was": ("Former", survives_a_rename),
    "schedules": ([Cron("0 0 * * *")], is_scheduled),
    "dead_letter_max_size": (0, keeps_no_letters),
    "delay": (3600, is_never_called),
    "run_at": (datetime.now(UTC) + timedelta(days=1), is_never_called),
    "expires": (datetime.now(UTC) - timedelta(days=1), is_never_called),
    "unique_key": ("key", is_enqueued_once),
    "debounce": (3600, beside(is_never_called, unique_key="key")),
    "max_delay": (0, beside(lambda trial: trial.run().calls, unique_key="key", debounce=3600)),
    **dict.fromkeys(HOOKS, (lambda self, *arguments: None, is_never_called)),
}


@pytest.fixture
def shows(db, monkeypatch):
    """Runs a probe on its own code and rows."""

    def deploy(cls):
        for name in vars(registry):
            monkeypatch.setattr(registry, name, {})
        registry.register(cls, "shop")
        registry.name_of(cls)

    def shows(probe, kind, holder, options):
        with transaction.atomic():
            shown = probe(Trial(kind, holder, deploy, options))
            transaction.set_rollback(True)
        return shown

    return shows


@pytest.mark.parametrize(
    ("holder", "option", "kind", "outcome"), [cell for cell in CELLS if cell[2] != "in memory"]
)
def test_an_option_has_its_effect_or_is_refused(shows, holder, option, kind, outcome):
    value, probe = PROBES[option.removeprefix("Work.")]
    if outcome == "error":
        with pytest.raises(DefinitionError, match=option):
            shows(probe, kind, holder, {option: value})
    else:
        without, given = (shows(probe, kind, holder, each) for each in ({}, {option: value}))
        assert (given and not without) == (outcome == "yes")


def first_result(worker, *works):
    supervisor = Supervisor([WorkerPool(worker, processes=1)])
    supervisor.add_work_items(list(works))
    first, *_ = supervisor.stream()
    return first


IN_MEMORY = {
    "batch": lambda: first_result(in_memory.Paired, Work(0), Work(0)).result == 2,
    "retry": lambda: first_result(in_memory.Retried, Work(0)).attempt == 2,
    "timeout": lambda: first_result(in_memory.Bounded, Work(60)).error_class == "JobTimeout",
    "Work.timeout": lambda: first_result(in_memory.Nap, in_memory.Brief(60)).failure,
    "Work.priority": lambda: first_result(in_memory.Nap, Work(0), in_memory.Urgent(0.01)).result,
}


@pytest.mark.parametrize(
    ("option", "outcome"), [(cell[1], cell[3]) for cell in CELLS if cell[2] == "in memory"]
)
def test_an_option_in_memory_has_its_effect_or_is_refused(option, outcome):
    if outcome == "yes":
        assert IN_MEMORY[option]()
        return
    worker = type("Subject", (Spare,), {option: PROBES[option][0]})
    if outcome == "error":
        with pytest.raises(DefinitionError, match=option):
            WorkerPool(worker)
    else:
        assert WorkerPool(worker).worker is worker
