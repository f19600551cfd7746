"""The things that are compared, each started in front of the same engine."""

import contextlib
import json
import secrets
import subprocess
import sys
import venv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds.clusters import load_assignment
from inferenceguard_operator.xds.filters import ROUTER
from inferenceguard_operator.xds.protos import extension, socket_address
from rigs import llm_d
from rigs.foreign_envoy import Foreign, serving
from rigs.gateway import gateway
from rigs.processes import answers, free_port, running
from rigs.valkey import Valkey

CONTEXT_LENGTH = 131072
API_KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM will not start without one. Every target is sent it."""
PEERS = ("litellm[proxy]==1.108.22", "smg==1.13.0")
_CHECKS = ("degenerate_output", "reasoning_exhausted", "prompt_truncated", "invalid_tool_call", "invalid_json")


@dataclass(frozen=True)
class Target:
    url: str
    pids: tuple[int, ...] = ()
    """The roots of the processes whose CPU time counts."""


@contextlib.contextmanager
def guard(
    engine: str, tokenizer: Path, watch: str = "WholeStream", store: Valkey | None = None, resume: bool = False
) -> Iterator[Target]:
    spec = {
        "model": {"contextLength": CONTEXT_LENGTH, "tokenizer": str(tokenizer), "engine": "vLLM"},
        "responses": {"watch": watch, "resume": resume, "checks": dict.fromkeys(_CHECKS, "Enforce")},
        "quotas": [{"name": "all", "key": {"header": "x-team"}, "tokens": 10**12, "per": "1h"}] if store else [],
    }
    flags = ["--quota-store", store.url] if store else []
    with gateway(engine, spec=spec, flags=flags, env={"INFERENCEGUARD_QUOTA_STORE_PASSWORD": "sesame"}) as started:
        yield Target(started.url, (started.program.process.pid,))
        unjudged = [line for line in started.scrape().splitlines() if line.startswith("inferenceguard_unjudged_total")]
        assert started.failed_open() == started.metric("inferenceguard_unjudged_total") == 0, unjudged
        assert started.metric("inferenceguard_batched_total") == 0
        assert started.metric("inferenceguard_count_drift_tokens_sum") == 0


@contextlib.contextmanager
def litellm(engine: str, peers: Path, folder: Path) -> Iterator[Target]:
    model = {
        "model_name": "demo",
        "litellm_params": {"model": "openai/demo", "api_base": f"{engine}/v1", "api_key": "none"},
        "model_info": {"max_input_tokens": CONTEXT_LENGTH},
    }
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": [model], "router_settings": {"enable_pre_call_checks": True}}))
    command = [peers / "bin/litellm", "--config", config]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": API_KEY}
    yield from _peer(command, "/health/liveliness", folder, env)


@contextlib.contextmanager
def smg(engine: str, peers: Path, folder: Path) -> Iterator[Target]:
    command = [peers / "bin/smg", "launch", "--worker-urls", engine]
    command += ["--policy", "round_robin", "--log-level", "warn"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    yield from _peer(command, "/readiness", folder, {"HF_HUB_OFFLINE": "1"})


@contextlib.contextmanager
def envoy_with_picker(engine: str) -> Iterator[Target]:
    """The picker listens on every interface, so this needs `llm_d.private_network`."""
    before = _children()
    with llm_d.real_picker([engine.removeprefix("http://")]) as picker, llm_d.picker_alone(picker) as url:
        picker.program.wait_until(lambda: answers(f"{url}/v1/models"), "the picker to find the engine")
        yield Target(url, tuple(_children() - before))


@contextlib.contextmanager
def envoy_alone(engine: str) -> Iterator[Target]:
    """One listener and one route, with no filter but the router."""
    route = {"match": {"prefix": "/"}, "route": {"cluster": "engine", "timeout": "0s"}}
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="http",
        http_filters=[ROUTER],
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
    )
    address, before = Address("127.0.0.1", free_port()), _children()
    replica = socket_address(Address.parse(engine.removeprefix("http://")))
    resources = {
        "listeners": [{"address": socket_address(address), "filter_chains": [{"filters": [manager]}]}],
        "clusters": [{"name": "engine", "load_assignment": load_assignment("engine", [replica])}],
    }
    with serving(Foreign({"static_resources": resources}, address, ())) as url:
        yield Target(url, tuple(_children() - before))


def _children() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


def install_peers(folder: Path) -> Path:
    """They get an environment of their own, since their pins differ from ours."""
    if not all((folder / "bin" / name).exists() for name in ("litellm", "smg")):
        print(f"Installing {' and '.join(PEERS)} into {folder}.", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PEERS], check=True)
    return folder


def _peer(command: list[object], ready_path: str, folder: Path, env: dict[str, str]) -> Iterator[Target]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running([*command, "--host", "127.0.0.1", "--port", port], folder / f"{port}.log", env=env) as program:
        program.wait_until(lambda: answers(url + ready_path), "the peer", timeout=180)
        yield Target(url, (program.process.pid,))
