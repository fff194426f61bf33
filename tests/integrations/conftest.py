import copy

import pytest
from django.conf import settings as django_settings

from fractor_django.registry import registry


@pytest.fixture
def own_registry(monkeypatch):
    """The registry, which forgets after the test what the test has registered."""
    for name, value in vars(registry).items():
        monkeypatch.setattr(registry, name, copy.copy(value))
    return registry


@pytest.fixture
def with_django_q():
    """Settings for a command. `INSTALLED_APPS` holds django_q in the test's own process."""
    return {"INSTALLED_APPS": list(django_settings.INSTALLED_APPS)}
