"""Goes on with a chat from its rendered prompt, so that no template can drop the reasoning that has gone out.

The request keeps its API, so the engine's own parsers still sort the rest into reasoning, text and tool calls. Each
engine has its own way to take such a prompt, and each way checks that the model will get what is meant.
"""

import asyncio
import re
from dataclasses import replace
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.engines import continuation, thoughts, vllm
from inferenceguard_filters.engines.base import Prefill
from inferenceguard_filters.engines.conversation import media_in
from inferenceguard_filters.proxy.reader import Reader, UnmeasuredError
from inferenceguard_filters.proxy.splice import Seam, SeamError

_TAIL_TOKENS = 16
_REASONING = re.compile(rb'"reasoning(?:_content)?": ?"[^"]')
_ANOTHER_PROMPT = "the engine would give the model another prompt"


async def from_rendered_prompt(reader: Reader, request: Json, seam: Seam) -> tuple[Json, Seam]:
    """The fields to change in the request, and the seam with what has been measured."""
    if seam.reasoning and request.get("continue_final_message"):
        raise SeamError("reasoning has gone out after a prefill of the caller's own")
    changes, seam = await _in_its_own_way(reader, request, seam)
    # A thought does not end in mid-sentence, so there the continuation itself shows what the parser makes of it.
    may_be_over = not seam.reasoning.rstrip(" ")[-1:].isalnum()
    if seam.must_reason and may_be_over and await _parses_an_open_thought(reader, request):
        seam = replace(seam, must_reason=False)
    return changes, seam


async def by_its_chat_form(reader: Reader, api: str, request: Json, seam: Seam) -> tuple[Json, Seam]:
    """The same for Responses and Messages. vLLM makes a chat of each, and takes token ids there too."""
    chat = continuation.in_chat_form(api, request)
    if not chat.complete:
        raise SeamError("the request has parts whose rendering is not known")
    changes, seam = await from_rendered_prompt(reader, chat.body, seam)
    # A response gives its prompt's length only at its end. An engine that reads the field refuses an empty list.
    no_ids = {"input": "Hello", "max_output_tokens": 1, "store": False, "kv_transfer_params": {"prompt_token_ids": []}}
    if api == "responses" and await reader.ask(("/v1/responses", no_ids)):
        raise SeamError("the engine takes no rendered prompt on this API")
    return {"kv_transfer_params": changes["kv_transfer_params"]}, seam


async def _in_its_own_way(reader: Reader, request: Json, seam: Seam) -> tuple[Json, Seam]:
    ways = {Prefill.TEMPLATED: _as_token_ids, Prefill.APPENDED: _as_raw_text, Prefill.COMPOSED: _as_fields}
    return await ways[reader.profile.prefill](reader, request, seam)


async def _parses_an_open_thought(reader: Reader, request: Json) -> bool:
    """Has the engine add two tokens to a thought of ours, and looks whether they come as reasoning."""
    chat: Json = {name: request[name] for name in ("chat_template_kwargs", "reasoning_effort") if name in request}
    chat |= {"messages": thoughts.SAMPLE[:1], "stream": True, "max_tokens": 2, "temperature": 0}
    try:
        changes, _ = await _in_its_own_way(reader, chat, Seam(reasoning="The user has said"))
        return bool(_REASONING.search(await reader.read("/v1/chat/completions", chat | changes)))
    except (SeamError, UnmeasuredError):
        return False


async def _as_token_ids(reader: Reader, request: Json, seam: Seam) -> tuple[Json, Seam]:
    """vLLM takes a chat's prompt as token ids, in the field by which a prefill worker hands it on.

    An older vLLM ignores that field, and a router may replace it. So the first event must give the prompt's length.
    """
    if media_in(request):
        raise SeamError("the engine takes no rendered prompt beside media")
    if request.get("tools") and request.get("tool_choice") == "none":
        raise SeamError("the engine does not say whether it shows the model tools that it may not call")
    chat = request | {"chat_template_kwargs": vllm.template_variables(request)}
    prompt = await reader.tokens_of_chat(chat)
    output, seam = await _restored(reader, chat, prompt, seam)
    tokens, thought = await asyncio.gather(*map(reader.tokens_of_text, (output, seam.reasoning)))
    options = as_object(request.get("stream_options")) | {"include_usage": True, "continuous_usage_stats": True}
    changes = {"kv_transfer_params": {"prompt_token_ids": prompt + tokens}, "stream_options": options}
    return changes, replace(
        seam, tokens=len(tokens), reasoning_tokens=len(thought), prompt_tokens=len(prompt) + len(tokens)
    )


