"""Has both ends of a PostgreSQL connection give it up once the other has fallen silent.

Left to the system's defaults, a client waits for between 15 minutes and two hours on a link that
drops its packets, and the server keeps that client's locks for as long.
"""

from contextlib import suppress
from math import ceil
from typing import Any

from django.db import connections

from fractor_django.conf import config

# A heartbeat that hangs for this share of the lease can still be sent again before it is overdue.
SILENT_SHARE = 2 / 3
# However short the lease, a busy host is not taken for a silent one.
FEWEST_SECONDS = 5
PROBES = 3

#: Marks an entry of `DATABASES` whose connections `tell_server` acts on.
_MARK = "FRACTOR_KEEPALIVE"
#: The server's name for each of libpq's options.
_SERVER_NAMES = {
    "keepalives_idle": "tcp_keepalives_idle",
    "keepalives_interval": "tcp_keepalives_interval",
    "keepalives_count": "tcp_keepalives_count",
    "tcp_user_timeout": "tcp_user_timeout",
}
# Without it, the server notices a lost client only after the statement that it is running.
_CHECK_INTERVAL = "client_connection_check_interval"


def with_keepalive(alias: str, settings: dict[str, Any]) -> dict[str, Any]:
    """An entry of `DATABASES`, with timeouts if it is the queue's PostgreSQL. Its own ones win."""
    if alias != config().database or connections[alias].vendor != "postgresql":
        return settings
    seconds = max(config().lease * SILENT_SHARE, FEWEST_SECONDS)
    probe_every = int(seconds / (PROBES + 1))
    options = {
        # Probes find a peer that is gone while nothing is on its way, as in the wait for an answer.
        "keepalives_idle": probe_every,
        "keepalives_interval": probe_every,
        "keepalives_count": PROBES,
        # No probe is sent while data is unacknowledged, so that wait needs a limit of its own.
        "tcp_user_timeout": round(seconds * 1000),
        "connect_timeout": max(ceil(seconds / 2), FEWEST_SECONDS),
    }
    return settings | {"OPTIONS": options | settings["OPTIONS"], _MARK: True}


def keep_process_alive() -> None:
    """Give the timeouts to each connection that this process opens to the queue from now on."""
    alias = config().database
    settings = connections.settings[alias]
    settings.update(with_keepalive(alias, settings))


def tell_server(settings: dict[str, Any], raw: Any, driver: Any) -> None:
    """Give the server's end of `raw`, a psycopg connection, the timeouts of the client's end."""
    # Django's pool lends the same connection many times.
    if not settings.get(_MARK) or getattr(raw, "fractor_keepalive", False):
        return
    options = settings["OPTIONS"]
    values = {name: int(options[option]) for option, name in _SERVER_NAMES.items()}
    # A server on Windows cannot make the check, and refuses the setting.
    for attempt in (values | {_CHECK_INTERVAL: 1000}, values):
        calls = ", ".join(f"set_config('{name}', '{n}', false)" for name, n in attempt.items())
        with suppress(driver.errors.InvalidParameterValue):
            # Behind a pooler the process ids differ, and the server's peer is not this host.
            raw.execute(
                f"SELECT {calls} WHERE pg_backend_pid() = {raw.info.backend_pid:d}", prepare=False
            )
            break
    raw.fractor_keepalive = True
