"""How each engine is started, and what its flags and variables mean."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_operator.workloads.launch import Launch, Setting

_VLLM_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}
_SGLANG_UNITS = {"k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_NEMO_DEFAULT_LIMIT = 4096


@dataclass(frozen=True)
class Limit:
    tokens: int
    setting: str


@dataclass(frozen=True)
class Reading:
    limit: Limit | None = None
    names: tuple[str, ...] = ()
    tokenizer: str | None = None
    chat_template: str | None = None


@dataclass(frozen=True)
class Launcher:
    engine: Engine
    program: str
    """A pattern for the file or module that starts it."""
    image: str
    """A pattern for the last part of the image's name, for when its entrypoint hides the program."""
    read: Callable[[Launch], Reading]
    subcommand: str | None = None


def _limit(setting: Setting | None, units: Mapping[str, int] | None = None) -> Limit | None:
    found = re.fullmatch(r"([0-9]{1,10}(\.[0-9]{1,9})?)([A-Za-z]*)", (setting.text or "").strip()) if setting else None
    if not setting or not found:
        return None
    unit = (units or {}).get(found[3], 0) if found[3] else 1
    if found[2] and unit % 1000:  # Only decimal units take a fraction.
        return None
    tokens = int(Decimal(found[1]) * unit)
    return Limit(tokens, setting.name) if 0 < tokens < 2**31 else None


def _tokenizer(launch: Launch, flags: tuple[str, ...], model: str | None, revisions: tuple[str, ...]) -> str | None:
    source = launch.text(*flags) if launch.setting(*flags) else model
    revision = next(filter(None, map(launch.text, revisions)), None)
    return tokenizer_source(source, revision)


def tokenizer_source(source: str | None, revision: str | None = None) -> str | None:
    """A hub id or an absolute folder. A bucket, a GGUF file and a relative path are of no use outside the engine."""
    if not source or len(source) > 400 or source.endswith((".gguf", ".nemo")):
        return None
    if cached := re.fullmatch(r"/.*/models--([^/]+)/snapshots/([0-9a-f]{40})/?", source):
        # vLLM names the folder in its own hub cache, which says what to fetch.
        source, revision = cached[1].replace("--", "/"), cached[2]
    if re.fullmatch(r"/[\w./@+=-]*", source, re.ASCII) and ".." not in source:
        return source
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source, re.ASCII):
        return None
    return f"{source}@{revision}" if revision and re.fullmatch(r"\w[\w./-]{0,99}", revision, re.ASCII) else source


def _names(setting: Setting | None, default: str | None = None) -> tuple[str, ...]:
    return setting.values if setting else (default,) if default else ()


def _jinja(text: str | None) -> str | None:
    """The flag also takes a file or a built-in name, which only the engine can read."""
    return text if text and "{{" in text else None


def _vllm(launch: Launch) -> Reading:
    # The name and the tokenizer follow the model only if nothing out of sight sets them.
    hidden = launch.setting("--config") or launch.may_hide_flags
    model = None if hidden else launch.positional or launch.text("--model")
    return Reading(
        _limit(launch.setting("--max-model[-len]"), _VLLM_UNITS),
        _names(launch.setting("--served[-model-name]"), model),
        _tokenizer(launch, ("--tokenizer",), model, ("--tokenizer-revision", "--revision")),
        _jinja(launch.text("--chat-template")),
    )


def _sglang(launch: Launch) -> Reading:
    hidden = launch.setting("--config") or launch.may_hide_flags
    model = None if hidden else launch.text("--model-p[ath]", "--model") or launch.positional
    limit = _limit(launch.setting("--context[-length]"), _SGLANG_UNITS)
    cache = _limit(launch.setting("--max-total[-tokens]"), _SGLANG_UNITS)
    return Reading(
        cache if limit and cache and cache.tokens < limit.tokens else limit,
        _names(launch.setting("--served[-model-name]"), model)[:1],
        _tokenizer(launch, ("--tokenizer-p[ath]",), model, ("--revision",)),
    )


