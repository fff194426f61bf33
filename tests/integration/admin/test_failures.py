from html import unescape

from fractor_django.insights.masking import MASK
from fractor_django.models import DeadLetter
from fractor_django.testing import drain
from tests.integration.admin.pages import dead_letters, text_of, url
from tests.sample.workers.dashboard import Blurt
from tests.sample.workflows.dashboard import SignIn, SignInFor


def pages_that_show(letter):
    sections = ("overview", "errorgroup", "deadletter", "workitem")
    return [
        *(url(f"{section}_changelist") for section in sections),
        url("deadletter_change", letter.pk),
        url("errorgroup_change", letter.failure.fingerprint),
    ]


def test_an_error_that_quotes_its_input_shows_no_secret_however_spelt(admin_client):
    secrets = {"password": 'hunter "\u00e9\\/\n', "auth": {"pin": 90210777, "codes": ["hunter"]}}
    [letter] = dead_letters(Blurt, {"user": "ann", **secrets})
    assert "hunter" in letter.error_message and "hunter" in letter.failure.traceback
    for page in pages_that_show(letter):
        html = text_of(admin_client.get(page))
        assert f"refused {{'user': 'ann', 'password': '{MASK}'" in unescape(html)
        assert not any(part in html for part in ("hunter", "90210777", "\u00e9", "u00e9", "%C3%A9"))


def test_an_error_that_quotes_its_runs_arguments_shows_no_secret(admin_client):
    run = SignIn(token="hunter-a").enqueue()
    drain()
    for page in (url("workflowrun_change", run.pk), *pages_that_show(DeadLetter.objects.get())):
        html = text_of(admin_client.get(page))
        assert f"base 10: '{MASK}'" in unescape(html) and "hunter" not in html


def test_a_parents_error_shows_and_matches_no_secret_of_its_child(admin_client):
    run = SignInFor().enqueue()
    drain()
    letter = DeadLetter.objects.get(run=run)
    assert "hunter" in letter.error_message
    own_pages = url("workflowrun_change", run.pk), url("deadletter_change", letter.pk)
    for page in (*own_pages, url("deadletter_changelist")):
        html = text_of(admin_client.get(page))
        assert "failed in sample.SignIn.attempt" in html and "hunter" not in html
    response = admin_client.get(url("deadletter_changelist"), {"q": "hunt"})
    assert response.context["paging"].ids == []


def test_a_very_short_value_is_left_in_an_error(admin_client):
    [letter] = dead_letters(Blurt, {"passengers": 2})
    assert "/?passengers=2" in text_of(admin_client.get(url("deadletter_change", letter.pk)))


def test_a_search_finds_an_error_but_not_the_secret_that_it_quotes(admin_client):
    SignIn(token="hunter").enqueue()
    hidden, plain = dead_letters(Blurt, {"token": "hunter"}, {"trade": "hunter"})
    for text, ids in (("hunt", [plain.pk]), ("refused", [plain.pk, hidden.pk])):
        response = admin_client.get(url("deadletter_changelist"), {"q": text})
        assert response.context["paging"].ids == ids
    admin_client.post(url("deadletter_replay") + "?q=hunt", {"all": "", "confirmed": "yes"})
    assert DeadLetter.objects.count() == 2
