"""Probes that ask one group the same questions twice, with one thing changed: the tools, or the adapter."""

from collections.abc import Awaitable, Callable, Sequence

from inferenceguard_operator.health.canaries import Canary
from inferenceguard_operator.health.results import PASSED, SENSELESS, Result, Verdict

Ask = Callable[[Canary], Awaitable[Result]]

_MORE_QUESTIONS_FAILED = 2
_BASE_FAILS_TOO = Result(Verdict.INCONCLUSIVE, "the base model fails too")


async def fails_with_tools(ask: Ask, questions: Sequence[tuple[Canary, Canary]]) -> bool | None:
    """Each question comes with tools and without. One sensible answer with tools acquits. None if it cannot be told."""
    failed = 0
    for with_tools, plain in questions:
        result = await ask(with_tools)
        if result == PASSED:
            return False
        failed += result in SENSELESS and await ask(plain) == PASSED
    return True if failed >= _MORE_QUESTIONS_FAILED else None


async def check_adapter(ask: Ask, ask_base: Ask, questions: Sequence[Canary]) -> list[Result]:
    """What the base model gets wrong in the same way is no fault of the adapter's."""
    results = []
    for question in questions:
        results.append(result := await ask(question))
        if result != PASSED and not result.failed:
            return [result]
    if all(result.verdict is Verdict.BROKEN for result in results):
        control = await ask_base(questions[0])
        return [_BASE_FAILS_TOO] if control.verdict is Verdict.BROKEN else results
    return results
