"""One trace from a request through all the work that follows from it."""

import json
from contextlib import contextmanager

import pytest
from opentelemetry import baggage, context, propagate
from opentelemetry.propagators.textmap import TextMapPropagator

from fractor_django import PayloadError
from fractor_django.middleware.chain import chain, without_enqueuer
from fractor_django.models import WorkItem
from fractor_django.testing import drain
from tests.sample import trace
from tests.sample.workflows import traced
from tests.sample.workflows.carried import Carried
from tests.sample.workflows.programs import follow


@contextmanager
def with_baggage(**entries):
    current = None
    for name, value in entries.items():
        current = baggage.set_baggage(name, value, current)
    token = context.attach(current)
    yield
    context.detach(token)


def spans_of(topic, kind):
    return [span for span in trace.notes(topic) if span["kind"] == f"SpanKind.{kind}"]


def test_an_attempt_is_under_its_enqueue_and_has_its_baggage(db, tracer, topic):
    with with_baggage(plan="gold"), tracer.start_as_current_span("request"):
        item = traced.reads_baggage.enqueue()
    drain()
    assert item.wait(0).result == {"plan": "gold"}
    send, request, own, process = trace.notes(topic)
    for parent, child in [(request, send), (send, process), (process, own)]:
        assert child["parent_id"] == parent["context"]["span_id"]
    assert [link["context"]["span_id"] for link in process["links"]] == [process["parent_id"]]
    for span, operation, kind in [(send, "send", "PRODUCER"), (process, "process", "CONSUMER")]:
        assert (span["name"], span["kind"]) == (f"{operation} traced", f"SpanKind.{kind}")
        assert span["attributes"].items() >= {
            ("messaging.system", "fractor"),
            ("messaging.operation.name", operation),
            ("messaging.operation.type", operation),
            ("messaging.destination.name", "traced"),
            ("messaging.message.id", str(item.pk)),
            ("fractor.job.name", "sample.reads_baggage"),
        }


@pytest.mark.parametrize(
    ("work", "endings"),
    [
        (traced.raises_twice, [("ERROR", "ValueError", ["exception"])] * 2),
        (traced.returns_an_error, [("ERROR", "refused", [])]),
        (traced.asks_for_later, [("UNSET", None, [])]),
    ],
)
def test_a_span_says_how_its_attempt_ended(db, tracer, topic, work, endings):
    work.enqueue()
    drain()
    assert endings == [
        (
            span["status"]["status_code"],
            span["attributes"].get("error.type"),
            [event["name"] for event in span["events"]],
        )
        for span in spans_of(topic, "CONSUMER")
    ]


def test_many_are_one_span_and_a_refused_enqueue_is_an_error(db, tracer, topic):
    traced.covers_for.using(queue="other").enqueue_many([{"_": 1}, {"_": 2}])
    with pytest.raises(PayloadError):
        traced.times_out.enqueue(deaf="very")
    many, refused = trace.notes(topic)
    assert (many["name"], many["attributes"]["messaging.batch.message_count"]) == ("send other", 2)
    assert refused["status"]["status_code"] == "ERROR"


def test_each_run_that_a_schedule_starts_is_one_trace(db, tracer, set_up_sentry, topic):
    with tracer.start_as_current_span("supervisor"), without_enqueuer():
        runs = [traced.FallsBack().enqueue() for _ in range(2)]
    drain()
    traces = {
        (span["attributes"]["fractor.run.id"], span["context"]["trace_id"])
        for span in spans_of(topic, "CONSUMER")
    }
    assert sorted(run_id for run_id, _ in traces) == [run.pk for run in runs]
    assert len({trace_id for _, trace_id in traces}) == 2
    set_up_sentry()
    with without_enqueuer():
        items = [traced.covers_for.enqueue(None) for _ in range(2)]
    assert len({json.loads(i.captured_json)["Sentry"]["sentry-trace"][:32] for i in items}) == 2


class Unruly(TextMapPropagator):
    fields = {"large", "small"}

    def inject(self, carrier, context=None, setter=None):
        carrier.update(large="é" * 9000, small="kept")

    def extract(self, carrier, context=None, getter=None):
        raise ValueError("malformed")


def test_the_projects_propagator_is_used_and_fails_no_work(db, tracer, topic, monkeypatch):
    monkeypatch.setattr(propagate, "_HTTP_TEXT_FORMAT", Unruly())
    item = traced.covers_for.enqueue(None)
    assert json.loads(item.captured_json) == {"OpenTelemetry": {"small": "kept"}}
    drain()
    assert item.wait(0).success and len(spans_of(topic, "CONSUMER")) == 1


def test_work_runs_where_the_libraries_are_imported_but_not_set_up(db):
    item = traced.covers_for.enqueue(None)
    assert (chain(), item.captured_json) == ((), None)
    WorkItem.objects.update(captured_json=json.dumps({"OpenTelemetry": {}, "Sentry": {}}))
    drain()
    assert item.wait(0).success


@pytest.mark.slow
def test_a_workflow_is_one_trace_across_processes(tracer, burst, topic):
    with tracer.start_as_current_span("request"):
        traced.crashes_at_once.using(priority=0).enqueue()
        run = Carried(topic=f"{topic}.parts").enqueue()
        traced.reads_baggage.enqueue()
        libraries = traced.loaded_tracing_libraries.enqueue()
    burst("--processes", "1", OPENTELEMETRY_TOPIC=topic)
    assert run.wait(0).state == "succeeded"
    assert libraries.wait(0).result == ["opentelemetry"]
    assert len({span["context"]["trace_id"] for span in trace.notes(topic)}) == 1
    attempts = [span["attributes"] for span in spans_of(topic, "CONSUMER")]
    items = {int(each["messaging.message.id"]) for each in attempts}
    assert items == set(WorkItem.objects.values_list("pk", flat=True))
    assert {each["fractor.item.kind"] for each in attempts} >= {"work", "plan", "fallback", "hook"}
    assert len({each.get("fractor.run.id") for each in attempts} - {None}) == 2
    assert [each.get("error.type") for each in attempts].count("ProcessCrashed") == 1
    assert len(spans_of(topic, "INTERNAL")) == 2


def test_each_step_that_runs_has_a_span_under_its_attempt(db, tracer, topic):
    follow.enqueue(topic, [["plain", "a"], ["atomic", "b", 1, 1]])
    drain(skip_waits=True)
    first, second = (span["context"]["span_id"] for span in spans_of(topic, "CONSUMER"))
    assert [
        (span["name"], span["parent_id"], span["attributes"].get("error.type"))
        for span in spans_of(topic, "INTERNAL")
    ] == [("step a", first, None), ("step b", first, "ConnectionError"), ("step b", second, None)]
