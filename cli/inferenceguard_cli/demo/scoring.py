"""The routes with which the toy model scores a text, in vLLM's form. It expects the words of its one answer."""

import math
import zlib

from aiohttp import web

from inferenceguard_filters.contract.jsontext import Json

ANSWER = "The moon pulls on the sea."
_OTHER_WORDS = 19


def add_routes(app: web.Application) -> None:
    app.router.add_post("/tokenize", _tokenize)
    app.router.add_post("/v1/completions", _score)


async def _tokenize(http: web.Request) -> web.Response:
    request = await http.json()
    text = request.get("prompt") or " ".join(message["content"] for message in request["messages"])
    return web.json_response({"tokens": _tokens(text)})


async def _score(http: web.Request) -> web.Response:
    request = await http.json()
    if "prompt_logprobs" not in request:  # A scorer is first asked for one token, to show that it works.
        return web.json_response({"choices": [{"text": ANSWER.split()[0], "finish_reason": "length"}]})
    return web.json_response({"choices": [{"prompt_logprobs": [None, *map(_odds, request["prompt"][1:])]}]})


def _tokens(text: str) -> list[int]:
    return [_OTHER_WORDS + zlib.crc32(word.encode()) for word in text.split()]


def _odds(token: int) -> Json:
    expected = _tokens(ANSWER)
    likeliest = token if token in expected else expected[0]
    chances = {token: 1e-8, likeliest: 0.98, **dict.fromkeys(range(_OTHER_WORDS), 0.001)}
    return {str(one): {"logprob": math.log(chance), "decoded_token": "word"} for one, chance in chances.items()}
