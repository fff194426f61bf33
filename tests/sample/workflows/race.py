"""Chains of quick jobs, each of which passes a new token on. One of them may misbehave."""

import os
import signal
import uuid

from fractor_django import BusinessError, Queue, Retry, Workflow, job
from fractor_django.models import WorkflowRun
from tests.sample import trace


def _misbehave(how, topic, ctx):
    match how:
        case "fails" if ctx.attempt == 1:
            raise ConnectionError("Once.")
        case "dies" if not trace.is_open(topic):
            raise BusinessError("Until the gate is open.")
        case "crashes" if ctx.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case "hangs" if ctx.attempt == 1:
            trace.pass_gate("never")
        case "waits":
            trace.pass_gate(topic)
        case "sleeps":
            ctx.sleep(0.01)
        case "cancels":
            WorkflowRun.objects.get(pk=ctx.run_id).cancel()
        case "pauses":
            Queue().pause()
        case "looks":
            outputs = WorkflowRun.objects.get(pk=ctx.run_id).output
            trace.note(f"{topic}.seen", [dict(outputs), dict(ctx.output), len(ctx.failures.all())])


def _leg(number):
    def leg(self, ctx) -> str:
        got = ctx.output[f"leg_{number - 1}"][:32] if number else None
        token = uuid.uuid4().hex
        trace.note(self.topic, [number, got, token])
        if number == self.at:
            _misbehave(self.how, self.topic, ctx)
        return token * (1000 if self.how == "large" else 1)

    return leg


def race(name, length, **members):
    annotations = {"topic": str, "how": str, "at": int}
    body = {"__module__": __name__, "__annotations__": annotations, "how": "", "at": 2}
    for number in range(length):
        body[f"leg_{number}"] = job(
            _leg(number),
            needs=[f"leg_{number - 1}"] if number else [],
            retry=Retry(attempts=3, delay=0, crashes=50),
            timeout=1 if number == 3 else None,
        )
    return type(Workflow)(name, (Workflow,), body | members)


Race = race("Race", 6)
#: It has enough jobs to be settled by those near its items.
LongRace = race("LongRace", 40)


def violations(run):
    """Each leg has started only with the stored output of the one before, and only after it."""
    found, outputs = [], {name: token[:32] for name, token in run.output.items()}
    notes = trace.notes(run.arguments.topic)
    for number, got, _ in notes:
        if number and got != outputs.get(f"leg_{number - 1}"):
            found.append(f"leg {number} of {run} started with a result that was not kept")
    if (numbers := [number for number, _, _ in notes]) != sorted(numbers):
        found.append(f"the legs of {run} ran in the order {numbers}")
    if run.items.filter(job__isnull=False).count() > len(outputs) + 1:
        found.append(f"{run} has items of legs that it did not reach")
    return found
