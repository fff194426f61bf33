"""The `fractor` fixture. pytest loads this through the package's entry point."""

from importlib import import_module
from types import ModuleType

import pytest


@pytest.fixture
def fractor(db: None) -> ModuleType:
    """`drain`, `enqueued` and `assert_enqueued`, with pytest-django's access to the database."""
    # It imports the models, and plugins are loaded before Django is set up.
    return import_module("fractor_django.testing")
