import socket
from urllib.parse import urlsplit

from benchmarks.proxy import Proxy


def test_a_round_trip_is_counted_once_however_many_writes_it_has():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Proxy(f"postgres://ada@127.0.0.1:{listener.getsockname()[1]}/shop") as proxy,
        socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port), 10) as client,
        listener.accept()[0] as server,
    ):
        for sender, receiver in [(client, server), (server, client)] * 3:
            for message in (b"a", b"b"):
                sender.sendall(message)
                assert receiver.recv(1) == message
        assert len(proxy.round_trips) == 3
