import json

import pytest

from fractor_django import Workflow, job, worker
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.integration.admin.pages import dead_letters, text_of, url
from tests.sample.workers.basic import Echo
from tests.sample.workers.dashboard import Login, Transfer, Wire
from tests.sample.workflows.dashboard import Warehouse


@pytest.fixture
def letter(db):
    return dead_letters(Wire, Transfer(-5, [Login("a", "hunter-a"), Login("b", "hunter-b")]))[0]


def on_show(client, letter):
    return json.loads(
        client.get(url("deadletter_change", letter.pk)).context["form"]["input"].value()
    )


def correct(client, letter, value, revision=0):
    text = value if isinstance(value, str) else json.dumps(value)
    return client.post(url("deadletter_correct", letter.pk), {"input": text, "revision": revision})


def test_secrets_are_on_no_page(letter, admin_client, staff):
    long = Echo.enqueue({"token": "hunter-c", "padding": "x" * 3000})
    drain()
    for client in (admin_client, staff("view_dashboard")):
        for page in (
            url("deadletter_changelist"),
            url("workitem_changelist"),
            url("deadletter_change", letter.pk),
            url("workitem_change", long.pk),
            url("errorgroup_change", letter.failure.fingerprint),
        ):
            html = text_of(client.get(page))
            assert "********" in html
            assert "hunter" not in html


def test_a_runs_secret_stays_masked_as_a_jobs_whole_input(admin_client, own_registry):
    @worker
    def log_in(password: str) -> None:
        raise ValueError(len(password))

    class Session(Workflow):
        password: str
        first = job(log_in, input=lambda ctx: ctx.arguments.password)

    own_registry.register(Session, "shop")
    Session(password="hunter-d").enqueue()
    drain()
    letter = DeadLetter.objects.get()
    assert "hunter" not in text_of(admin_client.get(url("deadletter_change", letter.pk)))
    correct(admin_client, letter, json.dumps(on_show(admin_client, letter)))
    assert WorkItem.objects.get(revision=1).input == "hunter-d"


def test_a_search_does_not_find_a_masked_value(letter, admin_client):
    plain = Echo.enqueue({"trade": "hunter"})
    response = admin_client.get(url("workitem_changelist"), {"q": "hunter"})
    assert response.context["paging"].ids == [plain.pk]


def test_secrets_survive_a_correction_that_moves_them(letter, admin_client):
    value = on_show(admin_client, letter)
    logins = [*reversed(value["logins"]), {"host": "c", "password": "typed"}]
    correct(admin_client, letter, {"amount": 5, "logins": logins})
    drain()
    assert WorkItem.objects.get(pk=letter.pk).result == ["b:hunter-b", "a:hunter-a", "c:typed"]


def test_the_form_warns_that_a_replaced_secret_is_masked_no_longer(letter, admin_client):
    assert "show the old secret" in text_of(admin_client.get(url("deadletter_change", letter.pk)))


def test_a_wrong_correction_names_its_fault_and_replays_nothing(letter, admin_client):
    value = on_show(admin_client, letter)
    mask = value["logins"][0]["password"]
    for wrong, fault in [
        ("{", "not valid as JSON"),
        ('{"amount": NaN}', "not valid as JSON"),
        (value | {"amount": "five"}, "$.amount"),
        (value | {"logins": [{"host": mask, "password": ""}]}, "Leave a masked value"),
        (value | {"logins": [{"host": "a", "password": mask[:-1]}]}, "Leave a masked value"),
    ]:
        html = text_of(correct(admin_client, letter, wrong))
        assert fault in html and "hunter" not in html
    assert "corrected it meanwhile" in text_of(correct(admin_client, letter, value, revision=3))
    assert DeadLetter.objects.get().replays == 0


def test_a_job_with_no_input_of_its_own_offers_no_correction(admin_client):
    Warehouse(broken="extract_orders").enqueue()
    drain()
    letter = DeadLetter.objects.get()
    assert "It stores no input" in text_of(admin_client.get(url("deadletter_change", letter.pk)))
    correct(admin_client, letter, "1")
    assert DeadLetter.objects.get().replays == 0


def test_the_main_button_replays_an_edit_and_corrects_nothing_otherwise(letter, admin_client):
    value, address = on_show(admin_client, letter), url("deadletter_correct", letter.pk)
    for edit, revision in (({}, 0), ({"amount": 5}, 1)):
        data = {"input": json.dumps(value | edit), "revision": 0, "if_edited": ""}
        admin_client.post(address, data)
        letter.refresh_from_db()
        assert (letter.state, letter.revision) == ("ready", revision)
        drain()
    assert letter.wait(0).result == ["a:hunter-a", "b:hunter-b"]
