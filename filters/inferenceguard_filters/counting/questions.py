"""Words a request as a question for the engine's own tokenize route."""

import json

import orjson

from inferenceguard_filters.budget.assessment import Reading
from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.counting.conversation import media_in
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engines import Profile

MAX_QUESTION_BYTES = 8 << 20
RENDER_ROUTE = "/apply-template"
"""llama.cpp answers with the prompt's text, which takes a second question. Only its newest builds count a chat."""
_VLLM_FIELDS = (
    *("tools", "documents", "chat_template_kwargs", "reasoning_effort", "add_generation_prompt"),
    *("continue_final_message", "add_special_tokens", "mm_processor_kwargs", "media_io_kwargs", "response_format"),
)


def can_ask(profile: Profile) -> bool:
    return profile.engine in (Engine.LLAMA_CPP, Engine.TGI) or (
        profile.engine in (Engine.VLLM, Engine.SGLANG) and profile.recorded
    )


def question_for(reading: Reading) -> tuple[str, bytes] | None:
    """The route and the body. None where the engine's answer would not be the count of this very request."""
    prompt, *others = reading.request.prompts
    profile, asked = reading.rules.profile, None
    if others or len(reading.raw) > MAX_QUESTION_BYTES or not can_ask(profile):
        return None
    if isinstance(prompt, Text) and prompt.complete:
        asked = _of_text(prompt, profile.engine)
    elif isinstance(prompt, Chat) and _is_harmless(prompt.body, profile.engine):
        asked = _of_chat(prompt, reading.body, profile.engine)
    try:
        return asked and (asked[0], orjson.dumps({"model": reading.body.get("model")} | asked[1]))
    except TypeError:
        return None


def follow_up(rendered: Json) -> tuple[str, bytes]:
    """The question about what RENDER_ROUTE answered."""
    return "/tokenize", json.dumps({"content": rendered.get("prompt"), "add_special": True}).encode()


def _is_harmless(chat: Json, engine: Engine) -> bool:
    """We ask with our own key, before the engine has checked the client's. So it must fetch and run nothing."""
    if chat.get("chat_template") or as_object(chat.get("chat_template_kwargs")).get("chat_template"):
        return False
    media = media_in(chat)
    inline = all(
        part.keys() == {"type", "image_url"} and as_text(as_object(part["image_url"]).get("url")).startswith("data:")
        for part in media
    )
    # Only vLLM's route expands an image into its tokens. TGI fetches images that are linked in text.
    return not (engine is Engine.TGI and "![" in str(chat["messages"])) and (
        not media or (inline and engine is Engine.VLLM)
    )


def _of_text(prompt: Text, engine: Engine) -> tuple[str, Json] | None:
    if engine is Engine.LLAMA_CPP:
        return "/tokenize", {"content": prompt.text, "add_special": True}
    if engine is Engine.TGI:
        return None if "![" in prompt.text else ("/tokenize", {"inputs": prompt.text})
    return "/tokenize", {"prompt": prompt.text, "add_special_tokens": prompt.add_special_tokens}


def _of_chat(chat: Chat, body: Json, engine: Engine) -> tuple[str, Json] | None:
    if chat.api == "messages" and engine is not Engine.TGI:
        # vLLM's route leaves out what `thinking` and `output_config` do to the prompt.
        differs = engine is Engine.VLLM and chat.body.get("reasoning_effort")
        return None if differs else ("/v1/messages/count_tokens", body)
    if chat.api != "chat":
        return None
    if engine is Engine.VLLM:
        fields = {key: body[key] for key in _VLLM_FIELDS if body.get(key) not in (None, [])}
        return "/tokenize", fields | {
            "messages": [_with_reasoning(message) for message in as_objects(body["messages"])]
        }
    routes = {Engine.LLAMA_CPP: RENDER_ROUTE, Engine.TGI: "/chat_tokenize"}
    return routes.get(engine, "/tokenize"), {key: value for key, value in body.items() if not key.startswith("stream")}


def _with_reasoning(message: Json) -> Json:
    """vLLM's chat route renames this field, and its tokenize route does not."""
    renames = message.get("reasoning") is None and message.get("reasoning_content") is not None
    return message | {"reasoning": message["reasoning_content"]} if renames else message
