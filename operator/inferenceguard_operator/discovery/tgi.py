from inferenceguard_filters.contract.jsontext import as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import (
    EngineReader,
    PodSettings,
    Server,
    limit_of,
    updated,
)
from inferenceguard_operator.workloads.launch import Launch


def _read_pod(launch: Launch) -> PodSettings:
    # TGI serves its one model under any name.
    return PodSettings(
        limit_of(launch.setting("--max-total-tokens", "MAX_TOTAL_TOKENS")),
        tokenizer=untrusted.tokenizer_source(
            launch.text("--model-id", "MODEL_ID"), launch.text("--revision", "REVISION")
        ),
    )


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    info = await server.optional_page("/info")
    if not (total := untrusted.tokens(info.get("max_total_tokens"))):
        return known
    return updated(
        known,
        engine=Engine.TGI,
        engine_version=untrusted.word(info.get("version")),
        names=known.names or untrusted.names([info.get("model_id")]),
        context_length=total,
        max_prompt_tokens=untrusted.tokens(info.get("max_input_tokens") or info.get("max_input_length")),
        tokenizer=untrusted.tokenizer_source(as_text(info.get("model_id")), as_text(info.get("model_sha"))),
    )


READER = EngineReader(
    Engine.TGI, {"text-generation-launcher": None}, _read_pod, _ask, image="text-generation-inference|.*-tgi-inference"
)
