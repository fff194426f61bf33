"""Fills tables with copies of rows that the product wrote, far quicker than it could itself."""

from typing import Any

from django.apps import apps
from django.db import connection, transaction

from fractor_django.models import WorkItem

_NUMBERS = "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {})"


def clone(model: Any, where: str, copies: int, **changes: str) -> None:
    """Copy the rows that match. `changes` gives SQL for columns, with `n` counting from 1."""
    fields = (each for each in model._meta.concrete_fields if each is not model._meta.auto_field)
    values = {field.column: f'original."{field.column}"' for field in fields} | changes
    table, columns = model._meta.db_table, ", ".join(f'"{column}"' for column in values)
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO {table} ({columns}) {_NUMBERS.format(copies)}
                SELECT {", ".join(values.values())}
                FROM (SELECT * FROM {table} WHERE {where} LIMIT 100) AS original CROSS JOIN s"""
        )


def clone_item(item: Any, copies: int) -> None:
    """Copy a work item, with what other tables record of it. Nothing else may be enqueueing."""
    with transaction.atomic():
        clone(WorkItem, f"id = {item.pk}", copies)
        before = WorkItem.objects.latest("id").pk - copies
        for model in apps.get_app_config("fractor_django").get_models():
            if "item_id" in (field.column for field in model._meta.concrete_fields):
                clone(model, f"item_id = {item.pk}", copies, item_id=f"{before} + n")


def settle() -> None:
    """Do what autovacuum and checkpoints would have done for tables that grew over days."""
    on_sqlite = connection.vendor == "sqlite"
    with connection.cursor() as cursor:
        for sql in ["PRAGMA wal_checkpoint"] if on_sqlite else ["VACUUM ANALYZE", "CHECKPOINT"]:
            cursor.execute(sql)
