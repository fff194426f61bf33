"""The demo's settings, with a test database that child processes can reach."""

import atexit
import json
import multiprocessing
import os
import shutil
import tempfile

if "DEMO_DATA_DIR" not in os.environ:
    os.environ["DEMO_DATA_DIR"] = tempfile.mkdtemp(prefix="fractor-tests-")
    atexit.register(shutil.rmtree, os.environ["DEMO_DATA_DIR"], ignore_errors=True)

from project.settings import *  # noqa: F403
from project.settings import DATA_DIR, DATABASES, INSTALLED_APPS

INSTALLED_APPS += ["tests.sample"]

# The test database has django-q2's tables. Other processes start sooner without importing it.
Q_CLUSTER = {"timeout": 60, "retry": 120}
if "TEST_SETTINGS" not in os.environ and multiprocessing.current_process().name == "MainProcess":
    INSTALLED_APPS += ["django_q"]

# Named after the process, so that several test runs can share a server.
_name = f"test_fractor_{os.getpid()}"
_sqlite = "sqlite" in DATABASES["default"]["ENGINE"]
DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / f"{_name}.sqlite3") if _sqlite else _name}

FRACTOR = {"LEASE": 3}

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

# How a test gives its database and settings to the commands that it starts.
globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
