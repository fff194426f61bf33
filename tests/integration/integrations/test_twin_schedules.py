"""Declared schedules of one class that have the same times."""

from functools import partial

import pytest

from fractor_django import Cron, Schedule
from tests.integration.integrations.scheduling import results
from tests.integration.integrations.site.workers import Fixed

pytestmark = pytest.mark.django_db
INPUTS = {
    "value": lambda number: number,
    "closure": lambda number: lambda slot: number,
    "partial": lambda number: partial(lambda number, slot: number, number),
}


@pytest.fixture(params=INPUTS)
def declare(request, host, monkeypatch):
    def declare(*numbers):
        crons = [Cron("0 3 * * *", input=INPUTS[request.param](number)) for number in numbers]
        monkeypatch.setattr(Fixed, "schedules", crons)
        tick = host(Fixed)
        tick("2027-01-01T00:00Z")
        return tick

    return declare


@pytest.mark.parametrize(
    ("after", "fired"),
    [((2,), [2]), ((2, 1), [2]), ((3, 1, 2), [2, 3]), ((2, 3), [2, 3]), ((4, 2), [2])],
    ids=["removed", "swapped", "put in front", "replaced", "input changed"],
)
def test_a_pause_stays_with_its_schedule(declare, after, fired):
    declare(1, 2)
    Schedule.objects.get(name="site.Fixed 0 3 * * *").pause()
    declare(*after)("2027-01-01T03:00Z")
    assert sorted(results("site.Fixed")) == fired
    assert Schedule.objects.filter(scope="").count() == len(after)


def test_old_code_fires_a_renumbered_row_with_that_rows_input(host, monkeypatch):
    ticks = []
    for numbers in ((1, 2), (2,)):
        monkeypatch.setattr(Fixed, "schedules", [Cron("0 3 * * *", input=n) for n in numbers])
        ticks.append(host(Fixed))
        ticks[-1]("2027-01-01T02:59:59Z")
    ticks[0]("2027-01-01T03:00Z")
    assert results("site.Fixed") == [2]
