"""What vLLM does to a chat request before the template sees it."""

import json
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects
from inferenceguard_filters.counting.conversation import Conversation, dump_tool, part_text, parts_of
from inferenceguard_filters.counting.templates import Template
from inferenceguard_filters.dialects.as_chat import BILLING_HEADER
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engines import Profile


def prepare(chat: Chat, template: Template, profile: Profile) -> Conversation:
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
        tools=[dump_tool(tool, profile) for tool in body["tools"]] if body.get("tools") else None,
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
