"""OpenAI's `/v1/chat/completions`."""

from inferenceguard_filters.answers.update import Update
from inferenceguard_filters.answers.view import Answer
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.base import Dialect, UnreadableError
from inferenceguard_filters.dialects.choices import read_choices
from inferenceguard_filters.jsontext import Json, as_count
from inferenceguard_filters.request import Chat, Request

_LIMITS = ("max_completion_tokens", "max_tokens")


class ChatCompletions(Dialect):
    name = "chat"
    path = "/v1/chat/completions"

    def read_request(self, body: Json) -> Request:
        if not isinstance(body.get("messages"), list):
            raise UnreadableError
        limit = next((body[key] for key in _LIMITS if body.get(key) is not None), None)
        return Request(
            (Chat(body),),
            max_tokens=as_count(limit),
            min_tokens=as_count(body.get("min_tokens")),
            truncates=body.get("truncate_prompt_tokens") is not None,
            expects=expectations.of_chat(body, stream=bool(body.get("stream"))),
        )

    def with_max_tokens(self, body: Json, max_tokens: int) -> Json:
        given = [key for key in _LIMITS if body.get(key) is not None]
        return body | dict.fromkeys(given or ["max_tokens"], max_tokens)

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        return read_choices(event, so_far)
