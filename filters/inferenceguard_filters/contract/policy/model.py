"""What is known of the served model, and what to do when a request does not fit it."""

from enum import StrEnum

from inferenceguard_filters.contract.frozen import Frozen


class Engine(StrEnum):
    VLLM = "vLLM"
    SGLANG = "SGLang"
    DJL = "DJL"
    NEMO = "NeMo"
    TGI = "TGI"
    TENSORRT_LLM = "TensorRT-LLM"
    LLAMA_CPP = "llama.cpp"
    OLLAMA = "Ollama"
    GENERIC = "Generic"


class OnOverflow(StrEnum):
    AUTO = "Auto"
    REJECT = "Reject"
    CLAMP = "Clamp"


class ModelPolicy(Frozen):
    names: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()
    """Those that the replicas list, and that the guard's own `names` leave out."""
    adapters: tuple[str, ...] = ()
    """The listed names that the engine gives as adapters. Any others may be aliases of the base model."""
    tokenizer: str | None = None
    """A hub id with an optional `@revision`, or an absolute folder."""
    chat_template: str | None = None
    context_length: int | None = None
    engine: Engine | None = None
    """None until a replica has answered."""
    engine_version: str | None = None
    max_prompt_tokens: int | None = None
    """The longest prompt that the engine takes, where it has a limit below the window."""
    reserved_tokens: int = 0
    """What the engine keeps of the window for itself, as SGLang does for speculative decoding."""
    truncates: bool = False
    """The engine was told to cut a request that does not fit, and to serve it."""
    model_type: str | None = None
    """As in the model's config.json. Left out, it is read from beside the tokenizer."""
    speculates: bool = False
    """Some replica uses speculative decoding, or may."""
    adds_threads: bool = False
    """Its server starts a thread for a connection when it has none free."""
    sampling_flags: dict[str, float] | None = None
    """The default sampling settings that the engine's flags put in place of the model's own."""

    @property
    def listed_names(self) -> tuple[str, ...]:
        return self.names + self.other_names

    def listed_name(self, asked: str) -> str:
        """The model that a request asks for, fit for logs and labels: a listed name or "", never the client's text."""
        names = self.listed_names
        if asked in names:
            return asked
        # Most engines with one model serve it under any name. For vLLM, another name is an adapter yet to be listed.
        means_first = not asked or (len(names) == 1 and self.engine is not Engine.VLLM)
        return names[0] if names and means_first else ""


class BudgetPolicy(Frozen):
    on_overflow: OnOverflow = OnOverflow.AUTO
    min_output_tokens: int = 16
    max_output_tokens: int | None = None
