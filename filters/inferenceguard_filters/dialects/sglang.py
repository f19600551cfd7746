"""SGLang's own `/generate`. TGI has a route of the same name, with another body."""

from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_count, as_list, as_object, as_text
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, count_nulls, finish_error, read_finish, read_prompts
from inferenceguard_filters.dialects.request import Request, limits_in
from inferenceguard_filters.dialects.text_generation import TextGeneration
from inferenceguard_filters.dialects.update import Delta, EngineError, Finish, Update, Usage

_TGI = TextGeneration()
_OVERLAP_CHARS = 64
_ADDITIONS = ("image_data", "audio_data", "video_data", "session_params")


class SGLangGenerate(Dialect):
    name = "sglang_generate"
    path = "/generate"

    def for_body(self, body: Json) -> Dialect:
        return _TGI if "inputs" in body else self

    def read_request(self, body: Json) -> Request:
        complete = not any(body.get(key) for key in _ADDITIONS)
        prompts = read_prompts(body.get("text") or body.get("input_ids"), complete=complete)
        options = as_object(body.get("sampling_params"))
        one_set_per_prompt = isinstance(body.get("sampling_params"), list)
        return Request(
            prompts,
            limits={} if one_set_per_prompt else limits_in(body, "max_new_tokens", under="sampling_params"),
            null_is_unlimited=True,
            choices=as_count(options.get("n")) or 1,
            min_tokens=as_count(options.get("min_new_tokens")),
            expects=expectations.of_text(prompts, options, stream=bool(body.get("stream"))),
        )

    def read_event(self, payload: Any, so_far: Answer) -> Update | None:
        return self.read_batch(payload, so_far) if isinstance(payload, list) else super().read_event(payload, so_far)

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        if "meta_info" not in event:
            return None
        meta, index = as_object(event["meta_info"]), as_count(event.get("index")) or 0
        reason = as_object(meta.get("finish_reason"))
        text, ids = as_text(event.get("text")), as_list(event.get("output_ids"))
        # In a loop, a new piece looks just like the text so far. The ids tell them apart.
        is_piece = len(ids) == 1 < (as_count(meta.get("completion_tokens")) or 0)
        delta = Delta(
            index, text if is_piece else _new_text(text, index, so_far), finish=read_finish(reason.get("type"))
        )
        delta.other = "text" not in event and bool(event.get("output_ids"))
        if delta.finish is Finish.STOP and as_text(reason.get("matched")):
            delta.finish = Finish.STOP_SEQUENCE
        error = finish_error(None, reason.get("matched"))
        if delta.finish is Finish.ABORTED and (status := as_count(reason.get("status_code"))):
            error = EngineError(as_text(reason.get("message")), status)
        usage = Usage(as_count(meta.get("prompt_tokens")), as_count(meta.get("completion_tokens")))
        # Each chunk may repeat those before it, so until the last only the newest is looked at.
        tokens = as_list(meta.get("output_token_logprobs"))[0 if delta.finish else -1 :]
        nulls = count_nulls(token[0] for token in tokens if as_list(token))
        return Update([delta], usage, error, null_logprobs=nulls)


def _new_text(text: str, index: int, so_far: Answer) -> str:
    """Each chunk repeats the text so far, unless the server was started with incremental output."""
    if index not in so_far.choices:
        return text
    seen = so_far.choices[index].text
    cumulative = len(text) >= seen.chars and text.endswith(seen.tail(_OVERLAP_CHARS), 0, seen.chars)
    return text[seen.chars :] if cumulative else text
