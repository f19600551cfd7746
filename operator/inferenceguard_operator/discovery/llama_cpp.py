from inferenceguard_filters.contract.jsontext import as_object
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import (
    EngineReader,
    Limit,
    PodSettings,
    Server,
    limit_of,
    updated,
)
from inferenceguard_operator.workloads.launch import Launch


def _read_pod(launch: Launch) -> PodSettings:
    limit = limit_of(launch.setting("--ctx-size", "-c", "LLAMA_ARG_CTX_SIZE"))
    slots = limit_of(launch.setting("--parallel", "-np", "LLAMA_ARG_N_PARALLEL"))
    unified = launch.setting("--kv-unified", "-kvu") or launch.text("LLAMA_ARG_KV_UNIFIED") in ("1", "true", "on")
    if limit and slots and not unified:
        limit = Limit(max(1, limit.tokens // slots.tokens), limit.setting)
    aliases = (launch.text("--alias", "-a", "LLAMA_ARG_ALIAS") or "").split(",")
    return PodSettings(limit_of(launch.setting("--kv-unified-per-slot")) or limit, tuple(filter(None, aliases)))


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    props = await server.optional_page("/props")
    defaults = as_object(props.get("default_generation_settings"))
    return updated(
        known,
        engine_version=untrusted.word(props.get("build_info")),
        context_length=untrusted.tokens(defaults.get("n_ctx")),
        speculates=defaults.get("speculative") is True,
        # Many builds do not know their number. This field came in April 2026, a month after such threads.
        adds_threads="media_marker" in props,
        chat_template=untrusted.template(props.get("chat_template")),
    )


READER = EngineReader(
    Engine.LLAMA_CPP, {"llama-server": None}, _read_pod, _ask, owned_by="llamacpp", image=r"llama\.cpp"
)
