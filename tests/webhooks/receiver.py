"""An HTTP server on loopback that keeps each request, and misbehaves as its path asks."""

import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

MALFORMED = {
    "204-with-body": b"HTTP/1.1 204 No Content\r\nContent-Length: 6\r\n\r\nthanks",
    "longer-than-said": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nthanks",
    "two-lengths": b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\nTransfer-Encoding: chunked\r\n\r\nthanks",
    "bad-chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nthanks\r\n",
    "bad-header": b"HTTP/1.1 200 OK\r\nno colon\r\nContent-Length: 0\r\n\r\n",
    "many-headers": b"HTTP/1.1 200 OK\r\n" + b"X-More: x\r\n" * 300 + b"Content-Length: 0\r\n\r\n",
}


class Request(NamedTuple):
    method: str
    path: str
    headers: Message
    body: bytes


class Receiver(ThreadingHTTPServer):
    """/status/503?Retry-After=5 answers with that status and those headers. See _Handler for the rest."""

    request_queue_size = 1000

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.port}"
        self.requests = []
        self.connections = 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def seen(self, path):
        return [request for request in self.requests if request.path.startswith(path)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    has_answered = False

    def handle(self):
        self.server.connections += 1
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Request(self.command, self.path, self.headers, body))
        url = urlsplit(self.path)
        match url.path.split("/")[1:]:
            case ["status", status]:
                self.answer(int(status), b"the answer", parse_qsl(url.query))
            case ["echo", *_]:
                self.answer(400, body + f"{self.path}\n{self.headers}".encode())
            case ["binary"]:
                self.answer(500, b"\x00\xff\xfe")
            case ["endless", status]:
                self.forever(f"HTTP/1.1 {status} X\r\n\r\n".encode(), b"x" * 65536, pause=0)
            case ["drip", "body"]:
                self.forever(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n", b"x", pause=0.05)
            case ["drip", "headers"]:
                self.forever(b"HTTP/1.1 200 OK\r\nX-Slow: ", b"x", pause=0.05)
            case ["endless-headers"]:
                self.forever(b"HTTP/1.1 200 OK\r\n", b"X-More: x\r\n" * 1000, pause=0)
            case ["garbage", *_]:
                self.wfile.write(f"{self.path} is no HTTP\r\n\r\n".encode())
            case ["big-header", status, size]:
                self.answer(int(status), b"thanks", [("X-Big", "x" * int(size)), ("Retry-After", 7200)])
            case ["raw", name]:
                self.wfile.write(MALFORMED[name])
            case ["late-body"]:
                self.wfile.write(b"HTTP/1.1 204 No Content\r\nContent-Length: 6\r\n\r\n")
                self.rfile.peek()  # Until the next request is on its way, or the client hangs up.
                self.wfile.write(b"thanks")
            case ["once-a-connection"] if self.has_answered:
                self.server.requests.pop()
                self.close_connection = True
            case ["hang-up"]:
                self.close_connection = True
            case ["silent"]:
                self.server.closing.wait()
                self.close_connection = True
            case _:
                self.answer(200, b"thanks", [("Set-Cookie", "session=1")])

    do_GET = do_PUT = do_CONNECT = do_POST

    def answer(self, status, body, headers=()):
        self.has_answered = True
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def forever(self, start, piece, pause):
        self.close_connection = True
        self.wfile.write(start)
        while not self.server.closing.wait(pause):
            self.wfile.write(piece)

    def log_message(self, *arguments):
        pass
