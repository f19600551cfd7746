"""Stand-ins for vLLM and SGLang that score a text. Their model knows one answer to each question: the same words."""

import json
import math
import re
import zlib

from inferenceguard_filters.spot_checks.scorer import USER_AGENT
from rigs import engine, replicas

_CANDIDATES = 20
_LIKELY, _UNLIKELY = math.log(0.98), math.log(1e-6)
_ASSISTANT = 0
FOREIGN = "Sourdough needs a lively starter and a slow rise."


def tokens_of(text):
    return [1 + zlib.crc32(word.encode()) % 100_000 for word in re.findall(r"</?think>|\w+|[^\w\s]", text)]


def is_scoring(request):
    return "prompt_logprobs" in request.json or "return_logprob" in request.json


class ScoringReplica(replicas.Replica):
    """A token is likely if it is in the prompt, or among the `known` words. `on_scoring` may answer in its place.

    `before_spot_check` holds up each of a check's requests that needs the engine itself, and not only its server.
    """

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.behaviour = replicas.healthy
        self.pages.pop("/metrics", None)
        self.known, self.on_scoring, self.opening = "".join(engine.GOOD_TOKENS), None, ""
        self.before_spot_check, self.kept_waiting = None, []

    @property
    def scorings(self):
        return [one.json for one in self.probes if is_scoring(one)]

    def _respond(self, request):
        body = request.json
        if request.path == "/tokenize":
            said = body["prompt"] if "prompt" in body else " ".join(one["content"] for one in body["messages"])
            return engine.json_reply({"tokens": tokens_of(said) + [_ASSISTANT] * ("messages" in body)})
        if self.before_spot_check and request.headers.get("user-agent") == USER_AGENT:
            self.kept_waiting.append(request)
            self.before_spot_check()
        if is_scoring(request):
            return self.on_scoring(request) if self.on_scoring else self._score(body)
        if isinstance(body.get("prompt"), list):
            return engine.json_reply({"choices": [{"text": f"{self.opening}Well"}]})
        return super()._respond(request)

    def _score(self, body):
        tokens = body.get("prompt") or body["input_ids"]
        prompt = tokens[: tokens.index(_ASSISTANT)] if _ASSISTANT in tokens else tokens
        likely = {*prompt, *tokens_of(self.known)}
        odds = [_odds(token, token in likely) for token in tokens]
        if "prompt" in body:
            return engine.Reply([vllm_reply(odds)])
        start = body["logprob_start_len"]
        chosen = [[one[token], token, "x"] for token, one in zip(tokens, odds, strict=True)][start:]
        top = [[[logprob, token, None] for token, logprob in one.items()][-_CANDIDATES:] for one in odds[start:]]
        return engine.json_reply({"meta_info": {"input_token_logprobs": chosen, "input_top_logprobs": top}})


def _odds(token, is_likely):
    """By token, the chosen one first."""
    others = {200_000 + rank: math.log(0.001) for rank in range(1, _CANDIDATES)}
    return {token: _LIKELY, **others} if is_likely else {token: _UNLIKELY, 200_000: _LIKELY, **others}


def vllm_reply(odds, text="x"):
    positions = [
        {str(token): {"logprob": logprob, "rank": 1, "decoded_token": text} for token, logprob in one.items()}
        for one in odds[1:]
    ]
    choice = {"index": 0, "text": " ", "prompt_logprobs": [None, *positions], "prompt_token_ids": None}
    return json.dumps({"choices": [choice], "usage": {"prompt_tokens": len(odds)}}, separators=(",", ":")).encode()


def but_for_canaries(reply):
    return lambda request: replicas.healthy(request) if replicas.is_canary(request) else reply
