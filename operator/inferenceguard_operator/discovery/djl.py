from inferenceguard_filters.contract.jsontext import as_objects
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import vllm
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

_EMBEDDING_ENGINES = ("Rust", "OnnxRuntime")
"""These run only encoders, such as embedding models, and DJL cuts their input to size."""


def _read_pod(launch: Launch) -> PodSettings:
    model = launch.text("OPTION_MODEL_ID", "HF_MODEL_ID")
    return PodSettings(
        limit_of(launch.setting("OPTION_MAX_MODEL_LEN", "OPTION_N_POSITIONS"), vllm.UNITS),
        names_of(launch.setting("OPTION_SERVED_MODEL_NAME")),
        tokenizer_of(launch, ("OPTION_TOKENIZER",), model, ("OPTION_REVISION", "HF_REVISION")),
        template_of(launch.text("OPTION_CHAT_TEMPLATE")),
        truncates=launch.text("OPTION_ENGINE") in _EMBEDDING_ENGINES,
    )


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    listed = as_objects((await server.optional_page("/models")).get("models"))
    return updated(known, engine=Engine.DJL) if any("modelName" in model for model in listed) else known


READER = EngineReader(
    Engine.DJL,
    {"djl-serving": None},
    _read_pod,
    _ask,
    image="djl-(serving|inference)",
    variables=frozenset({"OPTION_MODEL_ID", "OPTION_ROLLING_BATCH", "OPTION_ASYNC_MODE"}),
)
