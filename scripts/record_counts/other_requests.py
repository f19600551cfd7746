"""Random requests for /v1/completions, /v1/responses and /v1/messages."""

import json
from random import Random

import material
from material import Json, sometimes, string_or_parts, text


def completion(rng: Random) -> Json:
    def words() -> str:
        return "".join(text(rng) for _ in range(rng.randint(1, 4)))

    def ids() -> list[int]:
        return [rng.randrange(49152) for _ in range(rng.randint(1, 6))]

    prompt = rng.choice([words(), words(), words(), [words(), words()], ids(), [ids(), ids()]])
    return {"prompt": prompt} | sometimes(
        rng, 0.15, add_special_tokens=[True, False], truncate_prompt_tokens=[4, -1], echo=[True], max_tokens=[5]
    )


def response(rng: Random) -> Json:
    request: Json = {"input": text(rng) if rng.random() < 0.2 else _response_items(rng)}
    if rng.random() < 0.45:
        request["tools"] = [{"type": "function"} | material.function(rng, name) for name in material.tool_names(rng)]
        named = {"type": "function", "name": request["tools"][0]["name"]}
        request |= sometimes(rng, 0.5, tool_choice=["auto", "none", "required", named])
    request |= sometimes(rng, 0.3, instructions=[text(rng)], reasoning=[{"effort": "none"}, {"effort": "high"}])
    return request | sometimes(rng, 0.15, chat_template_kwargs=[material.template_kwargs(rng)], max_output_tokens=[64])


def _response_items(rng: Random) -> list[Json]:
    def said(role: str) -> Json:
        return {"role": role, "content": string_or_parts(rng, "input_text")} | sometimes(rng, 0.4, type=["message"])

    items = [said(rng.choice(["system", "developer"]))] if rng.random() < 0.3 else []
    items.append(said("user"))
    for turn in range(rng.choice([0, 1, 1, 2])):
        if rng.random() < 0.35:
            thought = sometimes(rng, 0.7, content=[[material.part(rng, "reasoning_text")]])
            summary = rng.choice([[], [material.part(rng, "summary_text")]])
            items.append({"type": "reasoning", "id": f"rs_{turn}", "summary": summary} | thought)
        draw = rng.random()
        if draw < 0.7:
            items.append(_response_answer(rng, turn))
        items += _response_calls(rng, turn) if draw > 0.45 else [said("user")]
    if rng.random() < 0.1:
        items.append(_response_answer(rng, 9, status="incomplete"))
    return items


def _response_answer(rng: Random, turn: int, status: str = "completed") -> Json:
    if rng.random() < 0.4:
        return {"role": "assistant", "content": text(rng)}
    parts = [material.part(rng, "output_text") | {"annotations": []} for _ in range(rng.choice([1, 1, 2]))]
    return {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": status, "content": parts}


def _response_calls(rng: Random, turn: int) -> list[Json]:
    calls, outputs = [], []
    for name in material.tool_names(rng):
        link = {"call_id": f"call_{turn}{len(calls)}"}
        calls.append({"type": "function_call", "name": name, "arguments": material.arguments(rng)} | link)
        outputs.append({"type": "function_call_output", "output": string_or_parts(rng, "input_text")} | link)
    return calls + outputs


def message(rng: Random) -> Json:
    request: Json = {"max_tokens": 2048, "messages": _anthropic_turns(rng)}
    billed = [{"type": "text", "text": material.BILLING}, material.part(rng, "text")]
    request |= sometimes(rng, 0.55, system=[text(rng), [material.part(rng, "text") for _ in range(2)], billed])
    if rng.random() < 0.45:
        request["tools"] = [_anthropic_tool(rng, name) for name in material.tool_names(rng)]
        named = {"type": "tool", "name": request["tools"][0]["name"]}
        request |= sometimes(rng, 0.5, tool_choice=[{"type": "auto"}, {"type": "any"}, {"type": "none"}, named])
    return request | sometimes(
        rng,
        0.17,
        thinking=[{"type": "enabled", "budget_tokens": 1024}, {"type": "disabled"}, {"type": "adaptive"}],
        output_config=[{"effort": "low"}, {"effort": "high"}],
        chat_template_kwargs=[material.template_kwargs(rng)],
    )


def _anthropic_tool(rng: Random, name: str) -> Json:
    tool = {"name": name, "input_schema": rng.choice(material.SCHEMAS)}
    tool |= sometimes(rng, 0.7, description=material.DESCRIPTIONS)
    return material.shuffled(rng, tool | sometimes(rng, 0.15, strict=[True], cache_control=[{"type": "ephemeral"}]))


def _anthropic_turns(rng: Random) -> list[Json]:
    turns = [{"role": "user", "content": string_or_parts(rng, "text")}]
    for turn in range(rng.choice([0, 1, 1, 2])):
        thinking = [material.part(rng, "thinking") | {"signature": "c2ln"}]
        said = list(rng.choice([[], [], thinking, thinking, [{"type": "redacted_thinking", "data": "eA=="}]]))
        names = material.tool_names(rng) if rng.random() < 0.55 else []
        said += [material.part(rng, "text") for _ in range(rng.choice([0, 1] if names else [1, 1, 2]))]
        heard = []
        for index, name in enumerate(names):
            call_id = f"toolu_{turn}{index}"
            arguments = json.loads(rng.choice(material.ARGUMENTS))
            said.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            result = sometimes(rng, 0.9, content=[string_or_parts(rng, "text")]) | sometimes(rng, 0.15, is_error=[True])
            heard.append({"type": "tool_result", "tool_use_id": call_id} | result)
        if not names or rng.random() < 0.3:
            heard.append(material.part(rng, "text"))
        turns += [{"role": "assistant", "content": said}, {"role": "user", "content": heard}]
    if rng.random() < 0.15:
        turns.append({"role": "assistant", "content": "The answer is"})
    return turns
