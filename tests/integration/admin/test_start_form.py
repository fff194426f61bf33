from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import List  # noqa: UP035

import pytest

from fractor_django import BusinessError, Workflow
from fractor_django.admin.start_form import StartForm
from fractor_django.models import WorkflowRun
from fractor_django.registry import registry
from tests.integration.admin.pages import text_of, url
from tests.sample.workflows.dashboard import Address, Blanks, Shipment, Speed

pytestmark = pytest.mark.any_database

NEEDED = {"parcels": "box\r\n\r\n crate ", "on": "2025-03-04", "to": '{"town": "Ely", "door": 4}'}
GIVEN = {"parcels": ["box", "crate"], "on": date(2025, 3, 4), "to": Address("Ely", 4)}


def start(client, **fields):
    data = {f"argument-{name}": value for name, value in (NEEDED | fields).items()}
    return client.post(url("workflowdefinition_start", "sample.Shipment"), data)


def test_empty_fields_give_the_defaults(admin_client):
    response = start(admin_client)
    run = WorkflowRun.objects.get()
    assert run.arguments == Shipment(**GIVEN, note=None)
    assert response.url == url("workflowrun_change", run.pk)


def test_each_field_gives_its_arguments_type(admin_client):
    start(admin_client, note="hi", speed="2", insured="false", value="1.50", count="0", api_key="k")
    assert WorkflowRun.objects.get().arguments == Shipment(
        **GIVEN,
        note="hi",
        speed=Speed.FAST,
        insured=False,
        value=Decimal("1.50"),
        count=0,
        api_key="k",
    )


@pytest.mark.parametrize(
    ("field", "text", "fault"),
    [("on", "soon", "valid date"), ("to", '{"town": "Ely"}', "door"), ("parcels", "", "required")],
)
def test_a_wrong_value_is_named_at_its_field(admin_client, field, text, fault):
    errors = start(admin_client, **{field: text}).context["form"].errors
    assert list(errors) == [field] and fault in errors[field][0]
    assert not WorkflowRun.objects.exists()


@dataclass
class Parcel:
    kilos: int

    def __post_init__(self):
        raise BusinessError("Too heavy.")


def test_any_error_of_a_dataclasss_own_check_is_its_fields():
    class Sending(Workflow):
        parcel: Parcel
        notes: List  # noqa: UP006

    form = StartForm(Sending, {"argument-parcel": '{"kilos": 90}', "argument-notes": "[1]"})
    assert form.errors == {"parcel": ["Too heavy."]}


def test_every_workflow_has_a_page_and_no_default_secret_is_on_it(admin_client):
    for name in registry.workflows:
        html = text_of(admin_client.get(url("workflowdefinition_show", name)))
        assert "Start a run" in html and "default-secret" not in html


@pytest.mark.parametrize(
    ("posted", "changed"),
    [
        ({}, {}),
        ({"flag": "null"}, {"flag": None}),
        ({"flag": "false"}, {"flag": False}),
        ({"tags": "[]"}, {"tags": []}),
        ({"tags": " "}, {"tags": []}),
        ({"tags": "[x]\nb"}, {"tags": ["[x]", "b"]}),
        ({"tags-blank": "[]"}, {"tags": []}),
        ({"note": " "}, {"note": " "}),
        ({"note-blank": '""'}, {"note": ""}),
        ({"note-blank": "null"}, {"note": None}),
        ({"note": "typed", "note-blank": "null"}, {"note": "typed"}),
        ({"title": "", "title-blank": '""'}, {"title": ""}),
    ],
)
def test_the_default_none_and_empty_can_each_be_chosen(posted, changed):
    form = StartForm(Blanks, {f"argument-{k}": v for k, v in ({"title": "t"} | posted).items()})
    assert not form.errors and form.instance == Blanks(**{"title": "t"} | changed)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{'town': 1}", "see line 1, column 2. Text and keys go in double quotes"),
        ('{"town": "Ely", "door": "4"}', "At $.door: It must be a whole number, not text."),
        ('{"town": "Ely"}', "The key “door” is missing."),
    ],
)
def test_an_error_is_in_the_users_words(admin_client, text, said):
    assert said in start(admin_client, to=text).context["form"].errors["to"][0]
