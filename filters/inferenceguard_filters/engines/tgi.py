from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engines.base import Question
from inferenceguard_filters.engines.generic import Generic

_IMAGE_LINK = "!["
"""TGI fetches images that are linked in text, so it is never asked about such text."""


class Tgi(Generic):
    def question_about_text(self, text: Text) -> Question | None:
        return None if _IMAGE_LINK in text.text else ("/tokenize", {"inputs": text.text})

    def question_about_chat(self, chat: Chat, body: Json) -> Question | None:
        can_ask = chat.api == "chat" and _IMAGE_LINK not in str(chat.body["messages"])
        return super().question_about_chat(chat, body) if can_ask else None


PROFILE = Tgi(
    Engine.TGI,
    serves_with_room=1024,
    tokenizer_as_file=True,
    can_count=True,
    chat_count_route="/chat_tokenize",
    answers_while_busy="/v1/models",
)
