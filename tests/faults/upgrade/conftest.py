import io
import os
import subprocess
import tarfile

import pytest
from django.conf import settings

FIRST_RELEASE = "f9497b0"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """A folder with the files of 0.1.0, from the repository's history."""
    command = ["git", "-C", settings.BASE_DIR, "archive", FIRST_RELEASE]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        reason = f"needs the commit {FIRST_RELEASE}; try `git fetch --unshallow`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("0.1.0")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
