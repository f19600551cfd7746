"""What one canary showed. A reason is in our own words: it holds nothing of the answer, so it may be logged."""

import math
from enum import StrEnum
from typing import NamedTuple

import regex  # type: ignore[import-untyped]

from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.detectors.periods import unit_of
from inferenceguard_filters.detectors.reasoning_exhausted import ran_out_reasoning
from inferenceguard_filters.detectors.token_loop import MAX_UNIT_CHARS, is_nan_unit
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.update import Finish
from inferenceguard_operator.health.canaries import ON_TOPIC, Canary, Like

_MATCH_SECONDS = 0.1
_NAN_TOKENS = 8
_BROKEN_STATUSES = (424, 500)
"""DJL says 424 when its worker failed. 502 to 504 come from a queue, a proxy or a model that is still loading."""
_BUSY_STATUSES = (429, 502, 503, 504)
_REFUSED_STATUSES = (400, 404, 405, 413, 415, 422, 501)


class Verdict(StrEnum):
    PASSED = "passed"
    BROKEN = "broken"
    """The checks found a fault."""
    WRONG = "wrong"
    """A sound answer, but not the expected one."""
    REFUSED = "refused"
    """The engine does not take such requests, and says so."""
    INCONCLUSIVE = "inconclusive"


class Result(NamedTuple):
    verdict: Verdict
    reason: str = ""

    @property
    def failed(self) -> bool:
        return self.verdict is Verdict.BROKEN or self.verdict is Verdict.WRONG

    @property
    def unanswered(self) -> bool:
        """The replica said nothing, or turned the canary away. It is busy, or it is hung."""
        return self in _UNANSWERED


class CanaryRun(NamedTuple):
    canary: Canary
    result: Result
    sent_at: float
    ended_at: float


PASSED = Result(Verdict.PASSED)
UNREACHABLE = Result(Verdict.INCONCLUSIVE, "the connection failed")
TIMED_OUT = Result(Verdict.INCONCLUSIVE, "no answer in time")
TOO_SLOW = Result(Verdict.INCONCLUSIVE, "only part of an answer in time")
STILL_REASONING = Result(Verdict.INCONCLUSIVE, "the model was still reasoning at the output limit")
OFF_TOPIC = Result(Verdict.WRONG, "an answer about something else")
LEAKED = Result(Verdict.WRONG, "an answer that holds another request's code")
BAD_CACHE = Result(Verdict.BROKEN, "right with the cache bypassed, and wrong from the cache")
UNABLE = Result(Verdict.INCONCLUSIVE, "the model does not recall a code")
SENSELESS = (OFF_TOPIC, BAD_CACHE, Result(Verdict.BROKEN, Code.EMPTY_RESPONSE), Result(Verdict.BROKEN, Code.TOKEN_LOOP))
"""Failures that a lack of ability does not explain. A 500 is not one: some engines refuse tools that way."""


def of_status(status: int) -> Result:
    if status in _BROKEN_STATUSES:
        return Result(Verdict.BROKEN, f"status {status}")
    return Result(Verdict.REFUSED if status in _REFUSED_STATUSES else Verdict.INCONCLUSIVE, f"status {status}")


_UNANSWERED = frozenset((TIMED_OUT, *map(of_status, _BUSY_STATUSES)))


def of_answer(canary: Canary, judge: Judge) -> Result:
    answer = judge.answer
    if judge.unjudged:
        return Result(Verdict.INCONCLUSIVE, "an answer that we cannot read")
    if any(choice.finish is Finish.ABORTED for choice in answer.choices.values()):
        return Result(Verdict.INCONCLUSIVE, "aborted by the engine")  # Which is how some shed load.
    if fault := judge.fault:
        stated = answer.error.status if answer.error else None
        if stated or not fault.blames_replica:
            return of_status(stated or fault.status)
        return Result(Verdict.BROKEN, fault.code)
    try:
        miss = miss_in(canary, answer)
    except TimeoutError:
        return Result(Verdict.INCONCLUSIVE, "expect.matches took too long; simplify it")
    if miss is None:
        return PASSED
    if miss == LEAKED.reason:
        return LEAKED
    if judge.suspicion == Code.TOKEN_LOOP:
        return Result(Verdict.BROKEN, Code.TOKEN_LOOP)
    if observed := next((found.fault for found in judge.findings if found.fault.blames_replica), None):
        return Result(Verdict.BROKEN, observed.code)
    # A tool parser may have dropped the call, or hidden reasoning may have left too little room for the answer.
    if judge.suspicion == Code.INCOMPLETE_RESPONSE:
        return Result(Verdict.INCONCLUSIVE, "the output limit went on tokens that were not shown")
    if any(_was_still_reasoning(choice, answer, canary) for choice in answer.choices.values()):
        return STILL_REASONING
    return Result(Verdict.WRONG, miss)


