"""vLLM with data-parallel ranks, and vLLM as prefill and decode workers that hand the cache on over NIXL."""

import contextlib
import json
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rigs.client import ask
from rigs.processes import free_port
from rigs.real import vllm
from rigs.real.environments import python_with

_SABOTAGE = ("--worker-extension-cls", "fleet_sabotage.FleetSabotage")
_PRELOAD = Path(__file__).with_name("for_nixl")
_NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"}


def data_parallel() -> contextlib.AbstractContextManager[list[str]]:
    """One server, with two ranks behind its port."""
    ranks = ("--data-parallel-size", 2, "--data-parallel-address", "127.0.0.1", "--data-parallel-rpc-port", free_port())
    return vllm.servers((*ranks, "--api-server-count", 1, *_SABOTAGE))


def disaggregated() -> contextlib.AbstractContextManager[list[str]]:
    """Three servers, of which any can prefill for any other. rigs/sidecar.py makes a decode worker of one."""
    (nixl,) = python_with("nixl").parents[1].glob("lib/*/site-packages")

    def environment() -> dict[str, str]:
        return {
            "PYTHONPATH": os.pathsep.join((vllm.ENVIRONMENT["PYTHONPATH"], str(_PRELOAD), str(nixl))),
            "UCX_TLS": "tcp",
            "UCX_NET_DEVICES": "lo",
            "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
        }

    return vllm.servers(*[("--kv-transfer-config", json.dumps(_NIXL), *_SABOTAGE)] * 3, environment=environment)


@contextlib.contextmanager
def poisoned_rank(url: str, rank: int) -> Iterator[None]:
    _call(url, "on_rank", rank, "poison", 0)
    try:
        yield
    finally:
        _call(url, "mend")


@contextlib.contextmanager
def frozen_rank(url: str, rank: int) -> Iterator[None]:
    with tempfile.NamedTemporaryFile("r") as file:
        _call(url, "on_rank", rank, "write_pid", file.name)
        pid = int(Path(file.name).read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def corrupt_transfers(url: str) -> Iterator[None]:
    _call(url, "corrupt_transfers")
    try:
        yield
    finally:
        _call(url, "mend")


def _call(url: str, method: str, *arguments: object) -> None:
    assert ask(url, {"method": method, "args": list(map(str, arguments))}, "/collective_rpc", timeout=300).status == 200
