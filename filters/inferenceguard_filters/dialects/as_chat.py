"""Requests of the Responses and Messages APIs in OpenAI's chat form, converted as vLLM converts them."""

from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat

BILLING_HEADER = "x-anthropic-billing-header"
_STORED_STATE = ("previous_response_id", "previous_input_messages", "conversation", "prompt")
_ITEM_KINDS = (None, "message", "reasoning", "function_call", "function_call_output")
_BLOCK_KINDS = ("text", "thinking", "redacted_thinking", "tool_use", "tool_result")
_TOOL_CHOICES = {"any": "required", "tool": "required", "none": "none"}
_SHARED_OPTIONS = (
    *("chat_template_kwargs", "min_tokens", "ignore_eos", "logit_bias", "stop", "include_reasoning"),
    *("structured_outputs", "regex", "ebnf", "allowed_token_ids", "stop_token_ids"),
)


def from_responses(body: Json) -> Chat:
    given = body["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else as_objects(given)
    messages: list[Json] = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in items:
        if message := _item_as_message(item):
            _add_or_merge(messages, message)
    tools, last = as_objects(body.get("tools")), items[-1] if items else {}
    continues = last.get("status") in ("in_progress", "incomplete") and last.get("type") in _ITEM_KINDS[:3]
    chat = _shared_options(body) | {
        "messages": messages,
        "tools": [_tool(tool, tool.get("parameters")) for tool in tools],
        "tool_choice": body.get("tool_choice"),
        "reasoning_effort": as_object(body.get("reasoning")).get("effort"),
        "response_format": as_object(body.get("text")).get("format"),
        "continue_final_message": continues,
        "add_generation_prompt": not continues,
    }
    complete = (
        not any(body.get(key) for key in _STORED_STATE)
        and all(item.get("type") in _ITEM_KINDS and not item.get("namespace") for item in items)
        and all(tool.get("type") == "function" for tool in tools)
    )
    return Chat(chat, "responses", complete)


def _item_as_message(item: Json) -> Json | None:
    kind, content = as_text(item.get("type")), item.get("content")
    if kind == "function_call":
        return {
            "role": "assistant",
            "tool_calls": [_call(item.get("call_id"), item.get("name"), item.get("arguments"))],
        }
    if kind == "reasoning":
        return {"role": "assistant", "reasoning": text_of(as_objects(content or item.get("summary"))[:1])}
    if kind.endswith("_output"):
        return {"role": "tool", "content": item.get("output"), "tool_call_id": item.get("call_id")}
    if item.get("role") == "assistant":
        return {
            "role": "assistant",
            "content": content if isinstance(content, str) else text_of(as_objects(content)[:1]),
        }
    return {"role": item["role"], "content": content} if "role" in item else None


def _add_or_merge(messages: list[Json], message: Json) -> None:
    """A turn's reasoning, text and calls are separate items, and one chat message."""
    previous = messages[-1] if messages else {}
    if message["role"] != "assistant" or previous.get("role") != "assistant":
        messages.append(message)
    elif "tool_calls" in message:
        previous.setdefault("tool_calls", []).extend(message["tool_calls"])
    elif previous.keys() & message.keys() == {"role"}:
        previous.update(message)
    else:
        messages.append(message)


def from_messages(body: Json) -> Chat:
    system, turns = body.get("system"), as_objects(body["messages"])
    if not isinstance(system, str):
        texts = (as_text(block.get("text")) for block in as_objects(system))
        system = "".join(text for text in texts if not text.startswith(BILLING_HEADER))
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for turn in turns:
        messages += _turn_as_messages(turn)
    tools, options = as_objects(body.get("tools")), as_object(body.get("output_config"))
    no_thinking = as_object(body.get("thinking")).get("type") in ("disabled", "between_tools")
    chat = _shared_options(body) | {
        "messages": messages,
        "tools": [_tool(tool, _object_schema(as_object(tool.get("input_schema")))) for tool in tools],
        "tool_choice": _TOOL_CHOICES.get(as_text(as_object(body.get("tool_choice")).get("type"))),
        "stop": body.get("stop_sequences"),
        "response_format": options.get("format") or body.get("output_format"),
        "reasoning_effort": "none" if no_thinking else options.get("effort"),
    }
    blocks = [block for turn in turns for block in as_objects(turn.get("content"))]
    complete = all(turn.get("role") in ("user", "assistant") for turn in turns) and all(
        block.get("type") in _BLOCK_KINDS for block in blocks
    )
    return Chat(chat, "messages", complete)


def _turn_as_messages(turn: Json) -> list[Json]:
    message = {"role": turn.get("role")}
    if isinstance(turn.get("content"), str):
        return [message | {"content": turn["content"]}]
    results, parts, thoughts, calls = [], [], [], []
    for block in as_objects(turn.get("content")):
        match block.get("type"):
            case "text":
                parts += [_as_part(block)] if block.get("text") else []
            case "image" | "document":
                parts.append(_as_part(block))
            case "thinking":
                thoughts.append(as_text(block.get("thinking")))
            case "tool_use":
                calls.append(_call(block.get("id"), block.get("name"), block.get("input") or {}))
            case "tool_result":
                results.append(_tool_result(block))
    if parts:
        message["content"] = parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts
    message |= {"reasoning": "".join(thoughts)} if thoughts else {}
    message |= {"tool_calls": calls} if calls else {}
    return [*results, message] if parts or message["role"] != "user" else results


def _tool_result(block: Json) -> Json:
    parts = [_as_part(item) for item in as_objects(block.get("content"))]
    content = text_of(block.get("content")) if all("text" in part for part in parts) else parts
    return {"role": "tool", "tool_call_id": block.get("tool_use_id") or "", "content": content}


def _as_part(block: Json) -> Json:
    if block.get("type") == "text":
        return {"type": "text", "text": as_text(block.get("text"))}
    source = as_object(block.get("source"))
    if block.get("type") != "image" or source.get("type") != "base64":
        return {"type": "attachment"}
    url = f"data:{as_text(source.get('media_type'))};base64,{as_text(source.get('data'))}"
    return {"type": "image_url", "image_url": {"url": url}}


def _object_schema(schema: Json) -> Json:
    return schema if "type" in schema else schema | {"type": "object"}


def _call(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _tool(tool: Json, parameters: Any) -> Json:
    function = {"name": tool.get("name"), "description": tool.get("description"), "parameters": parameters}
    options = {key: tool[key] for key in ("strict", "defer_loading") if tool.get(key) is not None}
    return {"type": "function", "function": function | options}


def _shared_options(body: Json) -> Json:
    return {key: body[key] for key in _SHARED_OPTIONS if key in body}
