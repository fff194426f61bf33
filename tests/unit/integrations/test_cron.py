from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from fractor_django import Cron

at = datetime.fromisoformat


@pytest.mark.parametrize(
    ("after", "slot"),
    [
        ("2027-03-27T02:30+01:00", "2027-03-28T03:00:00+02:00"),
        ("2027-03-28T03:00+02:00", "2027-03-29T02:30:00+02:00"),
        ("2027-10-30T02:30+02:00", "2027-10-31T02:30:00+02:00"),
        ("2027-10-31T02:30+02:00", "2027-11-01T02:30:00+01:00"),
        ("2027-10-31T02:10+01:00", "2027-11-01T02:30:00+01:00"),
    ],
)
def test_a_daily_time_comes_once_on_the_days_of_clock_changes(after, slot):
    assert Cron("30 2 * * *", tz="Europe/Berlin").next_slot(at(after)).isoformat() == slot


@pytest.mark.parametrize(
    ("shorthand", "slot"),
    [
        *[("@hourly", "2027-01-05T13:00Z"), ("@daily", "2027-01-06T00:00Z")],
        *[("@weekly", "2027-01-10T00:00Z"), ("@monthly", "2027-02-01T00:00Z")],
        *[("@yearly", "2028-01-01T00:00Z"), ("@Annually", "2028-01-01T00:00Z")],
    ],
)
def test_shorthands(shorthand, slot):
    assert Cron(shorthand).next_slot(at("2027-01-05T12:00Z")) == at(slot)


@pytest.mark.parametrize("expression", ["30 2 * * *", "0,30 2,3 * * *", "*/20 * * * *", "@hourly"])
@pytest.mark.parametrize("start", ["2027-03-26T23:00:01Z", "2027-10-29T23:00:01Z"])
def test_the_slots_backwards_are_the_slots_forwards_over_a_clock_change(expression, start):
    cron, slots = Cron(expression, tz="Europe/Berlin"), [at(start)]
    while slots[-1] < slots[0] + timedelta(days=3):
        slots.append(cron.next_slot(slots[-1]))
    forwards = [slot.timestamp() for slot in slots[1:]]
    for count, until in enumerate(slots[1:], 1):
        backwards = [slot.timestamp() for slot in islice(cron.slots_until(until), min(count, 8))]
        assert backwards == forwards[:count][::-1][:8]


def test_an_hourly_slot_comes_in_both_repeats_of_an_hour():
    slot = Cron("0 * * * *", tz="Europe/Berlin").next_slot(at("2027-10-31T02:00+02:00"))
    assert slot.isoformat() == "2027-10-31T02:00:00+01:00"


def test_the_last_slot_may_be_this_very_moment():
    noon, cron = at("2027-01-05T12:00Z"), Cron("0 12 * * *")
    assert cron.last_slot(noon) == noon
    assert cron.last_slot(noon - timedelta(microseconds=1)) == noon - timedelta(days=1)


@pytest.mark.parametrize(
    ("expression", "slot"),
    [("30 2 * * *", "2026-10-25T00:30Z"), ("*/10 * * * *", "2026-10-25T01:10Z")],
)
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_the_last_slot_is_right_in_the_hour_that_the_clocks_repeat(expression, slot, zone):
    until = datetime.fromisoformat("2026-10-25T01:15Z").astimezone(ZoneInfo(zone))
    last = Cron(expression, tz="Europe/Berlin").last_slot(until)
    assert last.timestamp() == datetime.fromisoformat(slot).timestamp()
