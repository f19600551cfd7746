"""A network of the test's own, for programs that have fixed ports or need addresses that are not loopback."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rigs.conda import program
from rigs.processes import output_of
from rigs.smollm import tokenizer_folder

ADDRESSES = "192.0.2.0/24"
"""All of these lead to this machine."""
_CLONE_NEWNET = 0x40000000


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread there, with the threads and programs that it then starts. It needs Linux and root.

    There is no way out, so it first fetches what a test cluster needs.
    """
    for name in ("etcd", "helm", "kube-apiserver", "kubectl"):
        program(name)
    tokenizer_folder()
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        assert libc.unshare(_CLONE_NEWNET) == 0, f"a network namespace needs root: {os.strerror(ctypes.get_errno())}"
        try:
            output_of(["ip", "link", "set", "lo", "up"])
            output_of(["ip", "address", "add", ADDRESSES.replace(".0/", ".254/"), "dev", "lo"])
            yield
        finally:
            libc.setns(home.fileno(), _CLONE_NEWNET)