def is_nan_so_far(answer: Answer) -> bool:
    """None of our own questions is answered with a run of "!" or "<unk>", so a few such tokens settle it."""
    latest = (choice.latest for choice in answer.touched)
    return any(prose.streak >= _NAN_TOKENS and is_nan_unit(prose.last_piece) for prose in latest)


def of_nonsense_so_far(canary: Canary, answer: Answer) -> Result | None:
    """The failure, if an unfinished answer to a question of ours has nothing to do with it."""
    if miss_in(canary, answer) != OFF_TOPIC.reason:
        return None
    is_loop = any(unit_of(choice.latest.tail().lstrip(), MAX_UNIT_CHARS) for choice in answer.choices.values())
    return Result(Verdict.BROKEN, Code.TOKEN_LOOP) if is_loop else OFF_TOPIC


def spent_its_budget(answer: Answer) -> bool:
    finishes = {choice.finish for choice in answer.choices.values()}
    return finishes == {Finish.LENGTH} and answer.usage.completion_tokens != 0


def miss_in(canary: Canary, answer: Answer) -> str | None:
    """How the answer falls short of what is expected, if it does."""
    choices = answer.choices.values()
    if canary.tool_call:
        calls = [call for choice in choices for call in choice.calls.values() if call.name == canary.tool_call]
        sound = any(jsontext.is_json(call.arguments.whole() or "{}") for call in calls)
        return None if sound else "no call of the expected tool"
    if canary.matches:
        # For our own questions, a model that names the answer while reasoning has shown that it works.
        texts = [choice.text for choice in choices] + [choice.reasoning for choice in choices if canary.built_in]
        said = [text.whole() or text.tail() for text in texts[:8]]
        if any(code in text for code in canary.foreign_codes for text in said):
            return LEAKED.reason
        if any(_search(canary.matches, text) for text in said):
            return None
        if canary.control and canary.like is Like.TOOLS and any(choice.calls for choice in choices):
            return None
        is_unrelated = canary.control and not any(_search(ON_TOPIC, text) for text in said)
        return OFF_TOPIC.reason if is_unrelated else "not the expected answer"
    if canary.built_in and canary.dialect.name == "embeddings":
        return None if _first_two_are_closest(answer.vectors or []) else "vectors that do not follow meaning"
    reasoned = any(not choice.reasoning.blank for choice in choices)
    return None if answer.usable or answer.vectors or reasoned else "no content"


def _search(pattern: str, text: str) -> bool:
    try:
        return bool(regex.search(pattern, text, timeout=_MATCH_SECONDS, concurrent=True))
    except (regex.error, MemoryError, RecursionError):
        raise TimeoutError from None


def _was_still_reasoning(choice: Choice, answer: Answer, canary: Canary) -> bool:
    text = choice.text.whole() or ""
    # With no reasoning parser, the thoughts are in the text.
    unparsed = choice.finish is Finish.LENGTH and "<think>" in text and "</think>" not in text
    return unparsed or ran_out_reasoning(choice, answer, canary.facts)


def _first_two_are_closest(vectors: list[object]) -> bool:
    try:
        first, similar, other = (unit([float(x) for x in jsontext.as_list(vector)]) for vector in vectors)
        return math.dist(first, similar) < math.dist(first, other)
    except (ValueError, TypeError, ArithmeticError):
        return False


def unit(vector: list[float]) -> list[float]:
    length = math.hypot(*vector)
    return [x / length for x in vector]
