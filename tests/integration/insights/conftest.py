import time
from types import SimpleNamespace

import pytest

from fractor_django.store.backends.database import Database
from tests.integration.insights import rows


@pytest.fixture
def clock(db, monkeypatch):
    """Stops the clock of the metrics at `began`, and lets the test put it `ahead` of that."""
    clock = SimpleNamespace(began=int(time.time()), ahead=0)
    monkeypatch.setattr(Database, "now", lambda _: clock.began + clock.ahead)
    monkeypatch.setattr(rows, "time", SimpleNamespace(time=lambda: clock.began))
    return clock
