"""A job's lambda that gives something in place of its answer makes a dead letter that says so."""

import pytest

from fractor_django import Limit, PayloadError, Worker, Workflow, WorkResult, job
from fractor_django.models import DeadLetter
from fractor_django.testing import drain

pytestmark = pytest.mark.any_database

COROUTINE, RETURNED = "gave a coroutine", "returned an error, which it must raise instead: No."


async def no(ctx):
    return False


def error(ctx):
    return WorkResult(error="No.")


def cut_short(ctx):
    yield 1
    return error(ctx)


@pytest.mark.parametrize(
    ("option", "function", "others", "said"),
    [
        ("when", no, {}, COROUTINE),
        ("when", error, {}, RETURNED),
        ("parallel", no, {"each": lambda ctx: [1]}, COROUTINE),
        ("each", no, {}, COROUTINE),
        ("each", cut_short, {}, RETURNED),
    ],
)
def test_the_job_does_not_run(db, own_registry, option, function, others, said):
    calls = []

    class Note(Worker):
        def process(self, work):
            calls.append(work.input)

    class Asking(Workflow):
        note = job(Note, **{option: function}, **others)

    own_registry.register(Asking, "answers")
    run = Asking().enqueue()
    drain()
    assert (run.wait(0).state, calls) == ("failed", [])
    message = DeadLetter.objects.first().error_message
    assert message.startswith(f"The {option}= of ")
    assert said in message


def test_a_key_that_is_an_address_is_refused():
    limit = Limit(lambda tenant: tenant, concurrency=1)
    with pytest.raises(PayloadError, match="differs in each call"):
        limit.terms_for(object())
    assert limit.terms_for("<text at 0x1>").key == "<text at 0x1>"
