"""What a key function's result becomes."""

from uuid import UUID

import pytest
from django.utils.functional import SimpleLazyObject

from fractor_django import Limit, PayloadError
from tests.sample.models import Entry


def key_of(value, owner="Charge"):
    return Limit(lambda input: input, concurrency=1).terms_for(value, owner).key


@pytest.mark.parametrize(
    "wrap", [lambda row: row, lambda row: ("eu", row), lambda row: SimpleLazyObject(lambda: row)]
)
def test_rows_with_one_display_name_have_keys_of_their_own(db, wrap):
    one, other = (Entry.objects.create(account="a", number=1) for _ in range(2))
    key = key_of(wrap(one))
    assert f"sample.Entry {one.pk}" in key and key != key_of(wrap(other))
    one.account = "renamed"
    assert key_of(wrap(one)) == key


@pytest.mark.parametrize("value", ["<a at 0x1>", 7, 1.5, UUID(int=3), ("a", 1), ["a", None]])
def test_a_plain_value_is_its_text(value):
    assert key_of(value) == str(value)


@pytest.mark.parametrize("value", [object(), ("a", object()), Entry().save, Entry(), iter([])])
def test_a_value_with_no_identity_is_refused(value):
    with pytest.raises(PayloadError, match="limit's key of Charge gave no usable key"):
        key_of(value)


def test_none_is_one_key_and_is_warned_of_once(caplog, topic):
    assert [key_of(None, topic), key_of(None, topic)] == ["None", "None"]
    assert caplog.text.count(f"{topic} gave None") == 1
