from inferenceguard_filters.contract.jsontext import as_text, parse_object
from inferenceguard_filters.contract.policy import sampling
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
    with_tokenizer,
)
from inferenceguard_operator.workloads.launch import Launch

UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}


def _read_pod(launch: Launch) -> PodSettings:
    # The name and the tokenizer follow the model only if nothing out of sight sets them.
    hidden = launch.setting("--config") or launch.may_hide_flags
    model = None if hidden else launch.positional or launch.text("--model")
    return PodSettings(
        limit_of(launch.setting("--max-model[-len]"), UNITS),
        names_of(launch.setting("--served[-model-name]"), model),
        tokenizer_of(launch, ("--tokenizer",), model, ("--tokenizer-revision", "--revision")),
        template_of(launch.text("--chat-template")),
        sampling_flags=_sampling_flags(launch) or None,
    )


def _sampling_flags(launch: Launch) -> dict[str, float]:
    ignores_the_model = launch.text("--generation[-config]") not in (None, "auto")
    overrides = parse_object((launch.text("--override-generation[-config]") or "").encode(errors="replace"))
    return (sampling.PLAIN if ignores_the_model else {}) | sampling.settings_in(overrides)


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    known = updated(known, engine_version=untrusted.word((await server.optional_page("/version")).get("version")))
    speculates = await server.has_metric(b"vllm:spec_decode_")
    known = updated(known, speculates=server.last_answer.speculates if speculates is None else speculates)
    info = await server.optional_page("/tokenizer_info")
    source = untrusted.tokenizer_source(as_text(info.get("name_or_path")))
    return updated(with_tokenizer(known, source), chat_template=untrusted.template(info.get("chat_template")))


READER = EngineReader(
    Engine.VLLM,
    {r"vllm|vllm\.entrypoints\.cli\.main": "serve", r"vllm\.entrypoints\.openai\.api_server": None},
    _read_pod,
    _ask,
    owned_by="vllm",
    image=r"vllm(-(openai|cpu|cuda|tpu).*)?",
)
