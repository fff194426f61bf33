"""Makes sure that the database can be worked on before a supervisor starts."""

import logging
from time import sleep

from django.core.management.base import CommandError
from django.db import OperationalError

from fractor_django.models import WorkItem
from fractor_django.store.connect import database

logger = logging.getLogger("fractor_django")


def await_database(patient: bool) -> None:
    """A `patient` caller waits for a server that is away; any other gets an error."""
    connection, warned = database().connection, False
    while True:
        try:
            tables = connection.introspection.table_names()
            break
        except OperationalError as error:
            if not (patient and database().shared):
                raise CommandError(f"Cannot reach the database: {error}") from None
            if not warned:
                logger.error("Waiting for the database: %s", error)
            warned = True
            connection.close()
            sleep(0.5)
    if WorkItem._meta.db_table not in tables:
        raise CommandError("The database lacks fractor_django's tables. Run `manage.py migrate`.")
