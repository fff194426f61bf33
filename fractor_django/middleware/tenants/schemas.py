"""Keeps jobs, their readers and their unique keys to the schema in which they were enqueued."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from django.db import connections
from django.db.models import Q, TextField, Value
from django.db.models.functions import Coalesce
from django_tenants.utils import get_public_schema_name, get_tenant_database_alias

from fractor_django.core.context import Context
from fractor_django.core.middleware import Middleware
from fractor_django.middleware.tenancy import Reader, Rows, Tenancy

from .binding import bound, selected, tenant_connections
from .origin import Origin

T = TypeVar("T")

NAME = "django-tenants"
# How an origin begins in a row's captured values. Inside a JSON string its quotes would be escaped.
_STORED_SCHEMA = f'"{NAME}":{{"schema":'
# By table: where a row's captured values are. An item of a run goes by the run's.
_CAPTURED_COLUMNS = {
    "fractor_item": ["run__captured_json", "captured_json"],
    "fractor_failure": ["item__run__captured_json", "item__captured_json"],
    "fractor_run": ["captured_json"],
    "fractor_schedule": ["captured_json"],
    "fractor_job": ["run__captured_json"],
}
# No schema's name holds this.
_KEY_SEPARATOR = ";"


class TenantMiddleware(Middleware):
    """Runs a job under the tenant that enqueued it."""

    def capture(self) -> Any:
        origin = Origin.here()
        return None if origin == Origin.of(None) else msgspec.to_builtins(origin)

    def around(self, ctx: Context, captured: Any) -> AbstractContextManager[None]:
        origin = Origin.of(captured)
        return bound(origin.selections(origin.find()))


class SchemaReader:
    """A `Reader`. It raises `TenantGone` only at a query, so values with no row stay readable."""

    def __init__(self, captured_json: str | None) -> None:
        self._captured_json, self._found = captured_json, False

    @cached_property
    def _origin(self) -> Origin:
        return Origin.of(msgspec.json.decode(self._captured_json or "{}").get(NAME))

    def __call__(self, read: Callable[..., T], /, *arguments: Any) -> T:
        # A caller that is there already keeps its tenant. `schema_context` may name a lost schema.
        exists = self._origin.key is not None or self._origin.schema == get_public_schema_name()
        if exists and self._origin == Origin.here():
            return read(*arguments)
        with bound(self._origin.selections()), ExitStack() as stack:
            for connection in () if self._found else tenant_connections():
                stack.enter_context(connection.execute_wrapper(self._find_first))
            return read(*arguments)

    def _find_first(self, execute: Any, sql: Any, *rest: Any) -> Any:
        # While django-tenants sets the path, it would not set it for another query.
        if not (self._found or str(sql).startswith("SET search_path")):
            # Set first, as the queries of `find` come through here too.
            self._found = True
            try:
                self._origin.find()
            except BaseException:
                self._found = False
                raise
        return execute(sql, *rest)


class SchemaTenancy(Tenancy):
    """The tenancy of a project on django-tenants."""

    layers = ((NAME, TenantMiddleware()),)

    def in_public(self) -> bool:
        return bool(_connection().schema_name == get_public_schema_name())

    def unique_key(self, key: str) -> str:
        if self.in_public() and _KEY_SEPARATOR not in key:
            return key
        return f"{_connection().schema_name}{_KEY_SEPARATOR}{key}"

    def reader(self, captured_json: str | None) -> Reader:
        return SchemaReader(captured_json)

    def off_loop(self, read: Callable[[], T]) -> T:
        with bound(selected()):
            return read()

    def visible(self, rows: Rows) -> Rows:
        return rows if self.in_public() else self.for_tenant(rows, _connection().tenant)

    def for_tenant(self, rows: Rows, tenant: Any) -> Rows:
        schema = tenant if isinstance(tenant, str) else tenant.schema_name
        columns = _CAPTURED_COLUMNS[rows.model._meta.db_table]
        captured = Coalesce(*columns, Value(""), output_field=TextField())
        stored = _STORED_SCHEMA + msgspec.json.encode(schema).decode()
        own = Q(captured__contains=stored)
        if (key := getattr(tenant, "pk", None)) is not None:
            # A deleted tenant may have had a schema of the same name.
            keyed = f'{stored},"key":'
            same = keyed + msgspec.json.encode(str(key)).decode()
            own &= Q(captured__contains=same) | ~Q(captured__contains=keyed)
        if schema == get_public_schema_name():
            own |= ~Q(captured__contains=_STORED_SCHEMA)
        return rows.alias(captured=captured).filter(own)


def _connection() -> Any:
    return connections[get_tenant_database_alias()]
