from inferenceguard_filters.contract.jsontext import Json, as_text
from inferenceguard_filters.contract.policy import sampling
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import (
    EngineReader,
    PodSettings,
    Server,
    limit_of,
    names_of,
    tokenizer_of,
    updated,
    with_tokenizer,
)
from inferenceguard_operator.workloads.launch import Launch

_UNITS = {"k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def _read_pod(launch: Launch) -> PodSettings:
    hidden = launch.setting("--config") or launch.may_hide_flags
    model = None if hidden else launch.text("--model-p[ath]", "--model") or launch.positional
    limit = limit_of(launch.setting("--context[-length]"), _UNITS)
    cache = limit_of(launch.setting("--max-total[-tokens]"), _UNITS)
    return PodSettings(
        cache if limit and cache and cache.tokens < limit.tokens else limit,
        names_of(launch.setting("--served[-model-name]"), model)[:1],
        tokenizer_of(launch, ("--tokenizer-p[ath]",), model, ("--revision",)),
        truncates=bool(launch.setting("--allow-auto[-truncate]")),
    )


async def _ask(server: Server, known: ModelPolicy) -> ModelPolicy:
    info = await server.optional_page("/server_info") or await server.optional_page("/get_server_info")
    model = await server.optional_page("/model_info") or await server.optional_page("/get_model_info")
    version = untrusted.word(info.get("version"))
    total, prompt = (untrusted.tokens(info.get(key)) for key in ("max_req_len", "max_req_input_len"))
    if (version or "").startswith("0."):
        # Before 1.0 the prompt limit is exclusive, and a total above the KV cache is served, with less output.
        total, prompt = None, prompt and prompt - 1
    path = as_text(info.get("tokenizer_path") or model.get("tokenizer_path") or model.get("model_path"))
    return updated(
        with_tokenizer(known, untrusted.tokenizer_source(path, as_text(info.get("revision")))),
        engine_version=version,
        context_length=total,
        max_prompt_tokens=prompt,
        reserved_tokens=_speculative_reserve(info),
        speculates=as_text(info.get("speculative_algorithm")).upper() not in ("", "NONE"),
        truncates=info.get("allow_auto_truncate") is True,
        sampling_flags=sampling.PLAIN if info.get("sampling_defaults") == "openai" else None,
        model_type=untrusted.word(model.get("model_type")),
    )


def _speculative_reserve(info: Json) -> int | None:
    if not as_text(info.get("speculative_algorithm")).upper().startswith("EAGLE"):
        return None
    keys = ("speculative_eagle_topk", "speculative_num_steps", "speculative_num_draft_tokens")
    top_k, steps, drafts = (untrusted.tokens(info.get(key)) or 0 for key in keys)
    return untrusted.tokens(max(top_k * steps, drafts))


READER = EngineReader(
    Engine.SGLANG,
    {"sglang": "serve", r"sglang\.launch_server": None},
    _read_pod,
    _ask,
    owned_by="sglang",
    image="sglang",
)
