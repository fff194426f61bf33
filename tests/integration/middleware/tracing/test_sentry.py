"""One event for each dead letter, in the trace of its enqueuer."""

import json
import logging
import secrets

import pytest
import sentry_sdk

from fractor_django.conf import PoolSettings
from fractor_django.engine.supervisor.registration import Registration
from fractor_django.engine.supervisor.rescue import rescue
from fractor_django.integrations.configured import TASKS_BACKEND
from fractor_django.integrations.tasks.api import signals
from fractor_django.middleware.chain import chain
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.store.backends.connect import transact
from fractor_django.store.items.claim import claim
from fractor_django.testing import drain
from tests.integration.integrations import tasks
from tests.sample import trace
from tests.sample.workflows import traced
from tests.sample.workflows.programs import follow

TRACE_ID = "ab" * 16


def receive_request(**headers):
    headers = {"sentry-trace": f"{TRACE_ID}-{'cd' * 8}-1"} | headers
    sentry_sdk.get_isolation_scope().generate_propagation_context(headers)


def error_of(event):
    return event["exception"]["values"][-1]


def functions_of(event):
    return [frame["function"] for frame in error_of(event)["stacktrace"]["frames"]]


def test_a_raised_error_is_one_event_with_the_last_attempts_scope(db, set_up_sentry, topic, caplog):
    set_up_sentry()
    receive_request()
    secret = secrets.token_hex()
    item = traced.raises_twice.enqueue(secret)
    drain()
    (event,) = trace.notes(topic)
    assert (error_of(event)["type"], functions_of(event)[-1]) == ("ValueError", "raises_twice")
    assert event["tags"] == {
        "attempt": "2",
        "fractor.job": "sample.raises_twice",
        "fractor.queue": "default",
        "fractor.item": str(item.pk),
    }
    assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == ["about to fail"]
    assert event["transaction"] == "sample.raises_twice"
    assert event["contexts"]["trace"]["trace_id"] == TRACE_ID
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR"]
    *others, own = error_of(event)["stacktrace"]["frames"]
    assert "password" in own["vars"] and secret not in json.dumps(others)


def test_a_returned_error_is_grouped_by_its_code_and_each_death_counts(db, set_up_sentry, topic):
    set_up_sentry()
    secret = secrets.token_hex()
    traced.returns_an_error.enqueue(secret)
    drain()
    DeadLetter.objects.replay()
    drain()
    first, second = trace.notes(topic)
    assert error_of(first)["value"] == "card refused"
    assert first["fingerprint"] == second["fingerprint"]
    assert {"sample.returns_an_error", "refused"} <= set(first["fingerprint"])
    assert secret not in json.dumps(first)


@pytest.mark.parametrize(
    ("start_work", "jobs"),
    [
        (lambda: traced.asks_for_later.enqueue(), []),
        (lambda: traced.fails_once_cancelled.enqueue(), []),
        (lambda: traced.reports_by_itself.enqueue(), ["reports_by_itself"]),
        (lambda: traced.FallsBack().enqueue(), []),
        (lambda: traced.Lenient(bad=1).enqueue(), []),
        (lambda: traced.Lenient(bad=2).enqueue(), ["Lenient.rows"]),
        (lambda: traced.FailingParent().enqueue(), ["FailingChild.only"]),
    ],
)
def test_which_failures_are_events(db, set_up_sentry, topic, start_work, jobs):
    set_up_sentry()
    receive_request()
    start_work()
    drain()
    events = trace.notes(topic)
    assert [event["tags"]["fractor.job"] for event in events] == [f"sample.{job}" for job in jobs]
    assert all(event["contexts"]["trace"]["trace_id"] == TRACE_ID for event in events)


def test_the_projects_filter_sees_the_exception_and_may_drop_it(db, set_up_sentry, topic):
    seen = []
    set_up_sentry(before_send=lambda event, hint: seen.append(hint["exc_info"][0]))
    traced.raises_twice.enqueue()
    drain()
    assert (seen, trace.notes(topic)) == ([ValueError], [])


@pytest.mark.parametrize("event_level", [None, logging.ERROR])
def test_a_task_that_records_its_own_failure_is_one_event(
    transactional_db, own_registry, settings, set_up_sentry, tracer, topic, event_level
):
    def listener(**_): ...

    set_up_sentry(event_level)
    settings.TASKS = {"default": {"BACKEND": TASKS_BACKEND}}
    signals.task_finished.connect(listener)
    tasks.refuse.enqueue()
    drain()
    signals.task_finished.disconnect(listener)
    send, event, process = trace.notes(topic)
    assert (send["name"], process["name"]) == ("send default", "process default")
    assert functions_of(event)[-1] == "refuse"


