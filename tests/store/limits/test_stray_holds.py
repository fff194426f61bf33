import pytest

from fractor_django import Limit, RetryLater, Worker

BOTH = [Limit("gateway", concurrency=5), Limit(lambda hold: "account 1", ordered=True)]


@pytest.mark.parametrize(
    ("limits", "hold", "said"),
    [
        (BOTH, "gatewy", "its limits have 'account 1', 'gateway'."),
        (None, "gateway", "it has no limit."),
        (BOTH, "gateway", None),
        (BOTH, "account 1", None),
    ],
)
def test_a_hold_of_a_key_that_the_item_lacks_is_warned_of(
    stepper, own_registry, caplog, topic, limits, hold, said
):
    class Call(Worker[str, None]):
        name, limit = f"test.call{topic}", limits

        def process(self, work):
            raise RetryLater(after=600, hold=work.input)

    own_registry.register(Call, "test")
    items = [Call.enqueue(hold), Call.enqueue(hold)]
    stepper.drain()
    items[0].refresh_from_db()
    assert items[0].state == "scheduled"
    warnings = [text for text in caplog.messages if f"holds the key {hold!r}" in text]
    assert [text.rpartition(": ")[2] for text in warnings] == ([said] if said else [])
