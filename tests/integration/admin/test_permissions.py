import time

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.urls import resolve

from fractor_django.admin.section import Section
from fractor_django.insights.keys import handle_of
from tests.integration.admin.pages import answer_to, pages, text_of, url

pytestmark = pytest.mark.any_database

ALL = {"operate_queues", "replay_work", "start_runs", "send_events"}
YES = {"confirmed": "yes"}

# Each action: its permission, whether it destroys work, and a request that changes something.
ACTIONS = {
    "overview_pause": ("operate_queues", False, lambda s: ([], {"queue": "default"})),
    "overview_resume": ("operate_queues", False, lambda s: ([], {"queue": "resting"})),
    "overview_clear": ("operate_queues", True, lambda s: ([], {"queue": "default", **YES})),
    "workitem_cancel": ("operate_queues", True, lambda s: ([s["later"].pk], YES)),
    "workitem_run_now": ("operate_queues", False, lambda s: ([s["later"].pk], {})),
    "workflowrun_cancel": ("operate_queues", True, lambda s: ([s["pending"].pk], YES)),
    "workflowrun_kill": ("operate_queues", False, lambda s: ([s["stopping"].pk], {})),
    "workflowrun_replay": ("replay_work", False, lambda s: ([s["finished"].pk], {})),
    "workflowrun_rerun": (
        "replay_work",
        True,
        lambda s: ([s["finished"].pk], {"job": "report", **YES}),
    ),
    "deadletter_replay": ("replay_work", False, lambda s: ([], {"id": s["letter"].pk})),
    "deadletter_discard": (
        "replay_work",
        True,
        lambda s: ([], {"all": "", "confirmed": time.time() + 60}),
    ),
    "deadletter_correct": (
        "replay_work",
        False,
        lambda s: ([s["letter"].pk], {"input": "1", "revision": 0}),
    ),
    "errorgroup_replay": ("replay_work", False, lambda s: ([s["letter"].failure.fingerprint], {})),
    "schedule_pause": ("operate_queues", False, lambda s: ([s["schedules"][0].pk], {})),
    "schedule_resume": ("operate_queues", False, lambda s: ([s["schedules"][1].pk], {})),
    "schedule_run_now": ("operate_queues", False, lambda s: ([s["schedules"][0].pk], {})),
    "schedule_remove": ("operate_queues", True, lambda s: ([s["schedules"][0].pk], YES)),
    "limitkey_reset": (
        "operate_queues",
        False,
        lambda s: ([], {"breaker": handle_of("mail server")}),
    ),
    "waitingitem_send": (
        "send_events",
        False,
        lambda s: ([s["asking"].pk], answer_to(s["asking"], ok="true", by="ann")),
    ),
    "workflowdefinition_start": (
        "start_runs",
        False,
        lambda s: (["sample.Pipeline"], {"argument-account": "c", "argument-sizes": "[1]"}),
    ),
}


def everything():
    models = [*apps.get_app_config("fractor_django").get_models(), LogEntry]
    return [list(model._base_manager.order_by("pk").values_list()) for model in models]


def request_for(name, scene):
    arguments, data = ACTIONS[name][2](scene)
    return url(name, *arguments), data


def test_these_tests_know_every_action():
    sections = [each for each in admin.site._registry.values() if isinstance(each, Section)]
    assert set(ACTIONS) == {
        f"{section.opts.model_name}_{route.name}"
        for section in sections
        for route in section.routes
        if route.permission
    }


def test_an_anonymous_user_sees_and_changes_nothing(scene, client):
    before = everything()
    responses = [client.get(page) for page in pages(scene)]
    responses += [client.post(*request_for(name, scene)) for name in ACTIONS]
    assert {response.url.partition("?")[0] for response in responses} == {"/admin/login/"}
    assert everything() == before


def test_a_viewer_sees_every_page_with_no_buttons_and_changes_nothing(scene, staff):
    viewer, before = staff("view_dashboard"), everything()
    for page in pages(scene):
        html = text_of(viewer.get(page))
        assert "formaction" not in html and "<textarea" not in html
    assert {viewer.post(*request_for(name, scene)).status_code for name in ACTIONS} == {403}
    assert everything() == before


def test_staff_without_the_view_permission_see_nothing(scene, staff):
    client = staff(*ALL)
    assert {client.get(page).status_code for page in pages(scene)} == {403}
    assert "fractor_django" not in text_of(client.get("/admin/"))


@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_takes_its_own_permission_a_post_and_a_token_and_is_logged(name, scene, staff):
    permission, destroys, _ = ACTIONS[name]
    address, data = request_for(name, scene)
    allowed, before = staff("view_dashboard", permission), everything()

    assert staff("view_dashboard", *ALL - {permission}).post(address, data).status_code == 403
    forged = staff("view_dashboard", permission, enforce_csrf_checks=True)
    assert forged.post(address, data).status_code == 403
    assert allowed.get(address, data).status_code == 405
    if destroys:
        unconfirmed = {key: value for key, value in data.items() if key != "confirmed"}
        assert 'name="confirmed"' in text_of(allowed.post(address, unconfirmed))
    assert everything() == before

    response = allowed.post(address, data, follow=True)
    assert everything()[:-1] != before[:-1]
    [entry] = LogEntry.objects.all()
    assert [str(message) for message in response.context["messages"]] == [entry.change_message]
    assert "Recent actions" in text_of(allowed.get("/admin/"))


def test_even_a_superuser_has_no_form_that_edits_a_row(scene, admin_client):
    before, pk = everything(), scene["letter"].pk
    for model in ("workitem", "deadletter", "workflowrun", "overview"):
        for tail in ("", "add/", f"{pk}/", f"{pk}/change/", f"{pk}/delete/"):
            data = {"state": "ready", "post": "yes", "action": "delete_selected"}
            response = admin_client.post(url(f"{model}_changelist") + tail, data)
            assert response.status_code in (404, 405)
    assert everything() == before


def test_an_action_returns_to_its_page_but_never_to_another_site(admin_client):
    def lands(next):
        return admin_client.post(url("overview_pause"), {"queue": "q", "next": next}).url

    assert lands("/admin/?period=7d") == "/admin/?period=7d"
    assert lands("//example.com/") == lands("nowhere") == url("overview_changelist")


def test_pages_are_exempt_from_atomic_requests(scene):
    assert all("default" in resolve(page).func._non_atomic_requests for page in pages(scene))
