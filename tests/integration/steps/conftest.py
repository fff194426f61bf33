import pytest

from fractor_django import worker
from tests.racing import raced_db, racers  # noqa: F401


@pytest.fixture
def define(db, own_registry):
    """`@worker`, or a class decorator for a workflow, that registers it for one test."""

    def define(code=None, **options):
        if code is None:
            return lambda code: define(code, **options)
        made = code if isinstance(code, type) else worker(**options)(code)
        own_registry.register(getattr(made, "worker", made), "test")
        assert not own_registry.faults
        return made

    return define
