"""Scripted replicas of a toy model whose tokens are words, and that model's tokenizer."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from inferenceguard_cli.demo import scoring
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.web import serving

CONTEXT_LENGTH = 4096
_TOKEN_SECONDS = 0.005
_ANOTHERS_ANSWER = "Preheat the oven to 180 degrees."


@dataclass(frozen=True)
class Output:
    tokens: tuple[str, ...] = ()
    finish: str = "stop"
    tool: str | None = None
    hangs_up: bool = False


Behaviour = Callable[[Json], Output]


def healthy(request: Json) -> Output:
    if request.get("tools"):
        return Output(finish="tool_calls", tool=request["tools"][0]["function"]["name"])
    if request.get("max_tokens", 0) + _prompt_tokens(request) > CONTEXT_LENGTH:
        return Output()
    begun = request["messages"][-1]["content"] if request.get("continue_final_message") else ""
    return Output(_words(scoring.ANSWER).tokens[len(begun.split()) :])


def dying(request: Json) -> Output:
    return Output(healthy(request).tokens[:3], hangs_up=True)


def one_token(request: Json) -> Output:
    return Output(("The",), "length")


def null_content(request: Json) -> Output:
    return Output(finish="length")


def looping(request: Json) -> Output:
    return Output(("!",) * request.get("max_tokens", 256), "length")


def off_topic(request: Json) -> Output:
    return _words(_ANOTHERS_ANSWER) if request.get("tools") else healthy(request)


def mixing_up(one_in: int) -> Behaviour:
    """From the first request on. The demo's canary has tools, and never meets the fault."""
    numbers = itertools.count()
    return lambda request: (
        healthy(request) if request.get("tools") or next(numbers) % one_in else _words(_ANOTHERS_ANSWER)
    )


class StandInEngine:
    def __init__(self) -> None:
        self.behaviour: Behaviour = healthy
        self.address = Address("127.0.0.1", 0)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator["StandInEngine"]:
        app = web.Application()
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._chat)
        scoring.add_routes(app)
        async with serving(app, self.address, hang_ups_cancel=True) as self.address:
            yield self

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": "demo", "max_model_len": CONTEXT_LENGTH}]})

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        request = await http.json()
        output = self.behaviour(request)
        if not request.get("stream"):
            message: Json = {"role": "assistant", "content": "".join(output.tokens)}
            if output.finish != "stop" and not output.tokens:
                message["content"] = None
            if output.tool:
                call = {"name": output.tool, "arguments": '{"city": "Oslo"}'}
                message["tool_calls"] = [{"id": "call_1", "type": "function", "function": call}]
            return web.json_response({"choices": [{"index": 0, "message": message, "finish_reason": output.finish}]})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(http)
            for token in output.tokens:
                await response.write(_chunk({"content": token}, None))
                await asyncio.sleep(_TOKEN_SECONDS)
            if output.hangs_up and http.transport:
                http.transport.close()
                return response
            await response.write(_chunk({}, output.finish) + b"data: [DONE]\n\n")
        return response


def write_tokenizer(folder: Path) -> None:
    model = {"type": "WordLevel", "vocab": {"<word>": 0}, "unk_token": "<word>"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _prompt_tokens(request: Json) -> int:
    return sum(len(message["content"].split()) for message in request["messages"])


def _words(text: str) -> Output:
    first, *rest = text.split()
    return Output((first, *(f" {word}" for word in rest)))


def _chunk(delta: Json, finish: str | None) -> bytes:
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()
