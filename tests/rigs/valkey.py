"""A real Valkey that a test can kill and start again."""

import contextlib

import redis

from rigs.conda import program
from rigs.processes import free_port, running


class Valkey:
    def __init__(self, folder, password="sesame"):
        self.port, self.password, self._folder = free_port(), password, folder
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, password=password, decode_responses=True, retry=None)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", self.password, "--save", ""]
        command = [program("valkey-server"), *settings, "--dir", self._folder]
        self.program = self._stack.enter_context(running(command, self._folder / "valkey.log"))
        self.program.wait_until(lambda: "Ready to accept" in self.program.output(), "Valkey")
        return self

    def __exit__(self, *_):
        self.program.process.kill()
        self._stack.close()

    def total(self, part):
        """The sum of every `spent` or `reserved` counter."""
        return sum(int(self.client.get(key) or 0) for key in self.client.keys(f"inferenceguard:v1:*:{part}"))
