"""llm-d's routing sidecar, which is what a decode Pod's port leads to, and a stand-in that follows its NIXL protocol.

Given `x-prefiller-host-port`, it has that worker read the prompt, and tells its own engine where to fetch the cache.
"""

import http.client
import http.server
import json
import socket
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from rigs.controllers import controller
from rigs.processes import free_port, running

PREFILLER = "x-prefiller-host-port"
_PAIRED_PATHS = ("/v1/chat/completions", "/v1/completions", "/v1/messages")
_OWN_HEADERS = (PREFILLER, "host", "content-length", "transfer-encoding", "connection")


@contextmanager
def real_sidecar(engine_port):
    """Before the decode engine on that port of 127.0.0.1. Yields its own port."""
    has_only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    assert has_only_loopback, "The sidecar would listen on every interface. Start it within private_network()."
    port = free_port()
    flags = [f"--port={port}", f"--model-server-port={engine_port}", "--secure-proxy=false", "--tracing=false"]
    with (
        tempfile.TemporaryDirectory(prefix="sidecar-") as folder,
        running([controller("pd-sidecar"), *flags], Path(folder, "log"), grace_seconds=1) as program,
    ):
        program.wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, "the sidecar")
        yield port


class Sidecar(http.server.ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, engine, host="127.0.0.1"):
        """`engine` is its own engine's `host:port`."""
        super().__init__((host, 0), _Handler)
        self.engine, self.address = engine, f"{host}:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Callers hang up as soon as they have seen enough."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._relay(self._send(self.server.engine, None))

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if (prefiller := self.headers.get(PREFILLER)) and self.path in _PAIRED_PATHS:
            request = json.loads(body)
            first_token = {name: value for name, value in request.items() if name != "stream_options"}
            transfer = {"do_remote_decode": True, "do_remote_prefill": False}
            first_token |= {"stream": False, "max_tokens": 1, "kv_transfer_params": transfer}
            try:
                answer = self._send(prefiller, json.dumps(first_token).encode())
            except OSError:
                return self.send_error(502)
            if answer.status != 200:
                return self._relay(answer)
            body = json.dumps(request | {"kv_transfer_params": json.load(answer).get("kv_transfer_params")}).encode()
        return self._relay(self._send(self.server.engine, body))

    def _send(self, address, body):
        connection = http.client.HTTPConnection(address, timeout=600)
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _OWN_HEADERS}
        connection.request(self.command, self.path, body, headers | {"connection": "close"})
        return connection.getresponse()

    def _relay(self, answer):
        with answer:
            self.protocol_version, self.close_connection = "HTTP/1.1", True
            self.send_response(answer.status)
            self.send_header("content-type", answer.getheader("content-type", ""))
            self.send_header("transfer-encoding", "chunked")
            self.send_header("connection", "close")
            self.end_headers()
            while piece := answer.read1():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")
