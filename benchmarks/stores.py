"""Makes a store for one trial, and removes it."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

POSTGRES_URL = os.environ.get("BENCH_POSTGRES_URL", "postgres://postgres@127.0.0.1/postgres")
REDIS_URL = os.environ.get("BENCH_REDIS_URL", "redis://127.0.0.1:6379/0")
KINDS = ("sqlite", "postgresql", "redis")

_FILE = "db.sqlite3"


class Store(NamedTuple):
    """`name` is that of the database, or the prefix of the keys. `directory` is for any files."""

    name: str
    url: str
    directory: str


@contextmanager
def scratch_store(kind: str, parent: Path, template: Store | None = None) -> Iterator[Store]:
    """An empty store, or a copy of `template`. Its files go in a new folder of `parent`."""
    name = f"fractor_bench_{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory(prefix=name, dir=parent) as directory:
        if kind == "sqlite":
            if template:
                _copy_to_disk(Path(template.directory, _FILE), Path(directory, _FILE))
            yield Store(name, f"sqlite:///{directory}/{_FILE}", directory)
        elif kind == "postgresql":
            source = template.name if template else "DEFAULT"
            _administer(f"CREATE DATABASE {name} TEMPLATE {source}")
            try:
                # Or the trial would pay for writing out the copy.
                _administer("CHECKPOINT")
                yield Store(name, urlsplit(POSTGRES_URL)._replace(path=name).geturl(), directory)
            finally:
                _administer(f"DROP DATABASE {name} WITH (FORCE)")
        else:
            try:
                yield Store(name, REDIS_URL, directory)
            finally:
                delete_keys(name)


def _copy_to_disk(source: Path, target: Path) -> None:
    """Or the trial's first checkpoint would pay for writing the copy."""
    with open(shutil.copy(source, target), "rb") as file:
        os.fsync(file.fileno())


def _administer(sql: str) -> None:
    import psycopg

    try:
        with psycopg.connect(POSTGRES_URL, autocommit=True) as connection:
            connection.execute(sql.encode())
    except psycopg.Error as error:
        raise SystemExit(
            f"PostgreSQL: {error}\nSet BENCH_POSTGRES_URL, or leave it out with --databases."
        ) from None


def delete_keys(prefix: str) -> None:
    """Remove a trial's keys from Redis."""
    import redis

    try:
        with redis.Redis.from_url(REDIS_URL) as client:
            for key in client.scan_iter(f"{prefix}:*"):
                client.delete(key)
    except redis.RedisError as error:
        raise SystemExit(
            f"Redis: {error}\nSet BENCH_REDIS_URL, or leave it out with --databases."
        ) from None