async def _as_raw_text(reader: Reader, request: Json, seam: Seam) -> tuple[Json, Seam]:
    """SGLang appends a prefill to the rendered prompt, and its parser reads the marks in it."""
    chat = _without_media(request)
    prompt = await reader.tokens_of_chat(chat)
    output, seam = await _restored(reader, chat, prompt, seam)
    continued = chat | continuation.with_prefill(chat, output) | {"add_generation_prompt": True}
    tokens, of_text, whole = await asyncio.gather(
        *map(reader.tokens_of_text, (output, seam.text)), reader.tokens_of_chat(continued)
    )
    if whole != prompt + tokens:
        raise SeamError(_ANOTHER_PROMPT)
    seam = replace(seam, tokens=len(tokens), reasoning_tokens=len(tokens) - len(of_text))  # It counts the marks in.
    return continuation.with_prefill(request, output), seam


async def _as_fields(reader: Reader, request: Json, seam: Seam) -> tuple[Json, Seam]:
    """llama.cpp takes the reasoning and the text apart, writes the marks itself, and parses on from there."""
    chat = _without_media(request)
    # Older builds may send the prefill again. They also lack this value, and so see no contradiction here.
    contradiction = {"messages": thoughts.SAMPLE, "continue_final_message": "content", "add_generation_prompt": True}
    before, after, is_old = await asyncio.gather(
        reader.text_of_chat(chat),
        reader.text_of_chat(chat | continuation.with_prefill(chat, seam.text, seam.reasoning)),
        reader.ask((reader.profile.chat_count_route, contradiction)),
    )
    if is_old:
        raise SeamError("this build of llama.cpp is too old to continue a chat")
    if seam.reasoning:
        added = after.removeprefix(before.rstrip())
        is_faithful = added != after and seam.reasoning in added and added.endswith(seam.text or seam.reasoning)
    else:  # It writes an empty thought before the text, which is right only if the prompt had one.
        is_faithful = after.endswith(seam.text) and after.removesuffix(seam.text).split() == before.split()
    if not is_faithful:
        raise SeamError(_ANOTHER_PROMPT)
    prompt, whole = await asyncio.gather(*map(reader.tokens_of_text, (before, after)))
    return continuation.with_prefill(request, seam.text, seam.reasoning), replace(seam, tokens=len(whole) - len(prompt))


async def _restored(reader: Reader, chat: Json, prompt: list[Any], seam: Seam) -> tuple[str, Seam]:
    """The output so far, as the model wrote it."""
    if not seam.reasoning:
        return seam.text, seam
    tail, sample, usual = await asyncio.gather(
        reader.text_of_tokens(prompt[-_TAIL_TOKENS:]),
        reader.text_of_chat(chat | {"messages": thoughts.SAMPLE, "add_generation_prompt": False}),
        reader.tokens_of_text(thoughts.USUAL.closing),
    )
    if not (marks := thoughts.marks_for(tail, sample, knows_usual=len(usual) == 1)):
        raise SeamError("the marks around the model's reasoning are not known")
    # A parser that has so far seen the model open each thought may not know that this one is open.
    return marks.around(seam.reasoning, seam.text), replace(seam, must_reason=bool(marks.opening) and not seam.text)


def _without_media(request: Json) -> Json:
    """Only the end of the prompt is looked at, and no image should be fetched for that."""
    messages = [
        message | {"content": text_of(message["content"])} if isinstance(message.get("content"), list) else message
        for message in as_objects(request.get("messages"))
    ]
    return request | {"messages": messages}
