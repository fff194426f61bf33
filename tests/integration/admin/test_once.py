import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connections
from django.http import HttpResponse, HttpResponseRedirect

from fractor_django.admin import once
from fractor_django.models import Submission, WorkflowRun
from tests.integration.admin.pages import text_of, url

START = url("workflowdefinition_start", "sample.Pipeline")
FORM = {"argument-account": "a", "argument-sizes": "[1]", "once": "first"}


@pytest.fixture
def post(rf):
    def post(view, **data):
        request = rf.post("/", {"once": "token", **data})
        request.user = AnonymousUser()
        return once.acts_once(view)(request)

    return post


def test_a_form_that_is_sent_again_acts_once_and_gets_the_same_answer(admin_client):
    first = admin_client.post(START, FORM)
    for _ in ("while the message waits", "after it was shown"):
        again = admin_client.post(START, FORM, follow=True)
        assert again.redirect_chain == [(first.url, 302)]
        assert text_of(again).count("Started sample.Pipeline") == 1
    assert WorkflowRun.objects.count() == 1


def test_another_page_or_other_values_are_another_act(admin_client):
    for change in ({}, {"once": "second"}, {"argument-account": "b"}):
        admin_client.post(START, FORM | change)
    assert WorkflowRun.objects.count() == 3


def test_a_form_with_errors_takes_no_key_and_old_keys_are_forgotten(admin_client):
    Submission.objects.create(key="old", created_at=1)
    text_of(admin_client.post(START, FORM | {"argument-sizes": "["}))
    assert not Submission.objects.exists()


def test_a_repeat_waits_for_the_request_that_is_at_work(transactional_db, post, monkeypatch):
    calls, repeat_waits = [], threading.Event()
    answer_of = once.submissions.answer_of
    monkeypatch.setattr(
        once.submissions, "answer_of", lambda *given: (answer_of(*given), repeat_waits.set())[0]
    )

    def view(request):
        calls.append(request.FILES["file"].read())
        assert repeat_waits.wait(30)
        return HttpResponseRedirect("/done/")

    def send(content):
        try:
            return post(view, file=SimpleUploadedFile("a.csv", content)).url
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(send, [b"same", b"same", b"other"])) == ["/done/"] * 3
    assert sorted(calls) == [b"other", b"same"]


def test_a_view_that_broke_off_is_not_run_again(db, post, monkeypatch):
    monkeypatch.setattr(once, "PATIENCE_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        post(lambda request: 1 / 0)
    assert post(lambda request: HttpResponse()).status_code == 409
