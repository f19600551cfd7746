"""vLLM: its budget rule by version, what it does to a chat before the template sees it, and its tokenize route."""

import json
from dataclasses import replace
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.as_chat import BILLING_HEADER
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engines.base import Prefill, Profile, Question
from inferenceguard_filters.engines.conversation import (
    Conversation,
    Template,
    ToolForm,
    dump_tool,
    media_in,
    part_text,
    parts_of,
)

OWN_RENDERERS = ("gpt_oss", "mistral_common", "deepseek_v32", "deepseek_v4", "kimi_k3", "inkling", "cohere", "hy_v4")
_TOKENIZE_FIELDS = (
    *("tools", "documents", "chat_template_kwargs", "reasoning_effort", "add_generation_prompt"),
    *("continue_final_message", "add_special_tokens", "mm_processor_kwargs", "media_io_kwargs", "response_format"),
)


class Vllm(Profile):
    def conversation(self, chat: Chat, template: Template) -> Conversation:
        return conversation(chat, template, self.tool_form)

    def question_about_chat(self, chat: Chat, body: Json) -> Question | None:
        if not all(map(_is_inline_image, media_in(chat.body))):
            return None
        if chat.api == "messages":
            # This route leaves out what `thinking` and `output_config` do to the prompt.
            return None if chat.body.get("reasoning_effort") else ("/v1/messages/count_tokens", body)
        if chat.api != "chat":
            return None
        fields = {key: body[key] for key in _TOKENIZE_FIELDS if body.get(key) not in (None, [])}
        messages = [_with_reasoning(message) for message in as_objects(body["messages"])]
        return "/tokenize", fields | {"messages": messages}


_OLDEST = Vllm(
    Engine.VLLM,
    default_output={"completions": 16},
    serves_long_embeddings=True,
    batching_flag="--stream-interval 5",
    continues=("chat", "completions"),
    prefill=Prefill.TEMPLATED,
    recorded=False,
    tool_form=ToolForm.EXTRA_KEYS,
    own_renderers=OWN_RENDERERS,
    answers_while_busy="/v1/models",
)
# An unknown version gets the newest rendering, but no promise that an overflow is served.
PROFILE = replace(_OLDEST, since=(0, 30), recorded=True, can_count=True, tool_form=ToolForm.KNOWN_KEYS)
_V32 = replace(PROFILE, since=(0, 32), serves_with_room=1, serves_above_window=False, batches=("chat", "completions"))
VERSIONS = (_OLDEST, PROFILE, replace(_V32, continues=(*PROFILE.continues, "responses", "messages")))


def conversation(chat: Chat, template: Template, tool_form: ToolForm) -> Conversation:
    body = chat.body
    messages = [_message(message, template.vllm_gives_parts, chat.api) for message in body["messages"]]
    if not template.knows_developer and any(message["role"] == "developer" for message in messages):
        messages = _without_developer(messages)
    variables = _variables(body)
    if chat.api == "responses":  # On this route, null and "auto" are not discarded.
        variables = as_object(body.get("chat_template_kwargs")) | variables
    continues = bool(variables.pop("continue_final_message"))
    return Conversation(
        messages,
        tools=[dump_tool(tool, tool_form) for tool in body["tools"]] if body.get("tools") else None,
        variables=variables,
        continues=continues,
        add_special_tokens=chat.api == "responses" or bool(body.get("add_special_tokens")),
    )


def _message(given: Json, as_parts: bool, api: str) -> Json:
    role, content = given["role"], given.get("content")
    if role == "assistant" and not content and given.get("refusal"):
        content = given["refusal"]
    texts = [text for part in parts_of(content) if (text := part_text(part)) is not None]
    if role == "system":
        texts = _without_billing(texts)
    message = {"role": role, "content": "\n".join(texts if as_parts else filter(None, texts))}
    if as_parts and role != "tool":
        message["content"] = [{"type": "text", "text": text} for text in texts]
    if role == "assistant":
        message |= {"tool_calls": [_call(call, api) for call in given["tool_calls"]]} if given.get("tool_calls") else {}
        reasoning = given["reasoning"] if given.get("reasoning") is not None else given.get("reasoning_content")
        if reasoning is not None:
            message |= dict.fromkeys(("reasoning", "reasoning_content", "thinking"), reasoning)
    if role == "tool" and "tool_call_id" in given:
        message["tool_call_id"] = given["tool_call_id"]
    if role == "developer":
        message["tools"] = given.get("tools")
    return message | {key: given[key] for key in ("name", "task") if isinstance(given.get(key), str)}


def _without_billing(texts: list[str]) -> list[str]:
    kept = []
    for text in texts:
        if not text.startswith(BILLING_HEADER):
            kept.append(text)
        elif rest := text.partition("\n")[2]:
            kept.append(rest)
    return kept


def _call(call: Json, api: str) -> Json:
    function = {"arguments": _arguments(call["function"].get("arguments")), "name": call["function"]["name"]}
    if api == "responses":
        function = dict(reversed(function.items()))
    first = {"id": call.get("id"), "function": function, "type": "function"}
    return first | {key: value for key, value in call.items() if key not in first}


def _arguments(given: Any) -> Json:
    try:
        return as_object(json.loads(given) if isinstance(given, str) else given)
    except ValueError:
        return {}


def _without_developer(messages: list[Json]) -> list[Json]:
    messages = [
        {key: value for key, value in message.items() if key != "tools"} | {"role": "system"}
        if message["role"] == "developer"
        else message
        for message in messages
    ]
    if not any(message["role"] == "system" for message in messages[1:]):
        return messages
    texts = (text_of(message["content"]) for message in messages if message["role"] == "system")
    merged = {"role": "system", "content": "\n\n".join(filter(None, texts))}
    return [merged, *(message for message in messages if message["role"] != "system")]


def template_variables(body: Json) -> Json:
    """What its chat route gives the template. The tokenize route of 0.32 takes none of them from `reasoning_effort`."""
    of_the_turn = ("add_generation_prompt", "continue_final_message")
    return {name: value for name, value in _variables(body).items() if name not in of_the_turn}


def _variables(body: Json) -> Json:
    given, effort = as_object(body.get("chat_template_kwargs")), body.get("reasoning_effort")
    stated = {
        "add_generation_prompt": body.get("add_generation_prompt", True),
        "continue_final_message": body.get("continue_final_message", False),
        "documents": None if body.get("documents") is None else as_objects(body["documents"]),
        "reasoning_effort": effort,
        "enable_thinking": None if effort is None or "enable_thinking" in given else effort != "none",
    }
    chosen = {key: value for fields in (given, stated) for key, value in fields.items() if value not in (None, "auto")}
    return {"continue_final_message": False} | chosen


def _is_inline_image(part: Json) -> bool:
    """The tokenize route expands an image into its tokens. It would also fetch one that is given by URL."""
    return part.keys() == {"type", "image_url"} and as_text(as_object(part["image_url"]).get("url")).startswith("data:")


def _with_reasoning(message: Json) -> Json:
    """vLLM's chat route renames this field, and its tokenize route does not."""
    renames = message.get("reasoning") is None and message.get("reasoning_content") is not None
    return message | {"reasoning": message["reasoning_content"]} if renames else message
