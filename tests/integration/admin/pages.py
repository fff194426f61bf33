"""Finds and reads the dashboard's pages, and makes dead letters for them to show."""

from html import unescape

from django.db.models import F
from django.urls import reverse
from django.utils.html import strip_tags

from fractor_django.models import DeadLetter, Failure, JobRun, WorkflowRun, WorkItem
from fractor_django.testing import drain


def url(name, *arguments):
    return reverse(f"admin:fractor_django_{name}", args=arguments)


def text_of(response):
    assert response.status_code == 200
    return response.content.decode()


def words_of(response):
    """The text of a page, without its tags."""
    return " ".join(unescape(strip_tags(text_of(response))).split())


def dead_letters(worker, *inputs):
    items = [worker.enqueue(each) for each in inputs]
    drain(skip_waits=True)
    return [DeadLetter.objects.get(pk=item.pk) for item in items]


def answer_to(item, **fields):
    """What the page of an item's wait would post, with these fields filled in."""
    step = item.waiting_step
    typed = {f"argument-{name}": value for name, value in fields.items()}
    return {"wait": f"{step.position} {step.started_at.isoformat()}", **typed}


def pages(scene):
    letter = scene["letter"]
    sections = ("overview", "errorgroup", "deadletter", "workflowdefinition", "workflowrun")
    return [
        *(url(f"{section}_changelist") for section in (*sections, "workitem")),
        *(url(f"{section}_changelist") for section in ("waitingitem", "schedule", "limitkey")),
        url("waitingitem_change", scene["asking"].pk),
        url("workitem_change", scene["asking"].pk),
        url("schedule_change", scene["schedules"][0].pk),
        url("errorgroup_change", letter.failure.fingerprint),
        url("deadletter_change", letter.pk),
        url("workitem_change", scene["later"].pk),
        url("workflowrun_change", scene["finished"].pk),
        url("workflowrun_change", scene["pending"].pk),
        url("workflowrun_change", scene["stopping"].pk),
        url("workflowdefinition_show", "sample.Pipeline"),
    ]


def age(seconds):
    """Move all that has happened to items, jobs and runs so far into the past."""
    for model, names in (
        (Failure, ["created_at"]),
        (JobRun, ["readable_at"]),
        *((model, ["started_at", "finished_at"]) for model in (WorkItem, JobRun, WorkflowRun)),
    ):
        model.objects.update(**{name: F(name) - seconds for name in names})
