"""An engine of which we know only that it uses the chat template. Most other engines' profiles start from this one."""

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engines import vllm
from inferenceguard_filters.engines.base import Profile
from inferenceguard_filters.engines.conversation import (
    Conversation,
    Template,
    is_plain,
)

USUAL_DEFAULT_OUTPUT = {"completions": 16, "text_generation": 30, "sglang_generate": 128}
"""The limits that an unknown engine may well apply. A ceiling must not raise them, but they get nothing refused."""


class Generic(Profile):
    def conversation(self, chat: Chat, template: Template) -> Conversation:
        """As vLLM's, except that a string stays a string and no special tokens are added."""
        conversation = vllm.conversation(chat, template, self.tool_form)
        conversation.add_special_tokens = False
        for sent, message in zip(chat.body["messages"], conversation.messages, strict=False):
            if isinstance(sent.get("content"), str) and sent["role"] == message["role"]:
                message["content"] = sent["content"]
        return conversation

    def doubt(self, chat: Chat, template: Template) -> str:
        return "" if is_plain(chat.body, template) else f"only plain text is known for a {self.engine} engine"


PROFILE = Generic(Engine.GENERIC, own_renderers=("gpt_oss", "deepseek_v32", "deepseek_v4"))
