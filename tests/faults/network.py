"""A private network of a test's own, whose hosts can be cut off from the database in silence.

Each host is a network namespace on a bridge. The bridge, the servers and the test are in another,
so no address here exists outside them. Where namespaces are not allowed, a host is a set of
loopback relays.
"""

import ctypes
import os
import select
import socket
import struct
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

from tests.faults.servers import require

_CLONE_NEWNET, _SO_ATTACH_FILTER, _SO_DETACH_FILTER = 0x40000000, 26, 27
# A socket filter of one instruction, "return 0", which drops each packet before TCP sees it.
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
_BRIDGE_MAC = "02:00:00:00:00:01"


class Relay(threading.Thread):
    """Passes connections at `address` on to a server's loopback port, `delay` seconds late."""

    def __init__(self, address, server_port, delay=0.0):
        super().__init__(daemon=True)
        self._listener = socket.create_server((address, 0))
        self.address, self.port = self._listener.getsockname()
        self._server_port, self._delay = server_port, delay
        self._sockets, self._open = {self._listener}, threading.Event()
        self._open.set()
        self.start()

    def cut(self):
        self._open.clear()
        program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL))
        for each in list(self._sockets):
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    def mend(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, _SO_DETACH_FILTER, 0)
        self._open.set()

    def close(self):
        self.mend()
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.join()

    def run(self):
        with self._listener, suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._pass_on, args=[client], daemon=True).start()

    def _pass_on(self, client):
        with client, socket.socket() as server, suppress(OSError):
            server.connect(("127.0.0.1", self._server_port))
            self._sockets |= {client, server}
            if not self._open.is_set():
                self.cut()
            while True:
                for speaker in select.select([client, server], [], [])[0]:
                    time.sleep(self._delay)
                    self._open.wait()
                    if not (data := speaker.recv(2**20)):
                        return
                    (server if speaker is client else client).sendall(data)


class Loopback:
    """The network without privileges. Hosts are numbered from 0, and so are servers."""

    def __init__(self, cleanup):
        self._cleanup, self._relays = cleanup, []

    def address_for(self, server_number):
        return None

    def prefix(self, host):
        return []

    def route(self, host, server, delay=0.0):
        """The address and the port at which `host` reaches `server`."""
        relay = Relay(server.address or "127.0.0.1", server.port, delay)
        self._cleanup.callback(relay.close)
        self._relays.append((host, server, relay))
        return relay.address, relay.port

    def cut(self, host):
        for relay in self._relays_of(host):
            relay.cut()

    def mend(self, host):
        for relay in self._relays_of(host):
            relay.mend()

    def silence(self, server):
        for relay in self._relays_of(server):
            relay.cut()

    def _relays_of(self, end):
        return [relay for *ends, relay in self._relays if end in ends]


class Namespaces(Loopback):
    """The network of namespaces. The calling thread is in the bridge's until `cleanup` ends."""

    SERVERS = ("10.77.0.1", "10.77.0.2")

    def __init__(self, cleanup, hosts):
        super().__init__(cleanup)
        self._program, self._name = require("ip"), f"fractor-{uuid.uuid4().hex[:8]}"
        self._add(self._name)
        self._ip(self._name, f"link add name switch address {_BRIDGE_MAC} up type bridge")
        for address in self.SERVERS:
            self._ip(self._name, f"address add {address}/32 dev switch")
        self._ip(self._name, "address add 10.77.0.254/24 dev switch")
        for host in range(hosts):
            self._plug_in(host)
        home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        cleanup.callback(_enter, home)
        _enter(os.open(f"/run/netns/{self._name}", os.O_RDONLY))

    def address_for(self, server_number):
        return self.SERVERS[server_number]

    def prefix(self, host):
        return [self._program, "netns", "exec", f"{self._name}-{host}"]

    def route(self, host, server, delay=0.0):
        # Not every kernel has netem, so a relay makes the delay.
        return super().route(host, server, delay) if delay else (server.address, server.port)

    def cut(self, host):
        # The link keeps its carrier, so neither end is told.
        self._ip(self._name, f"link set dev port{host} nomaster")

    def mend(self, host):
        self._ip(self._name, f"link set dev port{host} master switch")

    def silence(self, server):
        self._ip(self._name, f"address del {server.address}/32 dev switch")

    def _plug_in(self, host):
        name, address, mac = f"{self._name}-{host}", f"10.77.0.1{host}", f"02:00:00:00:01:0{host}"
        self._add(name)
        # With fixed neighbours, no failed ARP request tells a sender that its peer is gone.
        self._ip(
            self._name,
            f"link add name port{host} type veth peer name wire address {mac} netns {name}",
            f"link set dev port{host} master switch up",
            f"neighbour add {address} lladdr {mac} dev switch",
        )
        self._ip(
            name,
            f"address add {address}/24 dev wire",
            "link set dev wire up",
            *(f"neighbour add {server} lladdr {_BRIDGE_MAC} dev wire" for server in self.SERVERS),
        )

    def _add(self, name):
        subprocess.run([self._program, "netns", "add", name], check=True)
        self._cleanup.callback(subprocess.run, [self._program, "netns", "del", name], check=True)
        self._ip(name, "link set dev lo up")

    def _ip(self, namespace, *commands):
        command = [self._program, "-n", namespace, "-batch", "-"]
        subprocess.run(command, input="\n".join(commands), text=True, check=True)


def _enter(descriptor):
    try:
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")
    finally:
        os.close(descriptor)


@contextmanager
def private_network(hosts, namespaces=True):
    with ExitStack() as cleanup:
        network = Loopback(cleanup)
        if namespaces and os.getuid() == 0:
            with suppress(subprocess.CalledProcessError, PermissionError):
                network = Namespaces(cleanup, hosts)
        yield network
