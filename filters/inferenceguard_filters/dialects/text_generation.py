"""The `inputs` and `parameters` API of TGI and of DJL."""

from typing import Any

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_text
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, error_text, finish_error, read_finish, read_prompts
from inferenceguard_filters.dialects.request import Request, limits_in
from inferenceguard_filters.dialects.update import Delta, EngineError, Update, Usage


class TextGeneration(Dialect):
    name = "text_generation"
    path = "/generate_stream"

    def read_request(self, body: Json) -> Request:
        prompts, parameters = read_prompts(body.get("inputs")), as_object(body.get("parameters"))
        expects = expectations.of_text(prompts, parameters, stream=bool(body.get("stream")))
        answers = 1 if expects.stream else len(prompts)  # This API has no place for `n` answers, or a stream's index.
        return Request(
            prompts,
            limits=limits_in(body, "max_tokens", "max_new_tokens", under="parameters"),
            choices=as_count(parameters.get("best_of") or parameters.get("n")) or 1,
            min_tokens=as_count(parameters.get("min_tokens")),
            truncates=bool(parameters.get("truncate")),
            may_be_embedding=not parameters and not body.get("stream"),
            expects=expects.model_copy(update={"prompts": answers, "choices": answers}),
        )

    def read_event(self, payload: Any, so_far: Answer) -> Update | None:
        return self.read_batch(payload, so_far) if isinstance(payload, list) else super().read_event(payload, so_far)

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        if "generated_text" not in event and "token" not in event:
            return None
        token, details = as_object(event.get("token")), as_object(event.get("details"))
        if token.get("id") in (-1, [-1]):
            return Update(error=EngineError("the generation failed"))
        # The last chunk of a stream repeats the whole text.
        whole = "" if so_far.chars else as_text(event.get("generated_text"))
        piece = "" if token.get("special") else as_text(token.get("text"))
        reason = details.get("finish_reason") or ("stop" if event.get("generated_text") is not None else None)
        usage = Usage(as_count(details.get("input_length")), as_count(details.get("generated_tokens")))
        return Update([Delta(text=whole or piece, finish=read_finish(reason))], usage, finish_error(reason))

    def error_body(self, fault: Fault, request_id: str = "") -> Json:
        return {"error": error_text(fault, request_id), "error_type": fault.code, "code": fault.status}
