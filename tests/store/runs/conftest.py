import pytest

from fractor_django.workflow import nearby


@pytest.fixture
def some_count_as_large(seed, monkeypatch):
    """For every other seed, a step reads only the jobs near it, as in a run of many jobs."""
    if seed % 2:
        monkeypatch.setattr(nearby, "LARGE", 0)
        monkeypatch.setattr(nearby, "_FIRST_LOOK", 1)
