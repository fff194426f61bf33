import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import connection

from tests.faults.servers import PostgresServer, connected_to


@contextmanager
def _on_a_new_server(parent=None):
    server = PostgresServer(parent)
    try:
        with connected_to(HOST="127.0.0.1", PORT=server.port, USER="postgres", NAME="postgres"):
            call_command("migrate", verbosity=0)
            yield server
    finally:
        server.remove()


@pytest.fixture
def own_server(transactional_db):
    """On PostgreSQL, moves the test to a server that it may stop. On SQLite it is `None`."""
    if connection.vendor != "postgresql":
        yield None
        return
    with _on_a_new_server() as server:
        yield server


@pytest.fixture
def on_a_small_disk(transactional_db):
    """Moves the test's database to a file system of its own, and gives that."""
    with tempfile.TemporaryDirectory() as disk:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk]).returncode:
            pytest.skip("mounting a file system needs privileges")
        try:
            if connection.vendor == "postgresql":
                with _on_a_new_server(disk):
                    yield Path(disk)
            else:
                with connected_to(NAME=f"{disk}/db.sqlite3"):
                    call_command("migrate", verbosity=0)
                    yield Path(disk)
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)
