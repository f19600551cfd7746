"""Gives an answer back the model name that its caller used, where an endpoint picker has put another in the request.

llm-d's picker does this to the answers that pass through it. It gets only a copy of ours.
"""

import re
from typing import NamedTuple

import orjson

_MODEL = re.compile(rb'("model"\s*:\s*)("[^"\\]{0,1024}(?:\\.[^"\\]{0,1024}){0,256}")')
"""It finds only keys, since a quote within a JSON string is escaped."""


class Renaming(NamedTuple):
    served: str
    asked: str

    def apply(self, chunk: bytes) -> bytes:
        asked = orjson.dumps(self.asked)
        return _MODEL.sub(lambda found: found[1] + asked if _text(found[2]) == self.served else found[0], chunk)


def models_in(request: bytes) -> set[str]:
    """Parsing a large request would hold up every other stream. So this also finds a `model` in a nested object."""
    return {_text(found[2]) for found in _MODEL.finditer(request)}


def renaming_between(asked: set[str], served: set[str]) -> Renaming | None:
    gone, new = asked - served, served - asked
    return Renaming(new.pop(), gone.pop()) if len(gone) == len(new) == 1 else None


def _text(literal: bytes) -> str:
    try:
        return str(orjson.loads(literal))
    except orjson.JSONDecodeError:
        return ""
