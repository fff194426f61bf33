import json

import msgspec
import pytest
from pydantic import BaseModel, Field

from fractor_django import Limit, Workflow, current_context, job, worker
from fractor_django.core.function import worker_class
from fractor_django.insights.masking import MASK
from fractor_django.insights.secret_keys import sounds_secret
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.integration.admin.pages import dead_letters, url, words_of
from tests.sample.workers.dashboard import Card, Charge


@pytest.fixture
def everything(admin_client):
    """Reads every list, and the page of every item and run."""

    def read():
        lists = ("overview", "errorgroup", "deadletter", "workitem", "workflowrun")
        pages = [url(f"{section}_changelist") for section in lists]
        for item in WorkItem.objects.all():
            pages.append(url("workitem_change", item.pk))
            pages += [url("workflowrun_change", item.run_id)] if item.run_id else []
        found = admin_client.get(url("workitem_changelist"), {"q": "hunter"}).context["paging"]
        assert found.ids == []
        return " ".join(words_of(admin_client.get(page)) for page in dict.fromkeys(pages))

    return read


def test_a_key_is_secret_by_its_words():
    secret = """password userPassword PASSWD db_pass dbpass pwd token access_tokens client_secret
        key apiKey APIKEY x-api-key privatekey keyfile auth oauth Authorization
        signature Cookie $secret"""
    plain = "author authority keywords bypass_cache passengers capital monkey tokenizer passed"
    assert [key for key in secret.split() if not sounds_secret(key)] == []
    assert [key for key in plain.split() if sounds_secret(key)] == []


class Renamed(msgspec.Struct):
    token: str = msgspec.field(name="tk")


class Aliased(BaseModel):
    password: str = Field(alias="pw")
    word: str = Field(serialization_alias="password")


def test_a_field_is_masked_if_any_of_its_names_is_secret(deploy, everything):
    @worker
    def log_in(logins: list[Aliased], other: Renamed) -> None:
        raise ValueError(f"{logins} {other}")

    deploy(worker_class(log_in))
    log_in.enqueue([Aliased(pw="hunter-a", word="hunter-b")], Renamed("hunter-c"))
    drain()
    text = everything()
    assert f'"pw": "{MASK}"' in text and "hunter" not in text


def test_progress_results_keys_and_other_jobs_outputs_are_masked(deploy, stepper, everything):
    class Session(Workflow):
        @job
        def log_in(self, ctx) -> dict[str, str]:
            return {"token": "hunter-a"}

        @job(needs=log_in)
        def fetch(self, ctx) -> None:
            raise ValueError(f"refused {ctx.output['log_in']['token']}")

        @job(each=lambda ctx: [{"user": "ann", "password": "hunter-b"}] * 3, batch=3)
        def greet(self, ctx) -> str:
            return f"hello {ctx.each_value['password']}"

    @worker(limit=Limit(lambda given: given.token, rate="1/h"))
    def call(token: str) -> None:
        current_context().checkpoint(f"at {token}")

    deploy(Session, Charge, worker_class(call))
    Session().enqueue()
    Charge.enqueue(Card("Ann", "hunter-c", 1), unique_key="pay hunter-c")
    call.enqueue_many([{"token": "hunter-d"}] * 2)
    stepper.drain()
    running = Charge.enqueue(Card("Ann", "hunter-e", 1))
    stepper.claim()
    report = json.dumps({"done": 1, "total": 2, "message": "charging hunter-e"})
    WorkItem.objects.filter(pk=running.pk).update(progress_json=report)
    text = everything()
    for lead in ("refused ", "hello ", "charged 1 to ", "pay ", "limit “", "charging "):
        assert lead + MASK in text
    assert '"author": "Ann"' in text and "hunter" not in text


def test_a_workers_secrets_are_masked_in_the_runs_below_it(deploy, everything):
    class Inner(Workflow):
        text: str

        @job
        def call(self, ctx) -> None:
            raise ValueError(f"refused {self.text}")

    class Outer(Workflow):
        text: str
        inner = job(Inner)

    @worker
    def start(token: str) -> None:
        ctx = current_context()
        fetched = ctx.step("fetch password", str, "hunter-b")
        ctx.run_child("outer", Outer(text=f"{token} {fetched}"))

    deploy(Inner, Outer, worker_class(start))
    start.enqueue("hunter-a")
    drain()
    text = everything()
    assert f"refused {MASK} {MASK}" in text and "hunter" not in text


def test_a_correction_that_fails_its_own_check_shows_no_secret(admin_client):
    [letter] = dead_letters(Charge, Card("Ann", "hunter-a", -1))
    data = {"input": json.dumps({"author": "Ann", "token": f"{MASK}1", "amount": 500})}
    text = words_of(admin_client.post(url("deadletter_correct", letter.pk), data | {"revision": 0}))
    assert f"token='{MASK}', amount=500) is over the limit" in text and "hunter" not in text
    assert DeadLetter.objects.get().replays == 0
