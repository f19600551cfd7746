"""How to ask an engine to go on with a text, and when its answer could not be trusted to."""

import json
from dataclasses import replace

from inferenceguard_filters.contract.jsontext import Json, as_count, as_list, as_object, as_objects, as_text
from inferenceguard_filters.dialects import DIALECTS, as_chat
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engines.base import Prefill, Profile, Question
from inferenceguard_filters.engines.conversation import part_text

_GRAMMARS = ("structured_outputs", "structural_tag", "grammar", "json_schema", "regex", "ebnf")
_ABOUT_THE_PROMPT = (
    *("echo", "suffix", "prompt_embeds", "input_ids", "kv_transfer_params", "truncate_prompt_tokens"),
    *("prompt_logprobs", "return_token_ids", "chat_template", "use_beam_search"),
)
"""With these, a longer prompt changes more than where the model starts."""
_LIMITS = ("n_predict", "max_completion_tokens", "max_tokens", "max_output_tokens")
_THOUGHT_MARKS = ("<think>", "</think>", "[THINK]", "<|channel|>")
_LEAD_CHARS = 200


def doubt(profile: Profile, api: str, body: Json) -> str:
    """Why a continuation of this request's answer may be wrong. Empty when it will not be."""
    if api not in profile.continues:
        return f"a {profile.engine} engine is not known to continue a text on this API"
    if max(as_count(body.get("n")) or 1, as_count(body.get("best_of")) or 1) > 1:
        return "the request asks for several answers"
    chat = in_chat_form(api, body).body
    if has_grammar(chat):
        return "a grammar would start again from its beginning"
    if name := next((name for name in _ABOUT_THE_PROMPT if body.get(name)), None):
        return f"the request sets {name}"
    if api == "completions":
        return _completion_doubt(body)
    return (api == "responses" and _responses_doubt(body)) or _chat_doubt(chat)


def needs_rendered_prompt(profile: Profile, api: str, reasoning: str, text: str) -> bool:
    """Whether the text alone, as a prefill, would not give the model what it had."""
    if reasoning or api == "messages" or (api == "chat" and profile.prefill is Prefill.COMPOSED):
        return True
    # With no parser the thought is in the text, and a template may drop it from there.
    return is_templated(profile, api) and any(mark in text for mark in _THOUGHT_MARKS)


def max_tokens(profile: Profile, api: str, body: Json) -> int | None:
    """The limit of the whole answer."""
    stated = DIALECTS[api].read_request(body).max_tokens
    return stated if any(name in body for name in _LIMITS) else profile.default_output.get(api)


def with_text(api: str, body: Json, text: str) -> Json:
    """The fields that make a request ask for what follows `text`."""
    if api == "chat":
        return with_prefill(body, text)
    return _with_longer_prompt(body, text) if api == "completions" else _with_open_item(body, text)


def with_limits(body: Json, tokens: int, limit: int | None) -> Json:
    """The fields that allow for the `tokens` that have gone out. At most `limit` more are wanted."""
    changes: Json = {}
    if limit is not None:
        changes |= dict.fromkeys([name for name in _LIMITS if body.get(name) is not None] or ["max_tokens"], limit)
    if least := as_count(body.get("min_tokens")):
        changes["min_tokens"] = max(least - tokens, 0)
    return changes


def stop_strings(api: str, body: Json) -> tuple[str, ...]:
    stop = in_chat_form(api, body).body.get("stop")
    return tuple(filter(None, map(as_text, as_list(stop) or [stop])))


def is_templated(profile: Profile, api: str) -> bool:
    """The chat template renders the text so far, and so may change it."""
    return api != "completions" and profile.prefill is Prefill.TEMPLATED


