"""A TCP proxy on loopback that can cut a connection, or go silent on it, at a chosen point."""

import selectors
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

_READY_FOR_QUERY = b"Z\x00\x00\x00\x05I"
POLL = b"._poll("
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass(eq=False)
class Link:
    client: socket.socket
    server: socket.socket
    port: int
    """What pg_stat_activity shows as client_port."""
    silent: bool = False
    """Nothing passes either way, not even the news that one end has closed."""
    request: bytes = b""


@dataclass(eq=False)
class Trap:
    """Springs once, on the first statement that contains `request`. Each statement commits by itself.

    With `answer` None it springs as soon as the statement has been passed on. Otherwise it waits until the
    server says that it has committed, in an answer containing those bytes, and keeps that from the client.
    """

    request: bytes
    answer: bytes | None
    silent: bool
    sprung: threading.Event = field(default_factory=threading.Event)
    link: Link | None = None

    def is_set_for(self, request: bytes) -> bool:
        """A poll that reports a failure quotes the run's SQL, and must not be taken for that statement."""
        return self.request in request and (self.request == POLL or POLL not in request)


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._links: set[Link] = set()
        self._trap: Trap | None = None
        self._delays: dict[bytes, Callable[[], object]] = {}
        self._partitioned = self._closed = False
        self._lock = threading.RLock()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self) -> "Proxy":
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        self._thread.join()
        for link in list(self._links):
            self.cut(link)
        self._selector.close()
        self._listener.close()

    def link(self, client_port: int) -> Link | None:
        with self._lock:
            return next((each for each in self._links if each.port == client_port and not each.silent), None)

    def cut(self, link: Link) -> None:
        """Both ends get a reset."""
        with self._lock:
            if link not in self._links:
                return
            self._links.remove(link)
            for end in (link.client, link.server):
                with suppress(KeyError):
                    self._selector.unregister(end)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                end.close()

    def partition(self) -> None:
        """Every connection goes silent, and so does each new one."""
        with self._lock:
            self._partitioned = True
            for link in self._links:
                link.silent = True

    def heal(self) -> None:
        """New connections work again, and the silent ones learn that they are dead."""
        with self._lock:
            self._partitioned = False
            for link in [each for each in self._links if each.silent]:
                self.cut(link)

    def spring(self, trap: Trap, seconds: float) -> Link | None:
        """Sets the trap for that long. Returns the connection that it caught."""
        self._trap = trap
        trap.sprung.wait(seconds)
        with self._lock:
            self._trap = None
            return trap.link

    def delay(self, answer: bytes, meanwhile: Callable[[], object]) -> None:
        """The next answer that contains those bytes is passed on only once `meanwhile` has returned."""
        with self._lock:
            self._delays[answer] = meanwhile

    def _serve(self) -> None:
        while not self._closed:
            for key, _ in self._selector.select(0.1):
                with self._lock:
                    if key.data is None:
                        self._accept()
                    elif key.data in self._links:
                        self._relay(key.data, key.fileobj)

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection(("127.0.0.1", self.target_port))
        except OSError:
            client.close()
            return
        link = Link(client, server, server.getsockname()[1], silent=self._partitioned)
        self._links.add(link)
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.settimeout(5)
            self._selector.register(end, selectors.EVENT_READ, link)

    def _relay(self, link: Link, source: socket.socket) -> None:
        try:
            data = source.recv(1 << 16)
        except OSError:
            data = b""
        if link.silent:
            if not data:
                self._selector.unregister(source)
            return
        try:
            if not data:
                self.cut(link)
            elif source is link.client:
                self._pass_request(link, data)
            else:
                self._pass_answer(link, data)
        except OSError:
            self.cut(link)

    def _pass_request(self, link: Link, data: bytes) -> None:
        link.request = data
        link.server.sendall(data)
        if (trap := self._trap) and trap.answer is None and trap.is_set_for(data):
            self._catch(trap, link)

    def _pass_answer(self, link: Link, data: bytes) -> None:
        for answer in [each for each in self._delays if each in data]:
            self._delays.pop(answer)()
        trap = self._trap
        awaited = trap and trap.answer is not None and trap.is_set_for(link.request) and trap.answer in data
        if awaited and data.endswith(_READY_FOR_QUERY):
            self._catch(trap, link)
        else:
            link.client.sendall(data)

    def _catch(self, trap: Trap, link: Link) -> None:
        self._trap, trap.link = None, link
        if trap.silent:
            link.silent = True
        else:
            self.cut(link)
        trap.sprung.set()
