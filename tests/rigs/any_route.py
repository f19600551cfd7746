"""A stand-in engine that takes every method on every path, and a client that sends its bytes as they are."""

import http.client
import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

from rigs.client import Seen
from rigs.engine import Engine, _Handler, json_reply

THEIRS = json_reply({"from": "the engine"})


class AnyRouteEngine(Engine):
    """Whatever comes through Envoy is put in `received` and answered by `script`, however many headers it has."""

    def __init__(self, script=THEIRS):
        super().__init__(script)
        self.RequestHandlerClass = _AnyRouteHandler


class _AnyRouteHandler(_Handler):
    def parse_request(self):
        self.command, self.path, self.request_version = self.raw_requestline.decode().split()
        self.requestline, self.headers, self.close_connection = "", _read_headers(self.rfile), False
        return True

    def do_GET(self):
        if "x-forwarded-proto" not in self.headers:
            return super().do_GET()
        self.close_connection = self.command == "HEAD"  # The reply has a body all the same.
        return self.do_POST()

    do_HEAD = do_PUT = do_DELETE = do_OPTIONS = do_GET


def _read_headers(file):
    lines = (line.decode().partition(":") for line in iter(lambda: file.readline().strip(), b""))
    return {name.lower(): value.strip() for name, _, value in lines}


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=60)


def send(url, head, body=b""):
    """`head` is the request line and every header, each a string."""
    with connect(url) as connection, connection.makefile("rb") as file:
        connection.sendall("\r\n".join([*head, "", ""]).encode() + body)
        status, headers = int(file.readline().split()[1]), _read_headers(file)
        response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: file))
        response.chunked, response.chunk_left = headers.get("transfer-encoding") == "chunked", None
        response.length = int(headers["content-length"]) if "content-length" in headers else None
        return Seen(status, headers, response.read())
