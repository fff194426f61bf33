import re
from unittest import mock

from django.db import connection
from django.test.utils import CaptureQueriesContext

from fractor_django import Queue
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.store.backends.database import Database
from fractor_django.testing import drain
from tests.integration.admin.pages import dead_letters, pages, text_of, url
from tests.sample.workers.basic import Echo, Raise
from tests.sample.workers.dashboard import Complain
from tests.sample.workflows.basic import Pipeline
from tests.sample.workflows.dashboard import Consignment, Warehouse

MARKUP = '"><script>alert(1)</script>'


def queries(client, page):
    spy = mock.patch.object(Database, "_run", autospec=True, side_effect=Database._run)
    with CaptureQueriesContext(connection) as logged, spy as raw:
        text_of(client.get(page))
    return len(logged) + raw.call_count


def test_empty_pages_say_what_to_do(admin_client):
    hints = {
        "overview": "manage.py fractor_worker",
        "errorgroup": "No attempt has failed",
        "deadletter": "There are no dead letters",
        "workflowrun": "No workflow has run yet",
        "workitem": "There is no work yet",
    }
    for section, hint in hints.items():
        assert hint in text_of(admin_client.get(url(f"{section}_changelist")))


def test_the_overview_says_when_a_queue_has_work_and_no_supervisor(admin_client):
    Echo.enqueue(1, queue="lonely")
    html = text_of(admin_client.get(url("overview_changelist")))
    assert "The queue “lonely” has work and no live supervisor." in html


def test_more_rows_take_no_more_queries(scene, admin_client):
    def after_more():
        for number in range(3):
            Pipeline(account="c", sizes=[7]).enqueue(queue=f"queue{number}")
        Raise.enqueue_many(["value", "bug", "business", "returned"])
        drain()
        Pipeline(account="d", sizes=[]).enqueue(delay=60)
        Echo.enqueue(1, delay=60)
        return [queries(admin_client, page) for page in pages(scene)]

    assert after_more() == after_more()


def test_a_failed_run_of_forty_jobs_names_its_cause_in_as_many_queries(scene, admin_client):
    run = Warehouse(broken="model_stock").enqueue()
    drain()
    page = url("workflowrun_change", run.pk)
    html = text_of(admin_client.get(page))
    assert html.count('class="fr-node ') == 40
    assert 'class="fr-node is-failed" data-job="model_stock"' in html
    assert "KeyError: &#x27;region&#x27;" in html and "{&quot;rows&quot;: 1400}" in html
    small = url("workflowrun_change", scene["finished"].pk)
    assert queries(admin_client, page) == queries(admin_client, small)


def test_a_run_links_to_its_child_and_shows_its_dead_hook(admin_client):
    run = Consignment().enqueue()
    drain()
    parent, child = url("workflowrun_change", run.pk), url("workflowrun_change", run.children[0].pk)
    html = text_of(admin_client.get(parent))
    assert child in html and "RuntimeError: nobody to tell" in html
    assert parent in text_of(admin_client.get(child))


def test_what_jobs_and_users_wrote_stays_text_and_nothing_is_inline(scene, admin_client):
    Queue(MARKUP).pause()
    scene["pending"] = Pipeline(account=MARKUP, sizes=[]).enqueue(queue=MARKUP)
    [scene["letter"]] = dead_letters(Complain, MARKUP)
    scene["later"] = Echo.enqueue(MARKUP, unique_key=MARKUP)
    responses = [admin_client.get(page, {"q": MARKUP}) for page in pages(scene)]
    responses.append(admin_client.post(url("overview_clear"), {"queue": MARKUP}))
    responses.append(admin_client.post(url("overview_resume"), {"queue": MARKUP}, follow=True))
    htmls = [text_of(response) for response in responses]
    assert sum("&lt;script&gt;alert(1)" in html for html in htmls) >= 10
    for html in htmls:
        assert not re.search(r"<script>|<style|\sstyle=|\son[a-z]+=|(src|href)=\"http", html)


def test_ids_and_coordinates_are_not_localised(scene, admin_client, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    DeadLetter.objects.filter(pk=scene["letter"].pk).update(id=1234567)
    assert 'value="1234567"' in text_of(admin_client.get(url("deadletter_changelist")))
    html = text_of(admin_client.get(url("workflowrun_change", scene["finished"].pk)))
    assert 'width="85.71%"' in html


def test_a_refresh_in_the_background_leaves_messages_for_the_user(admin_client):
    admin_client.post(url("overview_pause"), {"queue": "mail"})
    page = url("overview_changelist")
    assert "Paused" not in text_of(admin_client.get(page, headers={"X-Fractor-Refresh": "1"}))
    assert "Paused “mail”" in text_of(admin_client.get(page))


def test_bad_addresses_and_fields_get_clear_answers(scene, admin_client):
    missing = [
        url("workitem_change", 10**30),
        url("workflowrun_change", 10**9),
        url("errorgroup_change", "none"),
        url("workflowdefinition_show", "no.Such"),
    ]
    assert {admin_client.get(page).status_code for page in missing} == {404}
    for query in ({"state": "lost"}, {"run": 10**30}, {"cursor": "x"}, {"q": "\0"}):
        assert "fr-note is-failed" in text_of(admin_client.get(url("workitem_changelist"), query))
    text_of(admin_client.get(url("errorgroup_changelist"), {"period": "x", "cursor": "-1"}))
    assert admin_client.post(url("overview_pause"), {"queue": ""}).status_code == 400
    assert admin_client.post(url("deadletter_replay"), {"id": "x"}).status_code == 400
    wrong_filter = url("deadletter_replay") + "?error_category=lost"
    assert admin_client.post(wrong_filter, {"all": ""}).status_code == 400
    rerun = url("workflowrun_rerun", scene["pending"].pk)
    for job, why in (("nope", "has no job"), ("report", "still pending")):
        assert why in text_of(admin_client.post(rerun, {"job": job, "confirmed": 1}, follow=True))


def test_run_now_starts_a_scheduled_item_and_nothing_else(admin_client):
    item = Echo.enqueue("soon", delay=3600)
    admin_client.post(url("workitem_run_now", item.pk))
    drain()
    again = admin_client.post(url("workitem_run_now", item.pk), follow=True)
    assert "is not scheduled" in text_of(again)
    assert WorkItem.objects.get(pk=item.pk).result == "soon"
