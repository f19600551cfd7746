import re

from inferenceguard_filters.contract.jsontext import as_object, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import (
    EngineReader,
    PodSettings,
    Server,
    limit_of,
)
from inferenceguard_operator.workloads.launch import Launch


def _read_pod(launch: Launch) -> PodSettings:
    return PodSettings(limit_of(launch.setting("OLLAMA_CONTEXT_LENGTH")))


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    if not (version := untrusted.word((await server.optional_page("/api/version")).get("version"))):
        return known
    # Each model has a limit of its own, and a guard has room for one.
    limit = await _window(server, known.names[0], known.context_length) if len(known.names) == 1 else None
    names = untrusted.names(name for tagged in known.names for name in (tagged, tagged.removesuffix(":latest")))
    found = {"engine": Engine.OLLAMA, "engine_version": version, "names": names, "context_length": limit}
    return known.model_copy(update=found)


async def _window(server: Server, name: str, default: int | None) -> int | None:
    """The window of a request that sets no `num_ctx`.

    /api/ps shows the `num_ctx` of whichever request loaded the model last. One caller's small window must not get
    other callers refused, so it can raise what is known but never lower it.
    """
    shown = await server.optional_page("/api/show", {"model": name})
    own = re.search(r"^num_ctx +(\d+)$", as_text(shown.get("parameters")), re.MULTILINE)
    configured, info = untrusted.tokens(own[1]) if own else default, as_object(shown.get("model_info"))
    trained = untrusted.tokens(info.get(f"{as_text(info.get('general.architecture'))}.context_length"))
    known = min(configured, trained or configured) if configured else server.last_answer.context_length
    loaded = as_objects((await server.optional_page("/api/ps")).get("models"))
    windows = (untrusted.tokens(model.get("context_length")) for model in loaded if model.get("name") == name)
    return max(filter(None, (known, *windows)), default=None)


READER = EngineReader(Engine.OLLAMA, {"ollama": "serve"}, _read_pod, _ask, image="ollama")