def _djl(launch: Launch) -> Reading:
    model = launch.text("OPTION_MODEL_ID", "HF_MODEL_ID")
    return Reading(
        _limit(launch.setting("OPTION_MAX_MODEL_LEN", "OPTION_N_POSITIONS"), _VLLM_UNITS),
        _names(launch.setting("OPTION_SERVED_MODEL_NAME")),
        _tokenizer(launch, ("OPTION_TOKENIZER",), model, ("OPTION_REVISION", "HF_REVISION")),
        _jinja(launch.text("OPTION_CHAT_TEMPLATE")),
    )


def _nemo(launch: Launch) -> Reading:
    setting = launch.setting("--inference_max_seq[_length]", "-imsl")
    is_default = not setting and launch.setting("--megatron_checkpoint") and not launch.may_hide_flags
    default = Limit(_NEMO_DEFAULT_LIMIT, "the default of --inference_max_seq_length") if is_default else None
    return Reading(
        _limit(setting) or default,
        _names(launch.setting("--model_id")),
        tokenizer_source(launch.text("--model_path")),
    )


def _tgi(launch: Launch) -> Reading:
    # TGI serves its one model under any name.
    return Reading(
        _limit(launch.setting("--max-total-tokens", "MAX_TOTAL_TOKENS")),
        tokenizer=tokenizer_source(launch.text("--model-id", "MODEL_ID"), launch.text("--revision", "REVISION")),
    )


def _tensorrt_llm(launch: Launch) -> Reading:
    return Reading(
        _limit(launch.setting("--max_seq_len")),
        _names(launch.setting("--served_model_name"))[:1],
        _tokenizer(launch, ("--tokenizer",), launch.positional, ("--revision",)),
        _jinja(launch.text("--chat_template")),
    )


def _llama_cpp(launch: Launch) -> Reading:
    limit = _limit(launch.setting("--ctx-size", "-c", "LLAMA_ARG_CTX_SIZE"))
    slots = _limit(launch.setting("--parallel", "-np", "LLAMA_ARG_N_PARALLEL"))
    unified = launch.setting("--kv-unified", "-kvu") or launch.text("LLAMA_ARG_KV_UNIFIED") in ("1", "true", "on")
    if limit and slots and not unified:
        limit = Limit(max(1, limit.tokens // slots.tokens), limit.setting)
    aliases = (launch.text("--alias", "-a", "LLAMA_ARG_ALIAS") or "").split(",")
    return Reading(_limit(launch.setting("--kv-unified-per-slot")) or limit, tuple(filter(None, aliases)))


def _ollama(launch: Launch) -> Reading:
    return Reading(_limit(launch.setting("OLLAMA_CONTEXT_LENGTH")))


LAUNCHERS = (
    Launcher(Engine.VLLM, r"vllm|vllm\.entrypoints\.cli\.main", r"vllm(-(openai|cpu|cuda|tpu).*)?", _vllm, "serve"),
    Launcher(Engine.VLLM, r"vllm\.entrypoints\.openai\.api_server", "", _vllm),
    Launcher(Engine.SGLANG, "sglang", "sglang", _sglang, "serve"),
    Launcher(Engine.SGLANG, r"sglang\.launch_server", "", _sglang),
    Launcher(Engine.DJL, "djl-serving", "djl-(serving|inference)", _djl),
    Launcher(Engine.NEMO, r"deploy_ray_(inframework|hf)\.py", "", _nemo),
    Launcher(Engine.TGI, "text-generation-launcher", "text-generation-inference|.*-tgi-inference", _tgi),
    Launcher(Engine.TENSORRT_LLM, "trtllm-serve", "", _tensorrt_llm),
    Launcher(Engine.LLAMA_CPP, "llama-server", r"llama\.cpp", _llama_cpp),
    Launcher(Engine.OLLAMA, "ollama", "ollama", _ollama, "serve"),
)
