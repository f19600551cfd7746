"""Upper bounds that the event loop can work out with no template and no tokenizer.

A chat's shape is the chat with each message's text taken out. A counting process proves, once for each shape, how
long its prompt can be in terms of those texts (see `proof`). Applications send few shapes, and send them often.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import orjson

from inferenceguard_filters.counting.vocabulary import Expansion
from inferenceguard_filters.dialects.request import Chat, Prompt, Text

FIRST_MARK = 0x10F000
"""From here, in a private use plane, one character stands for each text."""
MAX_TEXTS = 128
_MAX_SHAPES = 2048
_RENDERED_FIELDS = (
    *("tools", "tool_choice", "functions", "documents", "chat_template", "chat_template_kwargs", "response_format"),
    *("add_generation_prompt", "continue_final_message", "add_special_tokens"),
    *("reasoning_effort", "reasoning", "thinking"),
)


@dataclass(frozen=True, slots=True)
class Shape:
    chat: Chat
    texts: list[str]
    key: bytes


@dataclass(frozen=True, slots=True)
class Proof:
    fixed: int
    """The most tokens that the prompt has besides its texts."""
    copies: tuple[int, ...]
    """How often it holds each text."""
    absent: tuple[str, ...]
    """It holds only for texts with none of these in them, because the template looks for them."""

    def bound(self, texts: list[str], expansion: Expansion) -> int | None:
        joined = "".join(texts)
        if any(needle in joined for needle in self.absent):
            return None
        return self.fixed + sum(copies * expansion.weigh(text) for copies, text in zip(self.copies, texts, strict=True))


def text_bound(prompt: Chat | Text, expansion: Expansion | None) -> int | None:
    """None for a chat, and for text that the engine adds to."""
    if expansion and isinstance(prompt, Text) and prompt.complete:
        return expansion.weigh(prompt.text) + expansion.extra
    return None


def shape_of(chat: Prompt) -> Shape | None:
    """None for a raw prompt, and for a chat whose shape is unlikely to come again, such as one with tool calls."""
    if not isinstance(chat, Chat):
        return None
    texts: list[str] = []

    def mark(text: Any) -> Any:
        # Blank text stays in the shape, so that a mark is true in every test, trimmed or not.
        if not isinstance(text, str) or not text or text.isspace():
            return text
        texts.append(text)
        return chr(FIRST_MARK + min(len(texts), MAX_TEXTS) - 1)

    messages: list[dict[str, Any]] = []
    for message in chat.body["messages"]:
        if not isinstance(message, dict) or message.get("tool_calls") or len(messages) >= MAX_TEXTS:
            return None
        content = message.get("content")
        if isinstance(content, list):
            if not all(isinstance(part, dict) and "text" in part for part in content):
                return None
            content = [part | {"text": mark(part["text"])} for part in content]
        messages.append(message | {"content": mark(content)})
    body = {key: chat.body[key] for key in _RENDERED_FIELDS if key in chat.body} | {"messages": messages}
    try:
        key = hashlib.sha256(orjson.dumps([chat.api, body])).digest()
    except TypeError:
        return None
    return Shape(Chat(body, chat.api), texts, key) if chat.complete and len(texts) <= MAX_TEXTS else None


class Proofs(dict[bytes, Proof | None]):
    """By the key of a shape. None where there is no proof to be had."""

    def learn(self, key: bytes, proof: Proof | None) -> None:
        if len(self) >= _MAX_SHAPES:
            del self[next(iter(self))]
        self[key] = proof
