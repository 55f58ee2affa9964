"""A network that fails on demand, between a client and a server on the loopback interface."""

import contextlib
import math
import socket
import threading

from tensortable._transport import direct
from tensortable_core.addresses import host_and_port, is_unix, socket_path
from tests.support.processes import PATIENCE

_PROXIES = {}
_address_to_dial = direct.address_to_dial


def _through_any_proxy(offered, dialled):
    """Keeps this process's direct connections from going round a proxy."""
    address = _address_to_dial(offered, dialled)
    return _PROXIES[dialled].forward(address) if dialled in _PROXIES else address


direct.address_to_dial = _through_any_proxy


class Valve:
    """One direction of all a proxy's connections."""

    def __init__(self):
        self._changed = threading.Condition()
        self._holding = threading.Event()
        self.open()

    def open(self):
        self._set(math.inf, drops=False)

    def hold(self, after=0):
        """Lets about `after` more bytes through, and keeps the rest back until `open`."""
        self._set(after, drops=False)

    def drop(self):
        """Discards everything. The connections are of no use afterwards, so cut them."""
        self._set(math.inf, drops=True)

    def wait_until_holding(self):
        """With `after` at 0, a mere HTTP/2 ping can end this wait."""
        assert self._holding.wait(PATIENCE), "nothing reached the valve"

    def _set(self, allowance, *, drops):
        with self._changed:
            self._allowance, self._drops = allowance, drops
            self._holding.clear()
            self._changed.notify_all()

    def admit(self, data):
        """What to pass on, once it may pass."""
        with self._changed:
            while len(data) > self._allowance:
                self._allowance = 0
                self._holding.set()
                self._changed.wait()
            self._allowance -= len(data)
            return b"" if self._drops else data


class Proxy:
    """Forwards its own `address` to the server's, through the valves `requests` and `replies`."""

    def __init__(self, server_address):
        self.requests, self.replies = Valve(), Valve()
        self._sockets, self._pumps = [], []
        self._lock = threading.Lock()
        self._is_closed = False
        self._listeners, self._acceptors = {}, []
        self._listening = threading.Lock()
        self.address = self.forward(server_address)
        _PROXIES[self.address] = self

    def forward(self, target):
        """An address that leads to `target` through the same valves."""
        with self._listening:
            if target not in self._listeners:
                listener = self._listeners[target] = socket.create_server(("127.0.0.1", 0))
                listener.settimeout(0.05)
                self._acceptors.append(_started(self._accept, listener, target))
            return f"127.0.0.1:{self._listeners[target].getsockname()[1]}"

    def cut(self):
        """Breaks every connection, losing what was held. New ones then work normally."""
        with self._lock:
            _shut_down(*self._sockets)
            self.requests.open()
            self.replies.open()
            for pump in self._pumps:
                pump.join()
            for each in self._sockets:
                each.close()
            self._sockets, self._pumps = [], []

    def close(self):
        """Breaks every connection, and refuses new ones."""
        self._is_closed = True
        _PROXIES.pop(self.address, None)
        for acceptor in self._acceptors:
            acceptor.join()
        for listener in self._listeners.values():
            listener.close()
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _accept(self, listener, target):
        while not self._is_closed:
            with contextlib.suppress(OSError):
                self._connect(listener.accept()[0], target)

    def _connect(self, near, target):
        far = socket.socket(socket.AF_UNIX if is_unix(target) else socket.AF_INET)
        with self._lock:
            self._sockets += [near, far]
            if far.connect_ex(socket_path(target) if is_unix(target) else host_and_port(target)):
                _shut_down(near)
                return
            for source, sink, valve in ((near, far, self.requests), (far, near, self.replies)):
                if sink.family == socket.AF_INET:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._pumps.append(_started(_pump, source, sink, valve))


@contextlib.contextmanager
def dead_address(*, listening=False):
    """A port of our own that refuses connections or, if `listening`, takes them and is silent."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if listening:
            reserved.listen()
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def _pump(source, sink, valve):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(valve.admit(data))
    _shut_down(source, sink)


def _shut_down(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _started(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, name="proxy", daemon=True)
    thread.start()
    return thread
