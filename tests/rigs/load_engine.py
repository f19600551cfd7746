"""A stand-in engine that is cheap enough for load, as a program: `load_engine.py PORT OWNER`.

The answer depends only on the request's `user` and `max_tokens`, so a client can check every byte of it.
It runs to that limit, unless `metadata.tokens` is a length to stop at. It takes `stream_interval` as vLLM does.
Having no tokenizer, it reports the request's own `prompt_tokens` as usage, and no usage without it.
A `user` that starts with "doomed" gets an empty answer, and one that starts with "looping" ends in a loop.
POST /mode/NAME makes the engine misbehave from then on.
"""

import asyncio
import contextlib
import functools
import json
import sys
import time
import zlib

from aiohttp import web

TOKENS_PER_SECOND = 50
_WORDS = "the moon pulls on sea and tide turns twice a day while boats rest near old harbour wall 潮汐".split()  # noqa: SIM905
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "demo"}


def words(seed, count):
    return [" " + _WORDS[zlib.crc32(f"{seed}:{index}".encode()) % len(_WORDS)] for index in range(count)]


def frames(tokens, interval=1):
    yield _frame({"role": "assistant", "content": ""})
    yield from map(_token_frame, tokens[:1])
    yield from (_token_frame("".join(tokens[start : start + interval])) for start in range(1, len(tokens), interval))
    yield _frame({}, "stop")
    yield b"data: [DONE]\n\n"


def _frame(delta, finish=None):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return f"data: {json.dumps(_HEAD | {'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


@functools.lru_cache(maxsize=64)
def _token_frame(token):
    return _frame({"content": token})


def document(tokens, prompt_tokens=0):
    choice = {"index": 0, "message": {"role": "assistant", "content": "".join(tokens)}, "finish_reason": "stop"}
    usage = {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(tokens)}} if prompt_tokens else {}
    return json.dumps(_HEAD | {"object": "chat.completion", "choices": [choice]} | usage).encode()


def expected(request):
    tokens = words(request.get("user"), request["max_tokens"])
    return b"".join(frames(tokens)) if request.get("stream") else document(tokens, request.get("prompt_tokens", 0))


class _Engine:
    mode = "healthy"

    def __init__(self, owner):
        self.owner = owner

    async def set_mode(self, http):
        self.mode = http.match_info["name"]
        return web.Response()

    async def models(self, _):
        return web.json_response(
            {"object": "list", "data": [{"id": "demo", "object": "model", "owned_by": self.owner}]}
        )

    async def version(self, _):
        return web.json_response({"version": "0.32.0"})

    async def tokenize(self, http):
        """Its tokens are words, which would contradict a guard's tokenizer. So only a resume is told of them."""
        if http.headers.get("user-agent") != "inferenceguard-resume":
            return web.Response(status=404)
        turns = (await http.json())["messages"]
        return web.json_response({"tokens": [word for turn in turns for word in turn["content"].split()]})

    async def embeddings(self, http):
        count = len((await http.json())["input"])
        vectors = ",".join(f'{{"index":{index},"embedding":[0.6,{index}]}}' for index in range(count))
        return web.Response(text=f'{{"object":"list","data":[{vectors}]}}', content_type="application/json")

    async def chat(self, http):
        request = json.loads(await http.read())
        if self.mode == "hang":
            await asyncio.sleep(600)
        if self.mode == "reset":
            http.transport.abort()
        empty = self.mode == "empty" or str(request.get("user")).startswith("doomed")
        limit = request.get("max_tokens") or request.get("max_completion_tokens") or 8
        limit = int(request.get("metadata", {}).get("tokens", limit))
        if http.headers.get("user-agent") == "inferenceguard-canary":
            limit = 14  # As long as a real model's list of the days of the week.
        begun = len(request["messages"][-1]["content"].split()) if request.get("continue_final_message") else 0
        tokens = [] if empty else words(request.get("user"), begun + limit)[begun:]
        dies_at = len(tokens) // 2 if self.mode == "die" and tokens else None
        if str(request.get("user")).startswith("looping"):
            tokens[-200:] = ["!"] * 200
        if not request.get("stream"):
            body = document(tokens, request.get("prompt_tokens", 0))
            return web.Response(body=body, content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        interval, due = request.get("stream_interval", 1), time.monotonic()
        step_seconds, unsent = 1 / request.get("tokens_per_second", TOKENS_PER_SECOND), len(tokens)
        with contextlib.suppress(ConnectionError):
            await response.prepare(http)
            for number, frame in enumerate(frames(tokens, interval)):
                if number == dies_at:
                    await response.write(frame[:60])
                    http.transport.close()
                    break
                await response.write(frame)
                steps = max(min(interval, unsent), 1) if number else 1
                unsent, due = unsent - steps, due + steps * step_seconds  # A late write does not slow the rest.
                await asyncio.sleep(due - time.monotonic())
        return response


@contextlib.contextmanager
def load_engine(folder, port=None, owner="tests"):
    """Yields the running program and its URL. With the `owner` "vllm", a guard takes it for that engine."""
    from rigs.processes import answers, free_port, running

    url = f"http://127.0.0.1:{(port := port or free_port())}"
    with running([sys.executable, "-P", __file__, port, owner], folder / f"engine-{port}.log") as program:
        program.wait_until(lambda: answers(f"{url}/health"), "the engine")
        yield program, url


def main(port, owner):
    engine, app = _Engine(owner), web.Application(client_max_size=64 << 20)
    app.router.add_get("/v1/models", engine.models)
    app.router.add_get("/version", engine.version)
    app.router.add_get("/health", engine.models)
    app.router.add_post("/v1/chat/completions", engine.chat)
    app.router.add_post("/v1/embeddings", engine.embeddings)
    app.router.add_post("/tokenize", engine.tokenize)
    app.router.add_post("/mode/{name}", engine.set_mode)
    options = {"access_log": None, "handler_cancellation": True, "backlog": 4096, "shutdown_timeout": 0.1}
    # Not on uvloop, which accepts one connection in each turn of its loop, and so keeps a burst waiting.
    web.run_app(app, host="127.0.0.1", port=port, **options)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
