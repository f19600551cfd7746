"""Each engine's own routes: how it is recognised, and what it tells beyond /v1/models."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.asking import Asker
from inferenceguard_operator.workloads import tokenizer_source

OWNERS = {
    "vllm": Engine.VLLM,
    "sglang": Engine.SGLANG,
    "llamacpp": Engine.LLAMA_CPP,
    "tensorrt_llm": Engine.TENSORRT_LLM,
}
"""By `owned_by` in /v1/models."""
UNSIGNED = (Engine.TGI, Engine.OLLAMA, Engine.DJL)
"""These leave no mark in /v1/models. Their readers set `engine` when they recognise the answer."""


def updated(model: ModelPolicy, **found: Any) -> ModelPolicy:
    return model.model_copy(update={field: value for field, value in found.items() if value})


async def _version(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    return updated(known, engine_version=untrusted.word((await ask.optional_page("/version")).get("version")))


async def _vllm(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    known = await _version(ask, known)
    info = await ask.optional_page("/tokenizer_info")
    source = tokenizer_source(as_text(info.get("name_or_path")))
    return updated(_with_tokenizer(known, source), chat_template=untrusted.template(info.get("chat_template")))


def _with_tokenizer(known: ModelPolicy, source: str | None) -> ModelPolicy:
    """A revision that is already known stays."""
    return known if (known.tokenizer or "").partition("@")[0] == source else updated(known, tokenizer=source)


async def _sglang(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    server = await ask.optional_page("/server_info") or await ask.optional_page("/get_server_info")
    model = await ask.optional_page("/model_info") or await ask.optional_page("/get_model_info")
    version = untrusted.word(server.get("version"))
    total, prompt = (untrusted.tokens(server.get(key)) for key in ("max_req_len", "max_req_input_len"))
    if (version or "").startswith("0."):
        # Before 1.0 the prompt limit is exclusive, and a total above the KV cache is served, with less output.
        total, prompt = None, prompt and prompt - 1
    path = as_text(server.get("tokenizer_path") or model.get("tokenizer_path") or model.get("model_path"))
    return updated(
        _with_tokenizer(known, tokenizer_source(path, as_text(server.get("revision")))),
        engine_version=version,
        context_length=total,
        max_prompt_tokens=prompt,
        reserved_tokens=_speculative_reserve(server),
        model_type=untrusted.word(model.get("model_type")),
    )


def _speculative_reserve(server: Json) -> int | None:
    if not as_text(server.get("speculative_algorithm")).upper().startswith("EAGLE"):
        return None
    keys = ("speculative_eagle_topk", "speculative_num_steps", "speculative_num_draft_tokens")
    top_k, steps, drafts = (untrusted.tokens(server.get(key)) or 0 for key in keys)
    return untrusted.tokens(max(top_k * steps, drafts))


async def _llama_cpp(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    props = await ask.optional_page("/props")
    return updated(
        known,
        engine_version=untrusted.word(props.get("build_info")),
        context_length=untrusted.tokens(as_object(props.get("default_generation_settings")).get("n_ctx")),
        chat_template=untrusted.template(props.get("chat_template")),
    )


async def _tgi(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    info = await ask.optional_page("/info")
    if not (total := untrusted.tokens(info.get("max_total_tokens"))):
        return known
    return updated(
        known,
        engine=Engine.TGI,
        engine_version=untrusted.word(info.get("version")),
        names=known.names or untrusted.names([info.get("model_id")]),
        context_length=total,
        max_prompt_tokens=untrusted.tokens(info.get("max_input_tokens") or info.get("max_input_length")),
        tokenizer=tokenizer_source(as_text(info.get("model_id")), as_text(info.get("model_sha"))),
    )


async def _ollama(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    if not (version := untrusted.word((await ask.optional_page("/api/version")).get("version"))):
        return known
    # Each model has a limit of its own, and a guard has room for one.
    limit = await _ollama_limit(ask, known.names[0], known.context_length) if len(known.names) == 1 else None
    names = untrusted.names(name for tagged in known.names for name in (tagged, tagged.removesuffix(":latest")))
    found = {"engine": Engine.OLLAMA, "engine_version": version, "names": names, "context_length": limit}
    return known.model_copy(update=found)


async def _ollama_limit(ask: Asker, name: str, default: int | None) -> int | None:
    for loaded in as_objects((await ask.optional_page("/api/ps")).get("models")):
        if loaded.get("name") == name and (limit := untrusted.tokens(loaded.get("context_length"))):
            return limit
    shown = await ask.optional_page("/api/show", {"model": name})
    own = re.search(r"^num_ctx +(\d+)$", as_text(shown.get("parameters")), re.MULTILINE)
    limit, info = untrusted.tokens(own[1]) if own else default, as_object(shown.get("model_info"))
    trained = untrusted.tokens(info.get(f"{as_text(info.get('general.architecture'))}.context_length"))
    return min(limit, trained) if limit and trained else limit


async def _djl(ask: Asker, known: ModelPolicy) -> ModelPolicy:
    listed = as_objects((await ask.optional_page("/models")).get("models"))
    return updated(known, engine=Engine.DJL) if any("modelName" in model for model in listed) else known


READERS: dict[Engine | None, Callable[[Asker, ModelPolicy], Awaitable[ModelPolicy]]] = {
    Engine.VLLM: _vllm,
    Engine.SGLANG: _sglang,
    Engine.LLAMA_CPP: _llama_cpp,
    Engine.TENSORRT_LLM: _version,
    Engine.TGI: _tgi,
    Engine.OLLAMA: _ollama,
    Engine.DJL: _djl,
}