def test_a_rescue_that_ends_in_a_dead_letter_is_an_event(transactional_db, set_up_sentry, topic):
    set_up_sentry(before_send=lambda event, hint: None if "log_record" in hint else event)
    item = traced.crashes_at_once.enqueue()
    lost, rescuer = (Registration([PoolSettings(processes=1)]) for _ in range(2))
    lost.arrive()
    transact(lambda db: claim(db, lost.claimant, ["default"], 1, 1, lambda name: 1))
    lost.sign_out()
    lost.leave()
    rescuer.arrive()
    rescue(rescuer)
    rescuer.leave()
    (event,) = trace.notes(topic)
    assert error_of(event)["type"] == "ProcessCrashed"
    assert event["tags"]["fractor.item"] == str(item.pk)


def test_with_tracing_on_each_attempt_is_a_span_under_its_enqueue(db, set_up_sentry, topic):
    set_up_sentry(traces_sample_rate=1)
    begin = getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)
    with begin(name="request") as request:
        failing, later = traced.raises_twice.enqueue(), traced.asks_for_later.enqueue()
    drain()
    sentry_sdk.flush()
    spans = trace.notes(f"{topic}.spans")
    assert {span["trace_id"] for span in spans} == {request.trace_id}
    sent = {s["span_id"]: s["messaging.message.id"] for s in spans if s["op"] == "queue.publish"}
    attempts = [
        (int(sent[s["parent_span_id"]]), s["messaging.message.retry.count"], s["status"] == "ok")
        for s in spans
        if s["op"] == "queue.process"
    ]
    assert sorted(attempts) == [(failing.pk, 0, False), (failing.pk, 1, False), (later.pk, 0, True)]
    (event,) = trace.notes(topic)
    assert event["contexts"]["trace"]["trace_id"] == request.trace_id


@pytest.mark.parametrize(
    "baggage",
    ["sentry-release=" + "x" * 50_000, "sentry-sample_rate=nan,=,sentry-a=\udcff\0"],
    ids=["large", "malformed"],
)
def test_bad_baggage_fails_nothing(db, set_up_sentry, baggage):
    set_up_sentry(traces_sample_rate=1)
    receive_request(baggage=baggage)
    item = traced.covers_for.enqueue(None)
    drain()
    assert item.wait(0).success
    assert TRACE_ID in item.captured_json


@pytest.mark.parametrize("value", [7, {"sentry-trace": "-", "baggage": []}])
def test_a_bad_stored_header_costs_only_the_trace(db, set_up_sentry, topic, value):
    set_up_sentry(traces_sample_rate=1)
    traced.returns_an_error.enqueue()
    WorkItem.objects.update(captured_json=json.dumps({"Sentry": value}))
    drain()
    assert [error_of(event)["value"] for event in trace.notes(topic)] == ["card refused"]


def test_a_client_without_a_dsn_is_not_in_use(set_up_sentry):
    sentry_sdk.get_global_scope().set_client(sentry_sdk.Client("", default_integrations=False))
    assert chain() == ()


@pytest.mark.slow
def test_timeouts_and_crashes_are_one_event_each_by_the_end(set_up_sentry, burst, topic):
    set_up_sentry()
    receive_request()
    items = [
        traced.raises_twice.enqueue(),
        traced.crashes_at_once.enqueue(),
        traced.times_out.enqueue(),
        traced.times_out.enqueue(deaf=True),
    ]
    libraries = traced.loaded_tracing_libraries.enqueue()
    worker = burst("--processes", "1", SENTRY_TOPIC=topic, SENTRY_WAITS_FOR_FLUSH=True)
    events = sorted(trace.notes(topic), key=lambda event: int(event["tags"]["fractor.item"]))
    assert [int(event["tags"]["fractor.item"]) for event in events] == [item.pk for item in items]
    kinds = [error_of(event)["type"] for event in events]
    assert kinds == ["ValueError", "ProcessCrashed", "JobTimeout", "JobTimeout"]
    assert {event["contexts"]["trace"]["trace_id"] for event in events} == {TRACE_ID}
    assert {event["tags"]["site"] for event in events} == {"shop"}
    assert "times_out" in functions_of(events[2])
    assert "stacktrace" not in error_of(events[3])
    assert events[2]["fingerprint"] == events[3]["fingerprint"]
    assert worker.output.count(" ERROR ") == len(items)
    assert libraries.wait(0).result == ["sentry_sdk"]


def test_each_step_that_runs_has_a_span_and_a_caught_failure_has_no_event(db, set_up_sentry, topic):
    set_up_sentry(traces_sample_rate=1)
    follow.enqueue(topic, [["plain", "a"], ["atomic", "b", 1, 2]])
    drain(skip_waits=True)
    sentry_sdk.flush()
    steps = [span for span in trace.notes(f"{topic}.spans") if span["op"] == "queue.step"]
    failed = [(span["fractor.step.name"], "error" in span.get("status", "")) for span in steps]
    assert (failed, trace.notes(topic)) == ([("a", False), ("b", True), ("b", True)], [])
