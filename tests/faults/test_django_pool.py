"""The supervisor and the store beside Django's pool of PostgreSQL connections."""

from contextlib import ExitStack

import psutil
import pytest
from django.db import connection

from fractor_django.models import SupervisorState
from tests.faults.servers import pooled
from tests.processes import until
from tests.sample.workers import faults
from tests.sample.workflows.graphs import Hooked

pytestmark = pytest.mark.usefixtures("postgresql_only", "transactional_db")


def sockets_to_the_database(pid):
    port = connection.connection.info.port
    found = psutil.Process(pid).net_connections("tcp")
    return [each for each in found if each.raddr and each.raddr.port == port]


def test_a_supervisor_does_not_starve_on_a_pool_of_two(start_worker):
    with pooled(min_size=2, max_size=2, timeout=1):
        worker = start_worker("--processes", "1")
        rows = SupervisorState.objects
        until(rows.filter(heartbeat_at__gt=rows.get().started_at).exists)
        assert faults.Errand.enqueue().wait(30).success
        first = rows.get().heartbeat_at
        until(lambda: (rows.get().heartbeat_at - first).total_seconds() > 1)
        assert worker.stop() == 0
    assert "couldn't get a connection" not in worker.output


def test_a_supervisor_keeps_no_pool_open_even_if_an_app_queried_at_its_start(start_worker):
    with pooled(min_size=8, max_size=8):
        worker = start_worker("--processes", "1", BUSY_READY=True)
        assert faults.Errand.enqueue().wait(30).success
        until(lambda: len(sockets_to_the_database(worker.pid)) <= 4)


def settings_of_each_connection(pool):
    with ExitStack() as stack:
        taken = [stack.enter_context(pool.connection()) for _ in range(pool.max_size)]
        return [raw.execute("SELECT name, setting FROM pg_settings").fetchall() for raw in taken]


@pytest.mark.parametrize("size", [1, 4])
def test_run_leaves_the_applications_connections_as_they_were(size, topic):
    with pooled(min_size=size, max_size=size, timeout=5) as pool:
        pool.open(wait=True)
        before = settings_of_each_connection(pool)
        assert Hooked(topic=topic, mode="succeed").run(processes=1).state == "succeeded"
        connection.close()
        assert settings_of_each_connection(pool) == before


def enqueue_in_requests(count):
    for _ in range(count):
        faults.Errand.enqueue()
        connection.close()


def test_a_pooled_connection_stays_prepared_from_one_loan_to_the_next():
    with pooled(min_size=2, max_size=2) as pool:
        pool.open(wait=True)
        enqueue_in_requests(40)
        with pool.connection() as raw:
            prepared = raw.execute("SELECT statement FROM pg_prepared_statements").fetchall()
        # The notification is prepared too, once it has been sent often enough.
        [statement] = [text for (text,) in prepared if "pg_notify" not in text]
        assert "INSERT INTO fractor_item" in statement


def test_a_pool_whose_reset_drops_prepared_statements_gets_none():
    with pooled(min_size=1, max_size=1, reset=lambda raw: raw.execute("DEALLOCATE ALL")) as pool:
        enqueue_in_requests(20)
        faults.Errand.enqueue()
        prepared = connection.connection.execute("SELECT name FROM pg_prepared_statements")
        assert prepared.fetchall() == []
        assert not pool.get_stats().get("returns_bad")
