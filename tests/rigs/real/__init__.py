"""vLLM, SGLang and Ollama themselves, serving SmolLM2 on this machine's CPU."""

import contextlib
import importlib
import os

ENGINES = ("vllm", "sglang", "ollama")
FLEETS = {"vllm-ranks": "data_parallel", "vllm-pairs": "disaggregated"}
"""By the function of vllm_fleets.py that starts each."""


def variable(engine: str) -> str:
    return f"INFERENCEGUARD_TEST_{engine.upper().replace('-', '_')}"


def started(engine: str) -> contextlib.AbstractContextManager[list[str]]:
    """The base URLs of the engine's healthy replicas: those that its variable lists, or else new ones."""
    if urls := os.environ.get(variable(engine)):
        return contextlib.nullcontext(urls.split(","))
    if engine in FLEETS:
        return getattr(importlib.import_module("rigs.real.vllm_fleets"), FLEETS[engine])()
    return importlib.import_module(f"rigs.real.{engine}").replicas()
