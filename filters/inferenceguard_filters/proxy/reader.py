"""Asks the replica that will go on with a stream how it renders a chat, and how it splits a text into tokens."""

import contextlib
from dataclasses import dataclass
from typing import Any, TypeVar

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json, as_list, as_text
from inferenceguard_filters.detectors.engine_error import FAILURE_STATUSES
from inferenceguard_filters.dialects.request import Chat, Text
from inferenceguard_filters.engine_client import EngineClient, NoAnswer
from inferenceguard_filters.engines.base import Profile, Question
from inferenceguard_filters.proxy.splice import SeamError

_T = TypeVar("_T")


class UnmeasuredError(Exception):
    """The replica failed to say what its template does to the text. Another replica may."""


@dataclass(frozen=True, slots=True)
class Reader:
    client: EngineClient
    profile: Profile
    model: object
    """As the request names it."""

    async def ask(self, question: Question | None) -> Json:
        """Empty if the engine has no way to tell. Raises UnmeasuredError if it failed to."""
        return jsontext.parse_object(await self.read(*question)) if question else {}

    async def read(self, path: str, body: Json) -> bytes:
        with contextlib.suppress(NoAnswer):
            async with self.client.ask(path, ({"model": self.model} if self.model else {}) | body) as response:
                if response.status not in FAILURE_STATUSES:
                    return await response.read() if response.status == 200 else b""
        raise UnmeasuredError

    async def tokens_of_text(self, text: str) -> list[Any]:
        return (
            await self._tokens(self.profile.question_about_text(Text(text, add_special_tokens=False))) if text else []
        )

    async def tokens_of_chat(self, chat: Json) -> list[Any]:
        return await self._tokens(self.profile.question_about_chat(Chat(chat), chat))

    async def text_of_tokens(self, tokens: list[Any]) -> str:
        answer = await self.ask(("/detokenize", {"tokens": tokens, "skip_special_tokens": False}))
        return _required(as_text(answer.get("prompt") or answer.get("text")))

    async def text_of_chat(self, chat: Json) -> str:
        answer = await self.ask(self.profile.question_about_chat(Chat(chat), chat))
        return as_text(answer.get("prompt")) or await self.text_of_tokens(_required(as_list(answer.get("tokens"))))

    async def _tokens(self, question: Question | None) -> list[Any]:
        return _required(as_list((await self.ask(question)).get("tokens")))


def _required(answer: _T) -> _T:
    if not answer:
        raise SeamError("the engine does not show how it renders the chat")
    return answer
