"""How each engine budgets, renders and counts a request. A new engine is one file, listed here.

Each file has a `PROFILE`, which holds when the version is unknown, and may have `VERSIONS`, oldest first.
"""

import functools
import re

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines import djl, generic, llama_cpp, nemo, ollama, sglang, tensorrt_llm, tgi, vllm
from inferenceguard_filters.engines.base import Profile

__all__ = ["Profile", "profile_for"]

_MODULES = {
    module.PROFILE.engine: module for module in (vllm, sglang, djl, nemo, tgi, tensorrt_llm, llama_cpp, ollama, generic)
}


@functools.lru_cache(maxsize=256)
def profile_for(engine: Engine | None, version: str | None = None) -> Profile:
    module = _MODULES[engine or Engine.GENERIC]
    found = re.match(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?", version or "")
    number = tuple(int(part or 0) for part in found.groups()) if found else ()
    # Builds from source call themselves 0.0.0 or 0.1.dev, whatever their age.
    versions = getattr(module, "VERSIONS", ()) if number >= (0, 2) else ()
    profile: Profile = next((one for one in reversed(versions) if one.since <= number), module.PROFILE)
    return profile
