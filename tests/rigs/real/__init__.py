"""vLLM, SGLang and Ollama themselves, serving SmolLM2 on this machine's CPU."""

import contextlib
import os
import pkgutil

ENGINES = ("vllm", "sglang", "ollama")
FLEETS = {
    "vllm-nodes": "vllm_nodes:replicas",
    "vllm-ranks": "vllm_fleets:data_parallel",
    "vllm-pairs": "vllm_fleets:disaggregated",
}
"""By the function that starts each."""


def variable(engine: str) -> str:
    return f"INFERENCEGUARD_TEST_{engine.upper().replace('-', '_')}"


def started(engine: str) -> contextlib.AbstractContextManager[list[str]]:
    """The base URLs of the engine's healthy replicas: those that its variable lists, or else new ones."""
    if urls := os.environ.get(variable(engine)):
        return contextlib.nullcontext(urls.split(","))
    return pkgutil.resolve_name(f"rigs.real.{FLEETS.get(engine, f'{engine}:replicas')}")()
