from inferenceguard_filters.contract.jsontext import Json, as_text
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engines.base import Prefill, Question
from inferenceguard_filters.engines.conversation import (
    Template,
)
from inferenceguard_filters.engines.generic import Generic


class LlamaCpp(Generic):
    def doubt(self, chat: Chat, template: Template) -> str:
        if "enable_thinking" in template.text:
            return "llama.cpp sets enable_thinking itself"
        return super().doubt(chat, template)

    def with_bos(self, rendered: str, bos: str, tokenizer_adds_bos: bool) -> str:
        return bos + rendered.removeprefix(bos) if tokenizer_adds_bos else rendered

    def question_about_text(self, text: Text) -> Question | None:
        return "/tokenize", {"content": text.text, "add_special": True}

    def follow_up(self, answer: Json) -> Question | None:
        """Only its newest builds count a chat. All of them can render one, and then count the text."""
        prompt = as_text(answer.get("prompt"))
        return self.question_about_text(Text(prompt)) if prompt else None


PROFILE = LlamaCpp(
    Engine.LLAMA_CPP,
    serves_with_room=1,
    limit_fields=("n_predict", "max_completion_tokens", "max_tokens"),
    continues=("chat", "completions"),
    prefill=Prefill.COMPOSED,
    own_renderers=("gpt_oss",),
    tokenizer_as_file=True,
    can_count=True,
    chat_count_route="/apply-template",
)
