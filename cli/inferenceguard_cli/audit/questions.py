"""Questions with known answers, and how an answer to one is graded."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from inferenceguard_cli.audit.reply import Reply
from inferenceguard_cli.audit.server import Server
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.results import miss_in

_MIN_OUTPUT_TOKENS = 64
_DECLINES = r"sorry|apolog|unable|cannot|can.t|don.t|assist|help|tool|function"
"""A model that says what it cannot do has understood that it was asked for something."""


class Grade(Enum):
    RIGHT = auto()
    WRONG = auto()
    OFF_TOPIC = auto()
    """Nothing in it shows that the model read the question."""
    UNKNOWN = auto()


@dataclass(frozen=True)
class Question:
    canary: Canary
    topic: str
    """A pattern for words that even a wrong answer would use."""

    def request(self, server: Server, **fields: object) -> Json:
        """The output limit follows the plain answer's length, which leaves room only for a model that reasons."""
        body = self.canary.body | {"stream": False}
        if plain := server.plain:
            needed = 4 * (plain.answer.usage.completion_tokens or plain.answer.chars // 3)
            body["max_tokens"] = min(plain.request["max_tokens"], max(_MIN_OUTPUT_TOKENS, needed))
        return body | fields

    def grade(self, reply: Reply) -> Grade:
        if not reply.served:
            return Grade.UNKNOWN
        if miss_in(self.canary, reply.answer) is None:
            return Grade.RIGHT
        if reply.choice.text.blank or ("<think>" in reply.text and "</think>" not in reply.text):
            return Grade.UNKNOWN  # It was still reasoning, or it chose to call a tool.
        return Grade.WRONG if re.search(f"(?i){self.topic}|{_DECLINES}", reply.text) else Grade.OFF_TOPIC


def days(server: Server) -> Question:
    return Question(server.canary("answer"), "day|week")


def weather(server: Server) -> Question:
    return Question(server.canary("tool-call"), "weather|paris|temperature|forecast|city|sunny|cloud|rain|°")


def capital(server: Server) -> Question:
    return _own(server, "What is the capital of France?", "(?i)paris", "france|capital|city")


def counting(server: Server) -> Question:
    return _own(server, "Count from 1 to 5.", r"(?is)(3|three).{1,20}(4|four).{1,20}(5|five)", r"\d|one|count|number")


def _own(server: Server, text: str, matches: str, topic: str) -> Question:
    canary = server.canary("answer")
    body = canary.body | {"messages": [{"role": "user", "content": text}]}
    return Question(replace(canary, body=body, matches=matches), topic)
