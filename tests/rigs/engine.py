"""A stand-in engine that answers as each test scripts it. Standard library only, so a pod can run it from a file."""

import contextlib
import http.server
import json
import select
import socket
import struct
import threading
import time
import zlib
from dataclasses import dataclass, field


@dataclass
class Reply:
    """`pieces` are written one at a time. A piece that is callable is called instead, to wait for something."""

    pieces: list
    content_type: str = "application/json"
    status: int = 200
    chunked: bool = False
    gzip: bool = False
    gap_seconds: float = 0.001
    then: str = "close"
    """Or "hang" until the peer goes away, or "reset" the connection."""
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        return b"".join(piece for piece in self.pieces if not callable(piece))


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes
    pieces_sent: int = 0
    cancelled: bool = False

    @property
    def json(self):
        return json.loads(self.body)


def json_reply(body, status=200):
    return Reply([json.dumps(body).encode()], status=status)


def chat_reply(content, finish="stop", usage=None, **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "demo", "choices": [choice]}
    return json_reply(body | ({"usage": _usage(*usage)} if usage else {}))


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return event({"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "demo", "choices": [choice]})


def event(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n".encode()


def stream_reply(pieces, **options):
    return Reply(pieces, "text/event-stream", chunked=True, **options)


def chat_stream(tokens, finish="stop", usage=None, **options):
    pieces = [token if callable(token) else chunk({"content": token}) for token in tokens]
    tail = [event({"choices": [], "usage": _usage(*usage)})] if usage else []
    opening = chunk({"role": "assistant", "content": ""})
    return stream_reply([opening, *pieces, chunk({}, finish), *tail, b"data: [DONE]\n\n"], **options)


def answer_with(tokens, finish="stop", usage=None):
    """A script that gives these tokens, streamed or not as the request asks."""

    def script(request):
        if request.json.get("stream"):
            return chat_stream(tokens, finish, usage)
        return chat_reply("".join(tokens) or None, finish, usage)

    return script


def _usage(prompt_tokens, completion_tokens):
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}


GOOD_TOKENS = ["The", " moon", " pulls", " on", " the", " sea", "."]
healthy = answer_with(GOOD_TOKENS)
empty = answer_with([], "length")


class Engine(http.server.ThreadingHTTPServer):
    """`script` is a Reply, or a function from a Received to one. `pages` answers GETs by path.

    `received` holds the POSTs that came through the gateway. `probes` holds the guard's own questions, which
    `probe_script` answers if it is set. `canaries` holds its canaries, which `canary_script` answers.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, script=healthy, address=("127.0.0.1", 0), models=({"id": "demo"},)):
        super().__init__(address, _Handler)
        self.script, self.probe_script = script, None
        self.pages = {"/v1/models": json_reply({"object": "list", "data": list(models)}), "/health": json_reply({})}
        self.canary_script = healthy
        self.received, self.probes, self.canaries = [], [], []
        self.address = f"{address[0]}:{self.server_port}"
        self.url = f"http://{self.address}"
        self.connections = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def play(self, script):
        self.script, self.received = script, []


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        self._answer(self._read(), self.server.pages.get(self.path, json_reply({}, 404)))

    def do_POST(self):
        request, server = self._read(), self.server
        if request.headers.get("user-agent") == "inferenceguard-canary":
            server.canaries.append(request)
            return self._answer(request, server.canary_script)
        is_probe = "x-forwarded-proto" not in request.headers and request.headers.get("user-agent", "").startswith(
            ("inferenceguard", "Python/")
        )
        (server.probes if is_probe else server.received).append(request)
        return self._answer(request, server.probe_script if is_probe and server.probe_script else server.script)

    def _read(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while self.headers.get("transfer-encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return Received(self.command, self.path, {key.lower(): value for key, value in self.headers.items()}, body)

    def _answer(self, request, script):
        reply = script(request) if callable(script) else script
        try:
            self._write(request, reply)
        except OSError:
            request.cancelled = self.close_connection = True

    def _write(self, request, reply):
        chunked = reply.chunked or reply.gzip
        framing = {"transfer-encoding": "chunked"} if chunked else {"content-length": str(len(reply.body))}
        encoding = {"content-encoding": "gzip"} if reply.gzip else {}
        self.send_response(reply.status)
        for key, value in ({"content-type": reply.content_type} | framing | encoding | reply.headers).items():
            self.send_header(key, value)
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        for piece in reply.pieces:
            if callable(piece):
                piece()
                continue
            self._put(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) if reply.gzip else piece, chunked)
            request.pieces_sent += 1
            if chunked and reply.gap_seconds:
                time.sleep(reply.gap_seconds)
        if reply.then == "hang":
            select.select([self.connection], [], [], 120)
            raise ConnectionResetError
        if reply.then == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif chunked:
            self._put(packer.flush() if reply.gzip else b"", chunked)
            self.wfile.write(b"0\r\n\r\n")

    def _put(self, data, chunked):
        if data:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)
