"""What each engine's file fills in.

Each value is read from the engine's source, for vLLM from 0.12, and SGLang 0.5.9 to 0.5.23 and 1.0.1. What fits on
llama.cpp is read from its documentation. TensorRT-LLM's values come from single files of no one release, and are the
least certain.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engines.conversation import (
    Conversation,
    Template,
    ToolForm,
    is_plain,
    media_in,
)

Question = tuple[str, Json]
"""A route of the engine's that counts tokens, and the body to send it."""

_SAFE_TO_BATCH = frozenset(
    (
        *("model", "messages", "prompt", "n", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
        *("temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "ignore_eos", "logit_bias"),
        *("frequency_penalty", "presence_penalty", "repetition_penalty", "response_format", "structured_outputs"),
        *("user", "metadata", "store", "priority", "request_id", "cache_salt", "prompt_cache_key"),
    )
)
"""Fields that choose tokens or label a request, and have no say in how tokens become events.

Tools and reasoning bring in parsers, some of which lose text in larger chunks. A stop string makes the engine hold back
its first characters, which would then wait for a whole chunk.
"""


class Prefill(Enum):
    """What an engine does with the last message of a chat that it is asked to continue."""

    TEMPLATED = auto()
    """It gives it to the template, which may change it."""
    APPENDED = auto()
    """It appends its text to the rendered prompt."""
    COMPOSED = auto()
    """It appends its reasoning and its text, with marks that it has worked out from the template."""


@dataclass(frozen=True)
class Profile(ABC):
    """How one version of an engine budgets a request, renders it, and can be asked to count it."""

    engine: Engine
    since: tuple[int, ...] = ()
    """The first version that behaves like this."""

    total_reserve: int = 0
    """Prompt and output together must leave this much of the window."""
    prompt_reserve: int = 0
    """The prompt alone must leave this much."""
    clamp_margin: int = 0
    """What a clamp leaves spare, where the engine's back ends differ by a BOS."""
    serves_with_room: int | None = None
    """With this much room, it lowers an output limit that does not fit, instead of failing. None: never."""
    serves_above_window: bool = True
    """It also lowers a limit that is above the whole window."""
    default_output: Mapping[str, int] = field(default_factory=dict, hash=False)
    """The output limit of a request that sets none, by API. On other APIs it gets the rest of the window."""
    limit_fields: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
    """The output limits that it reads on OpenAI's chat and completions routes."""
    cuts_prompts: bool = False
    """It may drop part of a prompt without saying so."""
    serves_long_embeddings: bool = False
    """It may chunk or cut an embedding's input that is longer than the window, and does not tell us whether it will."""
    takes_own_window: bool = False
    """A request can set the size of its window."""
    reports_tokens: bool = True
    """Its `usage` gives the tokens of the whole prompt."""
    busy_route: str | None = None
    """A GET that answers 200 while the engine works, even when it has no room for another request."""
    answers_while_busy: str | None = None
    """A GET that its server answers without the model, in a process or thread that no request can hold up.

    Other servers may block while they work, or spend all their threads on queued requests, and then seem frozen.
    """
    takes_probes: bool = True
    """False where a request of ours would wait behind the caller's, or make the engine reload its model."""
    continues: tuple[str, ...] = ()
    """The APIs on which it can go on with a text that another replica began."""
    prefill: Prefill = Prefill.APPENDED

    batches: tuple[str, ...] = ()
    """The APIs on which a request's `stream_interval` gets several tokens a chunk."""
    batching_flag: str | None = None
    """The server's own setting that does so for every request."""

    recorded: bool = True
    """False for versions older than those whose handling of unusual messages is known."""
    tool_form: ToolForm = ToolForm.KNOWN_KEYS
    own_renderers: tuple[str, ...] = ()
    """Prefixes of the model types whose chat template the engine does not use."""
    uses_chat_template: bool = True
    tokenizer_as_file: bool = False
    """It splits text as tokenizer.json says, where transformers would build something else."""
    bare_jinja: bool = False
    """It renders templates without trimming the white space around blocks."""
    adds_special_tokens: bool = True
    """It gives a raw prompt the tokenizer's special tokens, such as a BOS."""
    tries_bare_tools: bool = False
    """If the template refuses the tools, it tries again with only their `function` objects."""
    can_count: bool = False
    """It has a route that counts tokens."""
    chat_count_route: str = "/tokenize"

    def may_batch(self, api: str, body: Json) -> bool:
        if api not in self.batches or "stream_interval" in body or body.get("n") not in (None, 1):
            return False
        return all(body[name] in (None, []) for name in body.keys() - _SAFE_TO_BATCH)

    def template_name(self, body: Json, names: list[str]) -> str:
        """Which of a tokenizer's chat templates it uses."""
        wanted = ("tool_use", "default") if body.get("tools") else ("default",)
        return next((name for name in wanted if name in names), names[0])

    @abstractmethod
    def conversation(self, chat: Chat, template: Template) -> Conversation:
        """What the engine hands to the template. It may raise anything on a malformed request."""

    def doubt(self, chat: Chat, template: Template) -> str:
        """Why the engine may render this chat in another way than we do. Empty when it will not."""
        known = self.recorded or is_plain(chat.body | {"tools": None}, template)
        return "" if known else f"this version of {self.engine} is known only for plain text and tools"

    def with_bos(self, rendered: str, bos: str, tokenizer_adds_bos: bool) -> str:
        """The template's output, once the engine has added or removed a leading BOS."""
        return rendered

    def question_about_text(self, text: Text) -> Question | None:
        return "/tokenize", {"prompt": text.text, "add_special_tokens": text.add_special_tokens}

    def question_about_chat(self, chat: Chat, body: Json) -> Question | None:
        """None where the answer would not be this very request's count. `body` is as the client sent it."""
        if media_in(chat.body):
            return None
        if chat.api == "messages":
            return "/v1/messages/count_tokens", body
        unstreamed = {key: value for key, value in body.items() if not key.startswith("stream")}
        return (self.chat_count_route, unstreamed) if chat.api == "chat" else None

    def follow_up(self, answer: Json) -> Question | None:
        """A second question, where the answer to the first is not yet a count."""
        return None
