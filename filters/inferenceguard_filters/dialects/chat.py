"""OpenAI's `/v1/chat/completions`."""

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, UnreadableError
from inferenceguard_filters.dialects.choices import read_choices
from inferenceguard_filters.dialects.request import Chat, Request, TokenIds, limits_in
from inferenceguard_filters.dialects.update import Update


class ChatCompletions(Dialect):
    name = "chat"
    path = "/v1/chat/completions"

    def read_request(self, body: Json) -> Request:
        if not isinstance(body.get("messages"), list):
            raise UnreadableError
        # vLLM and SGLang each have a field of token ids that replaces the messages.
        ids = body.get("input_ids") or as_object(body.get("kv_transfer_params")).get("prompt_token_ids")
        return Request(
            (TokenIds(len(ids)) if isinstance(ids, list) else Chat(body),),
            limits=limits_in(body, "n_predict", "max_completion_tokens", "max_tokens"),
            choices=as_count(body.get("n")) or 1,
            min_tokens=as_count(body.get("min_tokens")),
            truncates=body.get("truncate_prompt_tokens") is not None,
            expects=expectations.of_chat(body, stream=bool(body.get("stream"))),
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        return read_choices(event, so_far)
