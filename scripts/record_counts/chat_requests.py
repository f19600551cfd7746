"""Random requests for /v1/chat/completions."""

from random import Random

import material
from material import Json, shuffled, sometimes, string_or_parts, text


def chat(rng: Random) -> Json:
    names = material.tool_names(rng) if rng.random() < 0.42 else []
    request = {"messages": _conversation(rng, names)}
    request |= _tools(rng, names) if names else sometimes(rng, 0.03, tools=[[], None], tool_choice=["none"])
    request |= _ending(rng, request["messages"])
    if rng.random() < 0.3:
        request["chat_template_kwargs"] = material.template_kwargs(rng)
        request["chat_template_kwargs"] |= sometimes(rng, 0.06, tools=[[_tool(rng, "from_kwargs")]])
    request |= sometimes(rng, 0.2, reasoning_effort=["none", "none", "low", "medium", "high", None])
    request |= sometimes(rng, 0.1, documents=[[{"title": "Notes", "text": text(rng)}]])
    return request | sometimes(rng, 0.03, add_special_tokens=[True], response_format=[{"type": "json_object"}])


def _conversation(rng: Random, names: list[str]) -> list[Json]:
    messages = [_instruction(rng) for _ in range(rng.choice([0] * 8 + [1] * 7 + [2]))]
    messages.append(_user(rng))
    for _ in range(rng.choice([0, 1, 1, 1, 2] if names else [0, 0, 1, 1, 2])):
        if rng.random() < (0.65 if names else 0.08):
            messages += _tool_round(rng, names or material.NAMES)
            continue
        messages.append(_assistant(rng))
        if rng.random() < 0.12:
            messages.append(_instruction(rng))
        messages.append(_user(rng))
    return messages


def _instruction(rng: Random) -> Json:
    content = string_or_parts(rng, "text")
    if rng.random() < 0.1:
        billing = material.BILLING + rng.choice(["", "\nBe brief."])
        content = rng.choice([billing, [{"type": "text", "text": billing}, material.part(rng, "text")]])
    role = rng.choice(["system", "system", "developer"])
    return {"role": role, "content": content} | sometimes(rng, 0.08, name=["policy"])


def _user(rng: Random) -> Json:
    message = {"role": "user", "content": string_or_parts(rng, *["text"] * 20, "input_text")}
    message |= sometimes(rng, 0.015, content=[None, [], ["bare", "strings"]])
    return message | sometimes(rng, 0.1, name=["ann", "Zoë_2"])


def _assistant(rng: Random) -> Json:
    content = string_or_parts(rng, *["text"] * 10, "thinking", "thinking", "refusal", "output_text")
    message = {"role": "assistant", "content": content} | _reasoning(rng)
    message |= sometimes(rng, 0.1, content=[None, "<think>\nHm.\n</think>\n\nYes."])
    return message | sometimes(rng, 0.05, name=["bot"], tool_calls=[[], None])


def _reasoning(rng: Random) -> Json:
    return sometimes(rng, 0.22, reasoning=material.THOUGHTS, reasoning_content=[*material.THOUGHTS, None])


def _tool_round(rng: Random, names: list[str]) -> list[Json]:
    calls = [_call(rng, rng.choice(names)) for _ in range(rng.choice([1, 1, 1, 2]))]
    turn = {"role": "assistant", "tool_calls": calls} | sometimes(rng, 0.8, content=[None, None, "", text(rng)])
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": string_or_parts(rng, "text")}
        | sometimes(rng, 0.1, name=[call["function"]["name"]])
        | sometimes(rng, 0.015, content=[None])
        for call in rng.sample(calls, len(calls))
    ]
    return [turn | _reasoning(rng), *results]


def _call(rng: Random, name: str) -> Json:
    function = shuffled(rng, {"name": name, "arguments": material.arguments(rng)})
    call = {"id": f"call_{rng.getrandbits(24):x}", "type": "function", "function": function}
    return shuffled(rng, call | sometimes(rng, 0.1, index=[0]))


def _tool(rng: Random, name: str) -> Json:
    tool = {"function": material.function(rng, name)} | sometimes(rng, 0.92, type=["function"])
    return shuffled(rng, tool | sometimes(rng, 0.05, cache_control=[{"type": "ephemeral"}], defer_loading=[True]))


def _tools(rng: Random, names: list[str]) -> Json:
    named = {"type": "function", "function": {"name": rng.choice(names)}}
    choice = sometimes(rng, 0.5, tool_choice=["auto", "none", "required", named])
    return {"tools": [_tool(rng, name) for name in names]} | choice


def _ending(rng: Random, messages: list[Json]) -> Json:
    """Sometimes appends a last assistant turn, and returns the request fields that go with it."""
    draw = rng.random()
    if draw < 0.13:
        prefill = rng.choice(["The answer is", "Sure, ", '{"a":', "答えは\n", string_or_parts(rng, "text")])
        messages.append({"role": "assistant", "content": prefill} | _reasoning(rng))
        return {"continue_final_message": True} | sometimes(rng, 0.93, add_generation_prompt=[False])
    if draw < 0.21:
        messages.append(_assistant(rng))
    elif draw < 0.23:
        messages.append(_tool_round(rng, material.NAMES)[0])
    return sometimes(rng, 0.12, add_generation_prompt=[False, False, True])
