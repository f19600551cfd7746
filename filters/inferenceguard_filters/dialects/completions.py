"""OpenAI's `/v1/completions`."""

from inferenceguard_filters.contract.jsontext import Json, as_count
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, read_prompts
from inferenceguard_filters.dialects.choices import read_choices
from inferenceguard_filters.dialects.request import Request, limits_in
from inferenceguard_filters.dialects.update import Update


class Completions(Dialect):
    name = "completions"
    path = "/v1/completions"

    def read_request(self, body: Json) -> Request:
        complete = not (body.get("suffix") or body.get("prompt_embeds"))
        prompts = read_prompts(body.get("prompt"), body.get("add_special_tokens") is not False, complete=complete)
        return Request(
            prompts,
            limits=limits_in(body, "n_predict", "max_tokens"),
            choices=as_count(body.get("n")) or 1,
            min_tokens=as_count(body.get("min_tokens")),
            truncates=body.get("truncate_prompt_tokens") is not None,
            expects=expectations.of_text(prompts, body, stream=bool(body.get("stream"))),
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        return read_choices(event, so_far)
