import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile

from fractor_django.models import DeadLetter, WorkflowRun
from fractor_django.testing import drain
from project.customers.models import Customer, Superseded
from project.customers.workflows import ImportCustomers
from project.showcase.traffic import import_samples
from tests.integration.admin.pages import text_of

ADA = {
    **{"id": "1", "name": "Ada", "email": "ada@example.com"},
    **{"phone": "", "signup_date": "2024-01-15", "country": "US"},
}
CUSTOMERS = "/admin/customers/customer/"


def line(**changes):
    return ",".join((ADA | changes).values())


def imported(*paths):
    run = ImportCustomers(paths=list(paths)).enqueue()
    drain()
    run.refresh_from_db()
    return run


def test_only_who_may_start_runs_can_upload_and_only_a_csv_file(client, staff):
    def upload(client, name="people.csv", **fields):
        return client.post("/", {"file": SimpleUploadedFile(name, b"id,name\n"), **fields})

    starter = staff("view_dashboard", "start_runs")
    assert upload(client).url.startswith("/admin/login/")
    assert upload(staff("view_dashboard")).status_code == 403
    assert "Allowed extensions are: csv" in text_of(upload(starter, "people.exe"))
    assert "too long to store" in text_of(upload(starter, "漢" * 90 + ".csv"))
    assert "Select a valid choice" in text_of(upload(starter, encoding="hex"))
    assert not WorkflowRun.objects.exists()

    assert upload(starter, once="x").url == upload(starter, once="x").url
    assert "Import of people.csv" in text_of(
        starter.get(f"/imports/{WorkflowRun.objects.get().pk}/")
    )


def test_an_import_that_cannot_start_says_why(staff, save):
    run = ImportCustomers(paths=[save(line())]).enqueue()
    page = text_of(staff("view_dashboard").get(f"/imports/{run.pk}/"))
    assert "No supervisor serves the queue" in page


def test_a_cancelled_row_is_not_counted_as_done(staff, save):
    run = imported(save(line(email="none"), line(id="2")))
    letter = DeadLetter.objects.get()
    letter.replay()
    letter.cancel()
    page = staff("view_dashboard").get(f"/imports/{run.pk}/")
    assert "1 / 2, 1 cancelled" in text_of(page) and page.context["cancelled"] == 1


def test_a_row_is_corrected_beside_a_file_that_failed_its_run(staff, save, tmp_path):
    run = imported(str(tmp_path / "gone.csv"), save(line(email="none") + ",stray", line(id="2")))
    page, fixer = f"/imports/{run.pk}/", staff("view_dashboard", "replay_work")
    row = f"{page}rows/{DeadLetter.objects.get(error_code='rejected_row').pk}/"
    assert staff("view_dashboard").post(row, ADA).status_code == 403
    assert "stray" in text_of(fixer.get(row))
    assert "has an extension" in text_of(fixer.post(row, ADA | {"phone": "555-0114 x2"}))
    assert "Null characters" in text_of(fixer.post(row, ADA | {"name": "\0"}))

    assert fixer.post(row, ADA).url == page
    assert "no longer set aside" in text_of(fixer.post(row, ADA, follow=True))
    assert LogEntry.objects.get().change_message == "Corrected customers.csv, line 2."
    drain()
    DeadLetter.objects.all().discard()
    shown = fixer.get(page)
    assert (shown.context["run"].state, shown.context["report"].loaded) == ("failed", 2)
    assert "Cannot read gone.csv: No such file" in text_of(shown)
    assert str(tmp_path) not in text_of(shown)


def test_a_row_of_a_cancelled_import_says_why_it_cannot_be_loaded(admin_client, save):
    run = imported(save(line(email="none"), line(id="2", email="none")))
    first, second = DeadLetter.objects.order_by("id")
    first.replay()
    run.cancel()
    answer = admin_client.post(f"/imports/{run.pk}/rows/{second.pk}/", ADA, follow=True)
    assert "cancelled" in str(*answer.context["messages"])


def test_superseded_rows_are_forgotten_with_their_run(db, save):
    Superseded.objects.create(run_id=10**9, file_number=0, line=2, customer_id=1)
    run = imported(save(line(), line()))
    assert run.output["report"].superseded == 1
    assert Superseded.objects.get().run_id == run.pk


def test_serving_again_overwrites_nothing(db):
    import_samples()
    import_samples()
    assert WorkflowRun.objects.count() == 1
    drain()
    assert Customer.objects.filter(id=101).update(name="Edited")
    WorkflowRun.objects.update(name="as.if.pruned")
    import_samples()
    drain()
    assert Customer.objects.get(id=101).name == "Edited"


@pytest.mark.parametrize(
    ("column", "text", "reason"),
    [
        ("id", "-1", "not a whole number"),
        ("id", "7", "already exists"),
        ("name", "Ada\x07", "control character"),
        ("name", "\u200b", "name is missing"),
        ("phone", "123", "fewer than 7 digits"),
        ("signup_date", "2999-01-01", "is after"),
        ("signup_date", "03/04/2024", "ambiguous"),
        ("signup_date", "", "required"),
    ],
)
def test_the_admin_refuses_what_the_import_rejects(admin_client, column, text, reason):
    Customer.objects.create(**ADA | {"id": 7})
    answer = admin_client.post(f"{CUSTOMERS}add/", ADA | {column: text})
    assert list(errors := answer.context["adminform"].form.errors) == [column]
    assert reason in errors[column][0]


def test_the_admin_tidies_a_customer_and_keeps_its_id(admin_client):
    Customer.objects.create(**ADA)
    typed = {"id": "2", "name": "IBM", "email": "A@B.org", "phone": "+44 (0) 20 - 7946 - 0321"}
    assert admin_client.post(f"{CUSTOMERS}1/change/", ADA | typed).status_code == 302
    assert Customer.objects.values_list(*typed).get() == (1, "IBM", "a@b.org", "442079460321")


@pytest.mark.parametrize("term", ["9001", "+44 (0)20 7946 0321", "7946-0321", "0321", "bo@"])
def test_a_customer_is_found_by_id_phone_or_address(admin_client, term):
    Customer.objects.create(**ADA)
    Customer.objects.create(**ADA | {"id": 9001, "email": "bo@b.org", "phone": "442079460321"})
    found = admin_client.get(CUSTOMERS, {"q": term}).context["cl"].result_list
    assert [customer.id for customer in found] == [9001]
