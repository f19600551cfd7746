"""Picks the engine's rules and the template for a chat, and says where the result is in doubt."""

from inferenceguard_filters.contract.jsontext import Json, as_object
from inferenceguard_filters.counting import sglang, vllm
from inferenceguard_filters.counting.conversation import Conversation, media_in, parts_of
from inferenceguard_filters.counting.templates import Template, render
from inferenceguard_filters.counting.vocabulary import Vocabulary
from inferenceguard_filters.dialects.as_chat import BILLING_HEADER
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engines import Profile, Rendering

_OPTIONS = ("tools", "functions", "documents", "chat_template_kwargs", "reasoning_effort", "reasoning", "thinking")
_SWITCHES = ("continue_final_message", "add_special_tokens")


class Renderer:
    def __init__(self, vocabulary: Vocabulary, template: str | None, profile: Profile, model_type: str | None) -> None:
        """Raises jinja2.TemplateSyntaxError."""
        self.special_tokens = vocabulary.special_tokens
        self._profile, self._adds_bos = profile, vocabulary.adds_bos
        texts = {"default": template} if template else vocabulary.templates
        self.templates = {name: Template(text, profile.rendering is Rendering.MEGATRON) for name, text in texts.items()}
        self.doubt = self._standing_doubt((model_type or "", vocabulary.model_type))
        """Why no chat is counted exactly. Empty if some are."""

    def prepare(self, chat: Chat) -> tuple[Template, Conversation]:
        """Raises anything at all on a malformed request."""
        template = self._template(chat.body)
        rules = sglang if self._profile.rendering is Rendering.SGLANG else vllm
        conversation = rules.prepare(chat, template, self._profile)
        if self._profile.rendering not in (Rendering.VLLM, Rendering.SGLANG):
            self._as_sent(chat, conversation)
        conversation.doubt = self.doubt or conversation.doubt or self._doubt(chat, template)
        return template, conversation

    def render(self, template: Template, conversation: Conversation) -> str:
        try:
            text = render(template.compiled, conversation, self.special_tokens)
        except Exception:
            if self._profile.rendering is not Rendering.SGLANG or not conversation.tools:
                raise
            conversation.tools = [tool["function"] for tool in conversation.tools]
            text = render(template.compiled, conversation, self.special_tokens)
        bos = self.special_tokens.get("bos_token", "")
        if self._profile.rendering is Rendering.LLAMA_CPP and self._adds_bos:
            return bos + text.removeprefix(bos)
        while self._profile.rendering is Rendering.MEGATRON and bos and text.startswith(bos):
            text = text.removeprefix(bos)
        return text

    def _template(self, body: Json) -> Template:
        first = next(iter(self.templates.values()))
        if self._profile.rendering is Rendering.SGLANG:
            return first
        default = self.templates.get("default", first)
        return self.templates.get("tool_use", default) if body.get("tools") else default

    def _as_sent(self, chat: Chat, conversation: Conversation) -> None:
        """Other engines leave a string a string, and add no tokens of their own."""
        conversation.add_special_tokens = False
        for sent, message in zip(chat.body["messages"], conversation.messages, strict=False):
            if isinstance(sent.get("content"), str) and sent["role"] == message["role"]:
                message["content"] = sent["content"]

    def _standing_doubt(self, model_types: tuple[str, str]) -> str:
        engine = self._profile.engine
        if self._profile.rendering is Rendering.UNKNOWN:
            return f"{engine} renders chats with templates of its own"
        if own := next((kind for kind in model_types if kind.startswith(self._profile.own_renderers)), None):
            return f"engines render {own} models without their chat template"
        return "" if self.templates else "the tokenizer has no chat template"

    def _doubt(self, chat: Chat, template: Template) -> str:
        body, profile = chat.body, self._profile
        if not chat.complete:
            return "the engine adds stored or converted input"
        if media_in(body):
            return "the engine decides how many tokens media take"
        if body.get("chat_template") or as_object(body.get("chat_template_kwargs")).get("chat_template"):
            return "the request brings its own template, which is never rendered here"
        if profile.rendering is Rendering.LLAMA_CPP and "enable_thinking" in template.text:
            return "llama.cpp sets enable_thinking itself"
        if profile.rendering is Rendering.SGLANG and chat.api != "chat":
            return "SGLang converts this API in its own way"
        if profile.rendering in (Rendering.VLLM, Rendering.SGLANG):
            known = profile.recorded or _is_plain(body | {"tools": None}, template)
            return "" if known else f"this version of {profile.engine} is known only for plain text and tools"
        return "" if _is_plain(body, template) else f"only plain text is known for a {profile.engine} engine"


def _is_plain(body: Json, template: Template) -> bool:
    """Whether engines agree on it: turns of one text each, ending in the user's."""
    if any(body.get(key) for key in _OPTIONS + _SWITCHES) or body.get("add_generation_prompt") is False:
        return False
    for message in body["messages"]:
        content = message.get("content")
        one_text = isinstance(content, str) or (len(parts_of(content)) == 1 and not template.sglang_gives_parts)
        extras = any(value for key, value in message.items() if key not in ("role", "content"))
        if message["role"] not in ("system", "user", "assistant") or not one_text or extras:
            return False
        if message["role"] == "system" and BILLING_HEADER in text_of(content):
            return False
    return bool(body["messages"][-1]["role"] != "assistant")
