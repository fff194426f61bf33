"""A PostgreSQL server and a PgBouncer of a test's own, on free loopback ports."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from django.db import connection

from tests.processes import until

# Neither server runs as root.
USER = "postgres" if os.getuid() == 0 else None


def require(name):
    """The path of a program. CI installs them all, so there a missing one is a failure."""
    folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), "/usr/sbin"]
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _folder(parent=None):
    folder = Path(tempfile.mkdtemp(prefix="fractor-server-", dir=parent))
    shutil.chown(folder, USER or getpass.getuser())
    return folder


def _answers(port):
    try:
        psycopg.connect(host="127.0.0.1", port=port, user="postgres", dbname="postgres").close()
    except psycopg.OperationalError:
        return False
    return True


class PostgresServer:
    """A new cluster, or a standby of `primary`. It listens on loopback, and on `address` too."""

    def __init__(self, parent=None, address=None, primary=None):
        self._pg_ctl = require("pg_ctl")
        self.folder, self.port, self.address = _folder(parent), _free_port(), address
        if primary:
            source = ["-h", "127.0.0.1", "-p", str(primary.port), "-U", "postgres"]
            self._run(require("pg_basebackup"), *source, "-R", "-c", "fast", "--no-sync")
        else:
            self._run(require("initdb"), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        if address:
            with (self.folder / "data" / "pg_hba.conf").open("a") as rules:
                rules.write("host all all samenet trust\n")
        self.start()

    @property
    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def start(self):
        addresses = ",".join(filter(None, ["127.0.0.1", self.address]))
        options = f"-p {self.port} -h {addresses} -k {self.folder}"
        self._run(self._pg_ctl, "start", "-o", options, "-l", self.folder / "log")

    def crash(self):
        self._run(self._pg_ctl, "stop", "-m", "immediate")

    def promote(self):
        self._run(self._pg_ctl, "promote")

    def restart(self):
        self.crash()
        self.start()
        connection.close()

    def remove(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def _run(self, *command):
        subprocess.run(
            [*command, "-D", self.folder / "data"],
            user=USER,
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )


@contextmanager
def pgbouncer(server_port):
    """Yields the port of a PgBouncer in transaction mode."""
    program, folder, port = require("pgbouncer"), _folder(), _free_port()
    (folder / "config.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server_port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
        "server_round_robin = 1\n"
    )
    process = subprocess.Popen([program, "-q", folder / "config.ini"], user=USER, cwd=folder)
    try:
        until(lambda: _answers(port))
        yield port
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


@contextmanager
def connected_to(**changes):
    """Points this process, and the commands that it starts, at another database."""
    before = dict(connection.settings_dict)
    connection.close()
    connection.settings_dict.update(changes)
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict.update(before)


@contextmanager
def pooled(**options):
    """Gives this process, and the commands that it starts, Django's connection pool."""
    with connected_to(OPTIONS={"pool": options}):
        try:
            yield connection.pool
        finally:
            connection.close()
            connection.close_pool()
