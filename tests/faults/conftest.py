import pytest
from django.core.management import call_command
from django.db import connection

from tests.faults.servers import PostgresServer, connected_to


@pytest.fixture
def own_server(transactional_db):
    """On PostgreSQL, moves the test to a server that it may stop. On SQLite it is `None`."""
    if connection.vendor != "postgresql":
        yield None
        return
    server = PostgresServer()
    try:
        address = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "postgres", "NAME": "postgres"}
        with connected_to(**address):
            call_command("migrate", verbosity=0)
            yield server
    finally:
        server.remove()
