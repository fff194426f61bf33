"""`ctx.run_child`: starts child runs, and gives their outputs once they have all ended."""

import json
from collections.abc import Iterable
from typing import Any

from fractor_django.core.context import Outputs
from fractor_django.core.steps import StepState
from fractor_django.store.items import step_children
from fractor_django.store.items.attempts import Superseded, is_cancelled
from fractor_django.store.limits.keys import spawned
from fractor_django.store.reads.views import outputs_of_runs
from fractor_django.store.runs.children import report_of_child
from fractor_django.store.states.outcomes import Spawned
from fractor_django.store.steps.records import Record
from fractor_django.workflow.states import RUN_ENDS, RunState
from fractor_django.workflow.workflow import Workflow

from .failures import encode_report, step_failed
from .journal import Journal, Key

#: How many runs may be above a child run.
MOST_DEPTH = 100


def run_child(journal: Journal, key: Key, given: Any) -> Outputs | list[Outputs]:
    is_list = isinstance(given, Iterable) and not isinstance(given, Workflow | str)
    wanted = [_spawned(each) for each in (given if is_list else [given])]
    record = journal.find("run_child", key)
    if record is None or record.state not in (StepState.SUCCEEDED, StepState.FAILED):
        with journal.guarded():
            if record is None or record.state == StepState.REPLAYED:
                record = _start(journal, key, record, wanted)
            record = _finish(journal, record)
    if record.state == StepState.FAILED:
        raise step_failed(journal, record)
    with journal.guarded():
        outputs = outputs_of_runs(_ids(journal, record))
    return outputs if is_list else outputs[0]


def _spawned(workflow: object) -> Spawned:
    if not isinstance(workflow, Workflow):
        raise TypeError(
            "ctx.run_child takes a workflow with its arguments, as in Welcome(account=account), "
            f"or a list of them, and not {workflow!r}."
        )
    return spawned(workflow)


def _ids(journal: Journal, record: Record) -> list[int]:
    ids: list[int] = json.loads(journal.text_of(record, "value_json"))
    return ids


def _start(journal: Journal, key: Key, before: Record | None, wanted: list[Spawned]) -> Record:
    """The runs and their record are one transaction, so no run is started twice."""
    db, claim = journal.db, journal.claim
    if step_children.depth_of(db, claim.run_id) > MOST_DEPTH:
        journal.fail(
            f"would start a child run more than {MOST_DEPTH} levels deep. End the recursion "
            "sooner, or start the children in a loop."
        )
    record = before or journal.new_record(key, StepState.WAITING)
    earlier = _ids(journal, before) if before else []
    with db.transaction():
        ids = step_children.start_children(db, claim, wanted, earlier)
        record = record._replace(state=StepState.WAITING, value_json=json.dumps(ids))
        journal.save(record, before)
        # Saving has locked the item. A cancel that came first has not seen these runs.
        if is_cancelled(db, claim):
            raise Superseded
    return record


def _finish(journal: Journal, before: Record) -> Record:
    """Record how the runs have ended, or suspend the job if some have not."""
    children = step_children.read_children(journal.db, _ids(journal, before))
    if any(child.state not in RUN_ENDS for child in children):
        if before.state != StepState.WAITING:
            journal.save(before._replace(state=StepState.WAITING), before)
        journal.suspend(before)
    record = before._replace(state=StepState.SUCCEEDED)
    if failed := next((each for each in children if each.state != RunState.SUCCEEDED), None):
        error_json = encode_report(report_of_child(*failed))
        record = before._replace(state=StepState.FAILED, failed_attempts=1, error_json=error_json)
    return journal.save(record, before)
