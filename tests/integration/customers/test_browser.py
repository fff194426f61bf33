"""The import's pages in a real browser, against `manage.py serve`."""

import pytest
from django.contrib.auth.models import Permission, User
from playwright.sync_api import expect

from fractor_django.models import WorkflowRun
from project.customers.models import Customer
from project.customers.workflows import ImportCustomers
from tests.browser import browser  # noqa: F401
from tests.served_demo import page, site  # noqa: F401

pytestmark = pytest.mark.slow


def upload(tab, path, **choices):
    tab.get_by_label("CSV file").set_input_files(path)
    for label, value in choices.items():
        tab.get_by_label(label.replace("_", " ")).select_option(value)
    tab.get_by_role("button", name="Import").click()


def expect_tiles(tab, state, **counts):
    expect(tab.locator("#fr-run-state")).to_have_text(state)
    for name, count in counts.items():
        expect(tab.locator(f"#{name.replace('_', '-')}")).to_have_text(str(count))


def fits_the_screen(tab):
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_file_is_refused_read_as_told_and_corrected_on_a_phone(page, save):  # noqa: F811
    page.set_viewport_size({"width": 320, "height": 700})
    path = save(
        "9001,Łukasz Nowak,l@example.com,+48 22 555 01 87,03/04/2024,pl",
        f"9002,Bo Reed,{'b' * 50}.example.com,555-0114 ext. 12,2024-01-03,us",
        "9001,Early Nowak,none,,2024-01-03,pl",
        "9003,,none,,2024-01-03,us",
        "9001,Łukasz Wierek,l@example.com,,03/04/2024,pl",
        name="new.csv",
        encoding="cp1250",
    )
    page.goto("/")
    assert fits_the_screen(page)
    upload(page, path)
    expect_tiles(page, "failed", loaded=0)
    expect(page.get_by_role("alert")).to_contain_text("Cannot read new.csv: line 2 is not UTF-8")
    page.get_by_role("link", name="Upload it again").click()
    expect(page.get_by_role("row", name="new.csv")).to_contain_text("failed")

    upload(page, path, Encoding="cp1250", Date_order="dmy")
    expect_tiles(page, "succeeded", read=5, loaded=1, superseded=1, set_aside=3)
    row = page.get_by_role("row").filter(has_text="line 3")
    expect(row.locator("small")).to_have_text("new.csv, line 3")
    expect(row.get_by_role("listitem")).to_contain_text(["not an e-mail", "has an extension"])
    assert fits_the_screen(page)

    page.get_by_role("link", name="Correct new.csv, line 3").click()
    page.get_by_label("Email").fill("bo@example.com")
    page.keyboard.press("Enter")
    expect(page.locator(".errorlist")).to_contain_text("has an extension")
    assert fits_the_screen(page)
    page.get_by_label("Phone").fill("555-0114")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Correct new.csv, line 4").click()
    page.get_by_label("Email").fill("early@example.com")
    page.get_by_role("button", name="Load this row").click()
    page.get_by_role("link", name="Correct new.csv, line 5").click()
    page.get_by_role("button", name="Discard it for good").click()
    expect_tiles(page, "succeeded", read=5, loaded=2, superseded=2, discarded=1, set_aside=0)
    expect(page.locator("#rows")).to_contain_text("line 4a later row or import holds the id 9001")
    page.get_by_role("link", name="Discarded: 1").click()
    expect(page.locator("#rows")).to_contain_text("line 5name is missing")

    page.get_by_role("link", name="Customers", exact=True).click()
    page.get_by_role("textbox", name="Search").fill("9002")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 result")).to_be_visible()
    page.goto("/admin/customers/customer/9001/change/")
    expect(page.get_by_label("Name")).to_have_value("Łukasz Wierek")
    expect(page.get_by_label("Signup date")).to_have_value("2024-04-03")
    expect(page.locator("input[name=id]")).to_have_count(0)
    page.get_by_label("Phone").fill("123")
    page.keyboard.press("Enter")
    expect(page.get_by_text("has fewer than 7 digits")).to_be_visible()
    assert Customer.objects.get(id=9002).phone == "5550114"


def test_a_double_click_imports_once_and_a_viewer_pages_through_it_all(page, save):  # noqa: F811
    page.goto("/")
    page.get_by_label("CSV file").set_input_files(
        save(*(f"{n},Ada,none,,2024-01-03,us" for n in range(21)), name="twice.csv")
    )
    # The first click's request reaches the server, and the browser drops its answer.
    page.evaluate("""async () => {
        const form = document.querySelector("form[enctype]");
        await fetch("/", {method: "POST", body: new FormData(form)});
    }""")
    page.get_by_role("button", name="Import").click()
    expect_tiles(page, "succeeded", set_aside=21)
    assert WorkflowRun.objects.filter(arguments_json__contains="twice.csv").count() == 1

    for _ in range(20):
        ImportCustomers(paths=["later.csv"]).enqueue(delay=3600)
    User.objects.update(is_superuser=False)
    User.objects.get().user_permissions.add(Permission.objects.get(codename="view_dashboard"))
    page.goto("/")
    expect(page.get_by_role("link", name="later.csv")).to_have_count(20)
    expect(page.get_by_label("CSV file")).to_have_count(0)
    page.get_by_role("link", name="Next page").click()
    page.get_by_role("link", name="twice.csv").click()
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("#rows small")).to_have_text("twice.csv, line 22")
    for link in page.locator("#main a, .fr-tabs a").all():
        assert page.request.get(link.evaluate("link => link.href")).ok, link.inner_text()
