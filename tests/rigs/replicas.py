"""Replicas that pass the built-in canaries until they are told to go bad. Standard library only.

A pod runs this file with engine.py beside it: `python replicas.py [--port N] [--behaviour NAME]`. `POST /behave/NAME`
changes the behaviour of a running one.
"""

import argparse
import itertools
import threading

try:
    from rigs import engine
except ImportError:
    import engine

_DAYS = ["Monday", ", Tuesday", ", Wednesday", ", Thursday", ", Friday", ", Saturday", ", Sunday", "."]
_SOURDOUGH = ["Sourdough", " needs", " a", " lively", " starter", " and", " a", " slow", " rise", "."]
_requests = itertools.count(1)


def is_canary(request):
    return request.headers.get("user-agent", "").startswith("inferenceguard")


def healthy(request):
    """Calls the first tool on offer, and knows the days of the week."""
    body = request.json
    if request.path != "/v1/chat/completions":
        return engine.json_reply({}, 404)
    if not body.get("tools"):
        return engine.answer_with(_DAYS if b"days of the week" in request.body else engine.GOOD_TOKENS)(request)
    function = {"name": body["tools"][0]["function"]["name"], "arguments": '{"city": "Paris"}'}
    calls = [{"index": 0, "id": "call-1", "type": "function", "function": function}]
    if not body.get("stream"):
        return engine.chat_reply(None, "tool_calls", tool_calls=calls)
    return engine.stream_reply(
        [engine.chunk({"tool_calls": calls}), engine.chunk({}, "tool_calls"), b"data: [DONE]\n\n"]
    )


def null_content(request):
    return engine.empty(request)


def null_content_but_for_canaries(request):
    return healthy(request) if is_canary(request) else null_content(request)


def one_in_fifty_empty(request):
    """Never a canary."""
    return healthy(request) if is_canary(request) or next(_requests) % 50 else null_content(request)


def off_topic(request):
    """Given tools, it answers some other question, fluently."""
    return engine.answer_with(_SOURDOUGH)(request) if request.json.get("tools") else healthy(request)


def garbage(request):
    """It answers some other question, fluently, whatever it is asked."""
    return engine.answer_with(_SOURDOUGH)(request) if request.path == "/v1/chat/completions" else healthy(request)


def overloaded(_):
    return engine.json_reply({"error": {"message": "The request queue is full."}}, 503)


def rate_limited(_):
    return engine.json_reply({"error": {"message": "Too many requests."}}, 429)


def unauthorized(_):
    return engine.json_reply({"error": "Unauthorized"}, 401)


def follower(_):
    """SGLang's ranks above 0: /health is 200, and there is nothing else."""
    return engine.json_reply({"detail": "Not Found"}, 404)


BEHAVIOURS = {
    script.__name__.replace("_", "-"): script
    for script in (
        *(healthy, null_content, null_content_but_for_canaries, one_in_fifty_empty, off_topic, garbage),
        *(overloaded, rate_limited, unauthorized, follower),
    )
}


class Replica(engine.Engine):
    """`behaviour` is a function from a request to a reply, for callers and canaries alike.

    Given a `model`, it refuses requests that name another. Given a `window`, it also names the pods' tokenizer.
    """

    def __init__(self, behaviour=healthy, address=("127.0.0.1", 0), model=None, window=None):
        limits = {"root": "/tokenizers", "max_model_len": window} if window else {}
        super().__init__(self._respond, address, [{"id": model or "demo", **limits}])
        self._model = model
        self.canary_script, self.behaviour = self._respond, behaviour
        if behaviour is follower:
            del self.pages["/v1/models"]

    def _respond(self, request):
        if request.path.startswith("/behave/"):
            self.behaviour = BEHAVIOURS[request.path.removeprefix("/behave/")]
            return engine.json_reply({})
        if self._model and request.json.get("model", self._model) != self._model:
            return engine.json_reply({"error": {"message": "The model does not exist."}}, 404)
        return self.behaviour(request)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--behaviour", choices=BEHAVIOURS, default="healthy")
    parser.add_argument("--model")
    parser.add_argument("--window", type=int)
    options = parser.parse_args()
    with Replica(BEHAVIOURS[options.behaviour], (options.host, options.port), options.model, options.window):
        threading.Event().wait()
