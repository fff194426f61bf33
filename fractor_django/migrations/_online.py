"""Operations that change tables in use, and hold PostgreSQL's enqueues up for under a second.

On SQLite, whose writers wait for each other anyway, each is Django's plain operation.
"""

from time import sleep
from typing import Any

from django.db import OperationalError, migrations, transaction

# Every enqueue waits behind a request for a table's lock, so the requests share this much time.
LOCK_MILLISECONDS = 400
RETRY_SECONDS = 0.5
_LOCK_TIMEOUT, _DEADLOCK = "55P03", "40P01"


def run_briefly(editor: Any, tables: list[str], statements: list[str]) -> None:
    """Run statements that lock `tables`, once no long transaction is in the way."""
    if editor.connection.vendor != "postgresql" or editor.collect_sql:
        for statement in statements:
            editor.execute(statement, None)
        return
    names = ", ".join(map(editor.quote_name, tables))
    while True:
        try:
            with transaction.atomic(editor.connection.alias):
                # This lock stops no enqueue, and a wait for it makes autovacuum give way.
                editor.execute(f"LOCK TABLE {names} IN SHARE UPDATE EXCLUSIVE MODE")
                editor.execute(f"SET LOCAL lock_timeout = {LOCK_MILLISECONDS // len(tables)}")
                for statement in (f"LOCK TABLE {names}", *statements):
                    editor.execute(statement, None)
            return
        except OperationalError as error:
            if getattr(error.__cause__, "sqlstate", None) not in (_LOCK_TIMEOUT, _DEADLOCK):
                raise
        sleep(RETRY_SECONDS)


class _Group(migrations.SeparateDatabaseAndState):
    """Django's operations, of which a subclass changes only how they are applied going forwards."""

    def __init__(self, operations: list[Any]) -> None:
        super().__init__(operations, operations)
        self.operations = operations

    def describe(self) -> str:
        return "; ".join(each.describe() for each in self.operations)


class Briefly(_Group):
    """Changes of columns that rewrite no rows. Put it last, as its locks last until the commit."""

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        if editor.connection.vendor != "postgresql":
            super().database_forwards(app_label, editor, before, after)
            return
        # Django's own work on its models is slow, so it is all done before any lock is taken.
        with editor.connection.schema_editor(collect_sql=True, atomic=False) as draft:
            super().database_forwards(app_label, draft, before, after)
        while editor.deferred_sql:
            editor.execute(editor.deferred_sql.pop(0), None)
        models = [after.apps.get_model(app_label, x.model_name) for x in self.operations]
        if draft.collected_sql:
            tables = list(dict.fromkeys(model._meta.db_table for model in models))
            run_briefly(editor, tables, draft.collected_sql)


class BuildIndexes(_Group):
    """Additions of indexes and of partial unique constraints, in a migration that is not atomic.

    One whose name was removed earlier in the list replaces the old one with no gap between them.
    After an interruption it can be run again.
    """

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        for operation in self.operations:
            index = getattr(operation, "index", None) or getattr(operation, "constraint", None)
            model = after.apps.get_model(app_label, operation.model_name)
            if index and self.allow_migrate_model(editor.connection.alias, model):
                _build(editor, index.name, str(index.create_sql(model, editor)))


def _build(editor: Any, name: str, create: str) -> None:
    if editor.connection.vendor != "postgresql":
        with transaction.atomic(editor.connection.alias):
            editor.execute(f"DROP INDEX IF EXISTS {name}")
            editor.execute(create, None)
        return
    new = f"{name}_new"
    with editor.connection.cursor() as cursor:
        cursor.execute("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(%s)", [new])
        is_built = cursor.fetchall() == [(True,)]
    if not is_built:
        # A build that was interrupted leaves an index that is marked invalid.
        editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {new}")
        editor.execute(create.replace(editor.quote_name(name), f"CONCURRENTLY {new}", 1), None)
    editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
    editor.execute(f"ALTER INDEX {new} RENAME TO {name}")
