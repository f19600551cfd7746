"""A plain HTTP client that reports exactly what arrived, and how it ended."""

import contextlib
import http.client
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

CHAT = "/v1/chat/completions"


def question(text="Why do tides change?", **fields):
    return {"model": "demo", "messages": [{"role": "user", "content": text}], **fields}


@dataclass
class Seen:
    status: int = 0
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut: bool = False

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def code(self):
        return self.headers.get("x-inferenceguard-error")

    @property
    def error_event(self):
        """The first error in a stream that a client would see: one after [DONE] is never read."""
        for line in self.body.splitlines():
            data = line.removeprefix(b"data:").strip()
            if data == b"[DONE]":
                break
            if data.startswith(b"{") and "error" in (event := json.loads(data)):
                return event
        return None


def ask(url, request=None, path=CHAT, headers=None, method="POST", on_piece=None, timeout=60):
    """`request` is JSON data, bytes, or an iterator of chunks. `on_piece` gets what has been seen, after each read."""
    seen = Seen(body=bytearray())
    body = request if isinstance(request, bytes | Iterator | None) else json.dumps(request).encode()
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=timeout)
    try:
        connection.connect()  # A listener that is closing may reset it, and then there is no answer to read.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come before we have sent all.
            connection.request(method, path, body, {"content-type": "application/json"} | (headers or {}))
        response = connection.getresponse()
        seen.status, seen.headers = response.status, {key.lower(): value for key, value in response.getheaders()}
        unpacker = zlib.decompressobj(wbits=31) if seen.headers.get("content-encoding") == "gzip" else None
        while piece := response.read1(1 << 16):
            seen.body += unpacker.decompress(piece) if unpacker else piece
            if on_piece:
                on_piece(seen)
    except (ConnectionError, http.client.HTTPException):
        seen.cut = True
    finally:
        connection.close()
    seen.body = bytes(seen.body)
    return seen
