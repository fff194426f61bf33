import pytest

from fractor_django.engine.supervisor.dispatcher import Dispatcher
from fractor_django.engine.supervisor.mailbox import Mailbox, Order


@pytest.fixture
def mailbox():
    """Its first pool serves the default queue, and its second the queue `mail`."""
    orders = [Order((queue,), 1, lambda name: 1) for queue in ("default", "mail")]
    mailbox = Mailbox(orders, lambda: None)
    yield mailbox
    mailbox.close()


@pytest.fixture
def dispatcher(mailbox, stepper):
    return Dispatcher(mailbox, stepper.registration, None)
