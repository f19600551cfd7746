"""Asks the engine's own tokenize route about a request whose count is in doubt and could decide the verdict."""

import random
import time
from typing import Any

import orjson

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.dialects.request import Chat, Request, Text
from inferenceguard_filters.engine_client import EngineClient, NoAnswer
from inferenceguard_filters.engines import Profile, profile_for
from inferenceguard_filters.engines.conversation import brings_template

_TIMEOUT_SECONDS = 2.0
_PAUSE_SECONDS = 30
_MAX_OPEN_QUESTIONS = 8
_MAX_QUESTION_BYTES = 8 << 20


def question_for(request: Request, profile: Profile) -> tuple[str, bytes] | None:
    """The route and the body, if the engine can be asked about this request.

    We ask with our own key, before the engine has checked the client's. So it must fetch and run nothing.
    """
    (prompt, *others), question = request.prompts, None
    if others or len(request.raw) > _MAX_QUESTION_BYTES:
        return None
    if isinstance(prompt, Text) and prompt.complete:
        question = profile.question_about_text(prompt)
    elif isinstance(prompt, Chat) and not brings_template(prompt.body):
        question = profile.question_about_chat(prompt, request.body)
    try:
        return question and (question[0], orjson.dumps({"model": request.body.get("model")} | question[1]))
    except TypeError:
        return None


class EngineCounter:
    """For one guard. An engine that is slow, or lacks the route, is left alone for a while."""

    def __init__(self) -> None:
        self._paused_until: dict[str, float] = {}
        self._open = 0

    async def count(self, policy: Policy, route: str, question: bytes) -> int | None:
        profile = profile_for(policy.model.engine, policy.model.engine_version)
        answer = await self._ask(policy, route, question)
        if follow_up := profile.follow_up(as_object(answer)):
            answer = await self._ask(policy, *follow_up)
        return _count_in(answer)

    async def _ask(self, policy: Policy, route: str, question: Json | bytes) -> Any:
        if self._open >= _MAX_OPEN_QUESTIONS or time.monotonic() < self._paused_until.get(route, 0):
            return None
        client = EngineClient(random.choice(policy.replicas), policy.access, _TIMEOUT_SECONDS)
        self._open += 1
        try:
            async with client.ask(route, question) as response:
                if response.status == 200:
                    return await response.json()
                if response.status not in (401, 403, 404, 405, 501):
                    return None  # The route works. It refused this request, as the inference route will.
        except NoAnswer:
            pass
        finally:
            self._open -= 1
        self._paused_until[route] = time.monotonic() + _PAUSE_SECONDS
        return None


def _count_in(answer: Any) -> int | None:
    fields = as_object(answer)
    tokens = answer if isinstance(answer, list) else fields.get("tokens") or fields.get("tokenize_response")
    stated = as_count(fields.get("count", fields.get("input_tokens")))
    return stated or (len(tokens) if isinstance(tokens, list) else None) or None
