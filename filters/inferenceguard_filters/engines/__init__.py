"""How each engine renders a request and budgets it, as data. docs/engines.md says how each row is known."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from inferenceguard_filters.contract.policy.model import Engine


class Rendering(Enum):
    """Whose rules turn messages into a prompt."""

    VLLM = auto()
    SGLANG = auto()
    PLAIN = auto()
    """The chat template, on which engines agree only for plain text."""
    LLAMA_CPP = auto()
    """As PLAIN, with one BOS if the vocabulary asks for it, and thinking switched by the server."""
    MEGATRON = auto()
    """As PLAIN, in Jinja without block trimming, and with no leading BOS."""
    UNKNOWN = auto()


class ToolForm(Enum):
    """How a tool is dumped. Templates print it as JSON, so key order and added keys change the count."""

    KNOWN_KEYS = auto()
    EXTRA_KEYS = auto()
    """Unknown keys of the client's survive."""
    CLIENT_ORDER = auto()
    STRICT_ALWAYS = auto()
    """`"strict": false` is added."""


@dataclass(frozen=True, slots=True)
class Profile:
    engine: Engine
    rendering: Rendering = Rendering.PLAIN
    recorded: bool = True
    """False for versions older than those whose handling of unusual messages is known."""
    tool_form: ToolForm = ToolForm.KNOWN_KEYS
    dumps_null_defer_loading: bool = False
    own_renderers: tuple[str, ...] = ()
    """Prefixes of the model types whose chat template the engine does not use."""
    tokenizer_as_file: bool = False
    """It splits text as tokenizer.json says, where transformers would build something else."""

    total_reserve: int = 0
    """Prompt and output together must leave this much of the window."""
    prompt_reserve: int = 0
    """The prompt alone must leave this much."""
    clamp_margin: int = 0
    """What a clamp leaves spare, where the engine's back ends differ by a BOS."""
    serves_with_room: int | None = None
    """With this much room, it lowers an output limit that does not fit, instead of failing. None: never."""
    serves_above_window: bool = True
    """It does so even for a limit above the whole window."""
    default_output: Mapping[str, int] = field(default_factory=dict, hash=False)
    """By API. Elsewhere a request with no limit gets the rest of the window."""
    limit_fields: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
    """Those that it reads on OpenAI's chat and completions routes."""
    cuts_prompts: bool = False
    """It may drop part of a prompt without saying so."""
    reports_tokens: bool = True
    """Its `usage` counts tokens."""
    busy_route: str | None = None
    """A GET that answers 200 while the engine works, even when it has no room for another request."""
    takes_probes: bool = True
    """False where a request of ours would wait behind the caller's, or make the engine reload its model."""


_VLLM_RENDERERS = ("gpt_oss", "mistral_common", "deepseek_v32", "deepseek_v4", "kimi_k3", "inkling", "cohere", "hy_v4")
_SGLANG_RENDERERS = ("mistral_common", "deepseek_v32", "deepseek_v4", "kimi_k3", "inkling", "ernie5", "ergo")

# Each row holds from its version on, and changes the row before it.
_VLLM = Profile(
    Engine.VLLM,
    Rendering.VLLM,
    recorded=False,
    tool_form=ToolForm.EXTRA_KEYS,
    own_renderers=_VLLM_RENDERERS,
    default_output={"completions": 16},
)
_VLLM_30 = replace(_VLLM, recorded=True, tool_form=ToolForm.KNOWN_KEYS)
_VLLM_32 = replace(_VLLM_30, serves_with_room=1, serves_above_window=False)
_SGLANG = Profile(
    Engine.SGLANG,
    Rendering.SGLANG,
    recorded=False,
    tool_form=ToolForm.STRICT_ALWAYS,
    own_renderers=_SGLANG_RENDERERS,
    tokenizer_as_file=True,
    total_reserve=1,
    prompt_reserve=7,
    busy_route="/health_generate",
    default_output={"completions": 16, "sglang_generate": 128},
)
_SGLANG_11 = replace(_SGLANG, total_reserve=0)
_SGLANG_12 = replace(_SGLANG_11, dumps_null_defer_loading=True)
_SGLANG_23 = replace(_SGLANG_12, tool_form=ToolForm.CLIENT_ORDER)
_SGLANG_1 = replace(_SGLANG_23, recorded=True, dumps_null_defer_loading=False, prompt_reserve=6)
_VERSIONS: dict[Engine, dict[tuple[int, ...], Profile]] = {
    Engine.VLLM: {(): _VLLM, (0, 30): _VLLM_30, (0, 32): _VLLM_32},
    Engine.SGLANG: {
        (): _SGLANG,
        (0, 5, 11): _SGLANG_11,
        (0, 5, 12): _SGLANG_12,
        (0, 5, 23): _SGLANG_23,
        (1,): _SGLANG_1,
    },
}

# Also what holds when the version is unknown: the newest rendering, and no promise that an overflow is served.
_PROFILES = (
    _VLLM_30,
    _SGLANG_1,
    Profile(
        Engine.DJL,
        cuts_prompts=True,
        own_renderers=_VLLM_RENDERERS,
        default_output={"completions": 16, "text_generation": 30},
    ),
    Profile(
        Engine.NEMO,
        Rendering.MEGATRON,
        clamp_margin=1,
        default_output={"chat": 512, "completions": 256},
        limit_fields=("max_tokens",),
        reports_tokens=False,
    ),
    Profile(Engine.TGI, tokenizer_as_file=True, serves_with_room=1024),
    Profile(Engine.TENSORRT_LLM, own_renderers=("gpt_oss",), serves_with_room=1),
    Profile(
        Engine.LLAMA_CPP,
        Rendering.LLAMA_CPP,
        own_renderers=("gpt_oss",),
        tokenizer_as_file=True,
        serves_with_room=1,
        limit_fields=("n_predict", "max_completion_tokens", "max_tokens"),
    ),
    Profile(
        Engine.OLLAMA,
        Rendering.UNKNOWN,
        busy_route="/api/ps",
        takes_probes=False,
        cuts_prompts=True,
        tokenizer_as_file=True,
        serves_with_room=1,
        limit_fields=("max_tokens",),
    ),
    Profile(Engine.GENERIC, own_renderers=("gpt_oss", "deepseek_v32", "deepseek_v4")),
)
_BY_ENGINE = {profile.engine: profile for profile in _PROFILES}

USUAL_DEFAULT_OUTPUT = {"completions": 16, "text_generation": 30, "sglang_generate": 128}
"""What an unknown engine may well apply. A ceiling must not raise it, but nothing is refused on its account."""


@functools.lru_cache(maxsize=256)
def profile_for(engine: Engine | None, version: str | None = None) -> Profile:
    engine = engine or Engine.GENERIC
    found = re.match(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?", version or "")
    number = tuple(int(part or 0) for part in found.groups()) if found else ()
    # Builds from source call themselves 0.0.0 or 0.1.dev, whatever their age.
    if engine not in _VERSIONS or number < (0, 2):
        return _BY_ENGINE[engine]
    return _VERSIONS[engine][max(since for since in _VERSIONS[engine] if since <= number)]
