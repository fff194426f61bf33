"""`fractor_send` compares an event with what its target is waiting for."""

from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from fractor_django.testing import drain
from tests.sample.workflows.programs import Ballot, listener


@pytest.fixture(params=["item", "run"])
def waiting(request, db, topic):
    """Work that waits for a number, that event's name, and a function that runs the command."""
    is_item = request.param == "item"
    work = listener.enqueue(topic) if is_item else Ballot(voters=1).enqueue()
    drain()

    def send(*words):
        out = StringIO()
        call_command("fractor_send", f"--{request.param}", str(work.pk), *words, stdout=out)
        return out.getvalue()

    return work, "number" if is_item else "vote", send


def test_it_says_when_nothing_waits_for_the_name(waiting):
    work, name, send = waiting
    assert f"kept for a later wait. It waits for {name!r}." in send("misspelt", "1")
    assert "Nothing there waits" not in send(name, "1")
    drain()
    assert [each.state for each in work.events] == ["pending", "taken"]


def test_it_refuses_a_value_that_does_not_fit(waiting):
    work, name, send = waiting
    with pytest.raises(CommandError, match=r"Nothing was sent.*int"):
        send(name, '"one"')
    assert not work.events.exists()
