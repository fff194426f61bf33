"""A loopback proxy that makes PostgreSQL seem further away, and counts round trips."""

import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

DELAY_SECONDS = 0.001
CHUNK_BYTES = 2**20


class Proxy(ThreadingTCPServer):
    """Serves the database of `url` at `self.url` until it is closed.

    A round trip begins when a client speaks after the server has, so a pipeline counts as one.
    """

    daemon_threads = True

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), None)  # type: ignore[arg-type]
        parts = urlsplit(url)
        user = "".join(parts.netloc.rpartition("@")[:2])
        self.url = parts._replace(netloc=f"{user}127.0.0.1:{self.server_address[1]}").geturl()
        #: The `time.time()` at which each began.
        self.round_trips: list[float] = []
        self._upstream = parts.hostname, parts.port or 5432
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(ConnectionError), socket.create_connection(self._upstream) as server:
            for end in (request, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(request, server)

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        last = server
        while True:
            speaker = select.select([client, server], [], [])[0][0]
            if speaker is client and last is server:
                self.round_trips.append(time.time())
                time.sleep(DELAY_SECONDS)
            if not (data := speaker.recv(CHUNK_BYTES)):
                return
            (server if speaker is client else client).sendall(data)
            last = speaker
