"""The failures that the demo shows."""

from dataclasses import dataclass
from typing import Any

from inferenceguard_cli.demo import replicas
from inferenceguard_cli.demo.replicas import Behaviour
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.spec import API_VERSION, KIND


@dataclass(frozen=True)
class Scene:
    title: str
    request: Json
    behaviours: tuple[Behaviour, ...]
    """One per replica. The first is the one that is asked without the guard."""
    expected: Code | None
    """None when the caller should get a good answer."""
    found_by: str = ""
    """How the guard finds the replica, where no single answer shows the fault."""
    has_spot_checks: bool = False


def _ask(text: str = "Why do tides change?", **fields: Any) -> Json:
    return {"model": "demo", "messages": [{"role": "user", "content": text}], **fields}


_TOOL_REQUEST = _ask("What is the weather in Oslo?", tools=[{"type": "function", "function": {"name": "weather"}}])
_HEALTHY = (replicas.healthy,) * 3

SCENES = (
    Scene(
        "max_tokens is larger than the window, and the message is empty (NeMo)",
        _ask(max_tokens=8192),
        _HEALTHY,
        Code.CONTEXT_LENGTH_EXCEEDED,
    ),
    Scene(
        "The prompt and max_tokens each fit, but not together (vLLM, streamed)",
        _ask("tide " * 4000, max_tokens=1024, stream=True),
        _HEALTHY,
        Code.CONTEXT_LENGTH_EXCEEDED,
    ),
    Scene(
        "Every replica stops after one token of 1,000, with no error (DJL)",
        _ask(max_tokens=1000),
        (replicas.one_token,) * 3,
        Code.INCOMPLETE_RESPONSE,
    ),
    Scene(
        "One replica of three has gone bad and returns null content (vLLM)",
        _ask(max_tokens=2048),
        (replicas.null_content, *_HEALTHY[1:]),
        None,
    ),
    Scene(
        "One replica of three has NaN logits and streams one token for ever",
        _ask(max_tokens=100, stream=True),
        (replicas.looping, *_HEALTHY[1:]),
        None,
    ),
    Scene(
        "One replica of three dies in mid-stream, and another finishes the answer (responses.resume)",
        _ask(max_tokens=100, stream=True),
        (replicas.dying, *_HEALTHY[1:]),
        None,
    ),
    Scene(
        "One multi-node group of three answers another question when given tools (SGLang)",
        _TOOL_REQUEST,
        (replicas.off_topic, *_HEALTHY[1:]),
        None,
        found_by="It fails a known-answer canary that its peers pass",
    ),
    Scene(
        "One replica of three answers one request in ten from another's KV cache (health.spotChecks)",
        _ask(),
        (replicas.mixing_up(10), *_HEALTHY[1:]),
        None,
        found_by="Its peers score its finished answers, find too many of them unlikely",
        has_spot_checks=True,
    ),
)


def guard(*, has_spot_checks: bool) -> Json:
    canary = {"name": "tools", "request": _TOOL_REQUEST, "expect": {"toolCall": "weather"}}
    health: Json = {"interval": "1s", "canaries": [canary]}
    if has_spot_checks:
        health["spotChecks"] = {"mode": "Enforce", "share": "100%", "maxPromptTokens": 64}
    spec = {"routing": "RoundRobin", "health": health}  # A scene repeats one request, and each replica must get it.
    spec |= {"model": {"engine": "vLLM"}, "responses": {"resume": True}}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "demo"}, "spec": spec}
