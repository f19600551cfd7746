"""Counts with transformers. Only worker processes import this: it is slow to load, and a template can run away."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.jsontext import Json, as_object, as_objects
from inferenceguard_filters.request import Chat, Prompt, Text


class Counter:
    def __init__(self, tokenizer: str, chat_template: str | None) -> None:
        name, _, revision = (tokenizer, "", "") if Path(tokenizer).is_absolute() else tokenizer.partition("@")
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name, revision=revision or None, trust_remote_code=False)
        self._template = chat_template

    def count(self, prompt: Prompt) -> int | None:
        """The exact count, or None where there is none to be had."""
        if isinstance(prompt, Text):
            return len(self._tokenizer.encode(prompt.text, add_special_tokens=prompt.add_special_tokens))
        if not isinstance(prompt, Chat):
            return prompt.count
        messages = as_objects(prompt.body["messages"])
        parts = [part for message in messages for part in as_objects(message.get("content"))]
        if not prompt.faithful or prompt.body.get("chat_template") or any("text" not in part for part in parts):
            return None
        options = {k: v for k, v in as_object(prompt.body.get("chat_template_kwargs")).items() if k != "chat_template"}
        text = self._tokenizer.apply_chat_template(
            [_normalised(message) for message in messages],
            tools=prompt.body.get("tools") or None,
            chat_template=self._template,
            add_generation_prompt=prompt.body.get("add_generation_prompt", True),
            continue_final_message=prompt.body.get("continue_final_message", False),
            tokenize=False,
            **options,
        )
        return len(self._tokenizer.encode(text, add_special_tokens=False))


def _normalised(message: Json) -> Json:
    message = message | {"content": text_of(message.get("content"))}
    for call in as_objects(message.get("tool_calls")):
        call["function"]["arguments"] = json.loads(call["function"].get("arguments") or "{}")
    return message
