"""How to ask an engine to go on with a text, and when its answer could not be trusted to."""

from inferenceguard_filters.contract.jsontext import Json, as_count, as_list, as_object, as_objects, as_text
from inferenceguard_filters.dialects import DIALECTS, as_chat
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engines.base import Profile, Question

_GRAMMARS = ("structured_outputs", "structural_tag", "grammar", "json_schema", "regex", "ebnf")
_ABOUT_THE_PROMPT = (
    *("echo", "suffix", "prompt_embeds", "input_ids", "kv_transfer_params", "truncate_prompt_tokens"),
    *("prompt_logprobs", "return_token_ids", "chat_template", "use_beam_search"),
)
"""With these, a longer prompt changes more than where the model starts."""
_LIMITS = ("n_predict", "max_completion_tokens", "max_tokens", "max_output_tokens")
_THOUGHT_MARKS = ("<think>", "</think>", "[THINK]", "<|channel|>")
_LEAD_CHARS = 200


def doubt(profile: Profile, api: str, body: Json, text: str) -> str:
    """Why a continuation of `text` may be wrong. Empty when it will not be."""
    if api not in profile.continues:
        return f"a {profile.engine} engine is not known to continue a text on this API"
    if max(as_count(body.get("n")) or 1, as_count(body.get("best_of")) or 1) > 1:
        return "the request asks for several answers"
    if has_grammar(body):
        return "a grammar would start again from its beginning"
    if name := next((name for name in _ABOUT_THE_PROMPT if body.get(name)), None):
        return f"the request sets {name}"
    if api == "completions":
        return _completion_doubt(body)
    return (api == "responses" and _responses_doubt(body)) or _chat_doubt(_as_chat(api, body), text)


def max_tokens(profile: Profile, api: str, body: Json) -> int | None:
    """The limit of the whole answer."""
    stated = DIALECTS[api].read_request(body).max_tokens
    return stated if any(name in body for name in _LIMITS) else profile.default_output.get(api)


def continued(api: str, body: Json, text: str, tokens: int, limit: int | None) -> Json:
    """The request for what follows `text`, which took `tokens`. At most `limit` more are wanted."""
    changes = {"chat": _with_prefill, "completions": _with_longer_prompt, "responses": _with_open_item}[api](body, text)
    if limit is not None:
        changes |= dict.fromkeys([name for name in _LIMITS if body.get(name) is not None] or ["max_tokens"], limit)
    if least := as_count(body.get("min_tokens")):
        changes["min_tokens"] = max(least - tokens, 0)
    return body | changes


def stop_strings(body: Json) -> tuple[str, ...]:
    stop = body.get("stop")
    return tuple(filter(None, map(as_text, as_list(stop) or [stop])))


def is_templated(profile: Profile, api: str) -> bool:
    """The chat template renders the text so far, and so may change it."""
    return api != "completions" and profile.renders_prefill


def question(profile: Profile, api: str, body: Json, text: str) -> Question | None:
    """Asks for the tokens of a short prompt that ends as this request's does, followed by `text`."""
    if is_templated(profile, api):
        body = {"model": body.get("model")} | _as_chat(api, body)
        short = body | {"messages": [{"role": "user", "content": "Hello"}, *filter(_is_prefill, body["messages"][-1:])]}
        short |= _with_prefill(short, text) if text else {}
        asked = profile.question_about_chat(Chat(short), short)
    else:
        asked = profile.question_about_text(Text((_prompt(body)[-_LEAD_CHARS:] or "\n") + text))
    return asked and (asked[0], {"model": body.get("model")} | asked[1])


def has_grammar(body: Json) -> bool:
    return (
        any(value and (name in _GRAMMARS or name.startswith("guided_")) for name, value in body.items())
        or as_object(body.get("response_format")).get("type", "text") != "text"
        or as_object(as_object(body.get("text")).get("format")).get("type", "text") != "text"
        or body.get("tool_choice") not in (None, "auto", "none")
    )


def _chat_doubt(body: Json, text: str) -> str:
    last = as_objects(body.get("messages"))[-1:]
    if body.get("continue_final_message"):
        is_usual = bool(last) and _is_prefill(last[0]) and isinstance(last[0].get("content"), str)
    else:
        is_usual = bool(last) and not _is_prefill(last[0]) and body.get("add_generation_prompt") is not False
    if not is_usual:
        return "the answer does not begin a turn of its own"
    if any(mark in text for mark in _THOUGHT_MARKS):
        return "the text holds reasoning, which the template may drop"
    # An engine that thinks out of sight has context that the text alone would lack.
    return "the request hides its reasoning" if DIALECTS["chat"].read_request(body).expects.hides_reasoning else ""


def _responses_doubt(body: Json) -> str:
    if body.get("truncation") == "auto" or body.get("background"):
        return "the request is truncated, or runs in the background"
    wants_logprobs = body.get("top_logprobs") or "message.output_text.logprobs" in as_list(body.get("include"))
    return "the closing events would lack the earlier logprobs" if wants_logprobs else ""


def _as_chat(api: str, body: Json) -> Json:
    return as_chat.from_responses(body).body if api == "responses" else body


def _completion_doubt(body: Json) -> str:
    if not _prompt(body):
        return "the prompt is not one text"
    return "" if body.get("logprobs") is None else "the offsets in logprobs would start again"


def _prompt(body: Json) -> str:
    prompt = body.get("prompt")
    return as_text(prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt)


def _is_prefill(message: Json) -> bool:
    return as_object(message).get("role") == "assistant"


def _with_prefill(body: Json, text: str) -> Json:
    *earlier, last = body["messages"]
    turns = [last | {"content": last["content"] + text}] if _is_prefill(last) else [last, _assistant(text)]
    return {"messages": [*earlier, *turns], "continue_final_message": True, "add_generation_prompt": False}


def _with_longer_prompt(body: Json, text: str) -> Json:
    return {"prompt": _prompt(body) + text}


def _with_open_item(body: Json, text: str) -> Json:
    """vLLM goes on with a last message that is still in progress."""
    items = as_list(body["input"]) or [{"role": "user", "content": body["input"]}]
    item = {"type": "message", "id": "msg_resumed", "role": "assistant", "status": "in_progress"}
    return {"input": [*items, item | {"content": [{"type": "output_text", "text": text, "annotations": []}]}]}


def _assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}