def question(profile: Profile, api: str, body: Json, text: str) -> Question | None:
    """Asks for the tokens of a short prompt that ends as this request's does, followed by `text`."""
    if is_templated(profile, api):
        body = in_chat_form(api, body).body
        short = body | {"messages": [{"role": "user", "content": "Hello"}, *filter(_is_prefill, body["messages"][-1:])]}
        short |= with_prefill(short, text) if text else {}
        return profile.question_about_chat(Chat(short), short)
    return profile.question_about_text(Text((_prompt(body)[-_LEAD_CHARS:] or "\n") + text))


def in_chat_form(api: str, body: Json) -> Chat:
    """As the engine's chat routes would take the same request."""
    if api == "responses":
        chat = as_chat.from_responses(body)
        messages = [*map(_with_chat_parts, chat.body["messages"])]
        return replace(chat, body=chat.body | {"messages": messages, "add_special_tokens": True})
    if api != "messages":
        return Chat(body)
    chat = as_chat.from_messages(body)
    for call in (call for message in chat.body["messages"] for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return chat


def _with_chat_parts(message: Json) -> Json:
    """The chat routes refuse the names that Responses has for a text."""
    if not isinstance(parts := message.get("content"), list):
        return message
    texts = (part_text(as_object(part)) for part in parts)
    named = [part if text is None else {"type": "text", "text": text} for part, text in zip(parts, texts, strict=True)]
    return message | {"content": named}


def has_grammar(body: Json) -> bool:
    return (
        any(value and (name in _GRAMMARS or name.startswith("guided_")) for name, value in body.items())
        or as_object(body.get("response_format")).get("type", "text") != "text"
        or as_object(as_object(body.get("text")).get("format")).get("type", "text") != "text"
        or body.get("tool_choice") not in (None, "auto", "none")
    )


def _chat_doubt(body: Json) -> str:
    last = as_objects(body.get("messages"))[-1:]
    if body.get("continue_final_message"):
        is_usual = bool(last) and _is_prefill(last[0]) and isinstance(last[0].get("content"), str)
    else:
        is_usual = bool(last) and not _is_prefill(last[0]) and body.get("add_generation_prompt") is not False
    if not is_usual:
        return "the answer does not begin a turn of its own"
    # An engine that thinks out of sight has context that the text alone would lack.
    return "the request hides its reasoning" if DIALECTS["chat"].read_request(body).expects.hides_reasoning else ""


def _responses_doubt(body: Json) -> str:
    if body.get("truncation") == "auto" or body.get("background"):
        return "the request is truncated, or runs in the background"
    wants_logprobs = body.get("top_logprobs") or "message.output_text.logprobs" in as_list(body.get("include"))
    return "the closing events would lack the earlier logprobs" if wants_logprobs else ""


def _completion_doubt(body: Json) -> str:
    if not _prompt(body):
        return "the prompt is not one text"
    return "" if body.get("logprobs") is None else "the offsets in logprobs would start again"


def _prompt(body: Json) -> str:
    prompt = body.get("prompt")
    return as_text(prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt)


def _is_prefill(message: Json) -> bool:
    return as_object(message).get("role") == "assistant"


def with_prefill(body: Json, text: str, reasoning: str = "") -> Json:
    *earlier, last = body["messages"]
    answer = {"role": "assistant", "content": text} | ({"reasoning_content": reasoning} if reasoning else {})
    turns = [last | {"content": last["content"] + text}] if _is_prefill(last) else [last, answer]
    return {"messages": [*earlier, *turns], "continue_final_message": True, "add_generation_prompt": False}


def _with_longer_prompt(body: Json, text: str) -> Json:
    return {"prompt": _prompt(body) + text}


def _with_open_item(body: Json, text: str) -> Json:
    """vLLM goes on with a last message that is still in progress."""
    items = as_list(body["input"]) or [{"role": "user", "content": body["input"]}]
    item = {"type": "message", "id": "msg_resumed", "role": "assistant", "status": "in_progress"}
    return {"input": [*items, item | {"content": [{"type": "output_text", "text": text, "annotations": []}]}]}
