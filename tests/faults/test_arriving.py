"""A supervisor whose database goes away just as it registers."""

import pytest
from django.db import connection, transaction

from fractor_django.models import SupervisorState
from tests.processes import until
from tests.sample.workflows.chaos_features import ChaosPlain

_END_WAITER = """SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE NOT granted AND relation = %s::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.mark.slow
def test_a_supervisor_that_loses_its_connection_while_it_registers_goes_on(postgresql_only, start):
    item, table = ChaosPlain.enqueue(3), SupervisorState._meta.db_table
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {table} IN SHARE MODE")
        start("fractor_worker", "--processes", 1)
        until(lambda: cursor.execute(_END_WAITER, [table]).fetchall(), 60)
    assert item.wait(30).result == 3
    assert SupervisorState.objects.count() == 1
