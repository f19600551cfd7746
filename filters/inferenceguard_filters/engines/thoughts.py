"""Puts back what an engine's reasoning parser took out of a model's output: the marks around its thought.

The marks are read from the chat template, which knows how the model writes them. Only a thought between two plain tags
is restored. A format with headers, such as gpt-oss's, has state that a parser cannot take up halfway.
"""

import re
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json

_THOUGHT, _ANSWER = "Pondering", "Replying"
SAMPLE: list[Json] = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "reasoning_content": _THOUGHT, "content": _ANSWER},
]
"""A chat whose rendering shows the marks."""
_TAG = r"(?:<[^<>\s]+>|\[[^\[\]\s]+\])"
_SHOWN = re.compile(rf"(?P<opening>{_TAG}\w*\s*){_THOUGHT}(?P<closing>\s*{_TAG}\s*){_ANSWER}")
_HEADER_CHARS = 8
"""This much of the end of a turn's header must be the same in the sample and in the prompt."""


@dataclass(frozen=True, slots=True)
class Marks:
    opening: str
    """Empty if the prompt itself opens the thought."""
    closing: str

    def around(self, reasoning: str, text: str) -> str:
        """The output as the model wrote it. Some parsers pass on the white space beside a mark, and others drop it."""
        opening = self.opening.rstrip() if reasoning[:1].isspace() else self.opening
        closing = self.closing.lstrip() if reasoning[-1:].isspace() else self.closing
        closing = closing.rstrip() if text[:1].isspace() else closing
        return opening + reasoning + (closing + text if text else "")


USUAL = Marks("<think>", "</think>")


def marks_for(prompt: str, sample: str, *, knows_usual: bool) -> Marks | None:
    """`prompt` is the end of the rendered prompt, and `sample` the rendering of SAMPLE.

    Some templates, such as DeepSeek-R1's, never show a past thought. The usual marks then hold if the model
    `knows_usual`, by having a token for them.
    """
    bare = prompt.rstrip()
    if _THOUGHT not in sample:
        if bare.endswith(USUAL.opening):
            return Marks("", USUAL.closing)
        return USUAL if knows_usual and not bare.endswith(USUAL.closing) else None
    if not (shown := _SHOWN.search(sample)):
        return None
    if bare.endswith(shown["opening"].rstrip()):
        return Marks("", shown["closing"])
    header = sample[: shown.start()]
    if not bare.endswith(header.rstrip()[-_HEADER_CHARS:]):
        return None
    gap = header[len(header.rstrip()) :].removeprefix(prompt[len(bare) :])
    return Marks(gap + shown["opening"], shown["closing"])
