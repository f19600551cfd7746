from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import (
    EngineReader,
    PodSettings,
    Server,
    limit_of,
    names_of,
    template_of,
    tokenizer_of,
    updated,
)
from inferenceguard_operator.workloads.launch import Launch


def _read_pod(launch: Launch) -> PodSettings:
    return PodSettings(
        limit_of(launch.setting("--max_seq_len")),
        names_of(launch.setting("--served_model_name"))[:1],
        tokenizer_of(launch, ("--tokenizer",), launch.positional, ("--revision",)),
        template_of(launch.text("--chat_template")),
    )


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    """Speculation is set in a file, and no route tells of it, so it is assumed."""
    version = untrusted.word((await server.optional_page("/version")).get("version"))
    return updated(known, engine_version=version, speculates=True)


READER = EngineReader(Engine.TENSORRT_LLM, {"trtllm-serve": None}, _read_pod, _ask, owned_by="tensorrt_llm")
