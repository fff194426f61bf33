"""A job that yields can fail by returning an error, as any other can."""

from collections.abc import Generator

import pytest

from fractor_django import Workflow, WorkResult, job, worker
from fractor_django.models import DeadLetter
from fractor_django.testing import drain

pytestmark = pytest.mark.any_database


@worker
def read(path: str) -> Generator[int, None, WorkResult[int] | None]:
    yield len(path)
    return WorkResult(error="Cut short.", error_code="cut") if path == "broken" else None


class ReadAll(Workflow):
    rows = job(read, each=lambda ctx: ["broken", "ok"], tolerate=True)


def test_the_error_fails_an_item(db, own_registry):
    own_registry.register(read.worker, "generators")
    broken, whole = read.enqueue("broken"), read.enqueue("ok")
    drain()
    assert (broken.wait(0).error_code, whole.wait(0).result) == ("cut", [2])


def test_none_of_a_failed_elements_values_goes_on(db, own_registry):
    own_registry.register(ReadAll, "generators")
    run = ReadAll().enqueue()
    drain()
    assert list(run.wait(0).output["rows"]) == [2]
    assert DeadLetter.objects.get().error_message == "Cut short."
