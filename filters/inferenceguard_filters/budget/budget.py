"""Decides whether a request fits: let it through, lower its output limit, or refuse it.

A refusal rests on the least that the prompt can be, and a clamp to the room that is left on an exact count.
"""

from dataclasses import dataclass

from inferenceguard_filters.contract.errors import Code, Fault, overflow_wording
from inferenceguard_filters.contract.policy.model import BudgetPolicy, OnOverflow
from inferenceguard_filters.dialects.request import Count
from inferenceguard_filters.engines import Profile

_GUESS_MARGIN = 256


@dataclass(frozen=True, slots=True)
class Clamp:
    max_tokens: int


@dataclass(frozen=True, slots=True)
class Window:
    length: int
    """As the engine states it."""
    total: int
    """The most that prompt and output may take together."""
    prompt: int
    """The most that the prompt may take."""


@dataclass(frozen=True, slots=True)
class Output:
    """What a request asks for."""

    field: str = "max_tokens"
    asked: int | None = None
    default: int | None = None
    """What the engine is known to apply, because the request sets no limit."""
    usual_default: int | None = None
    """What it may apply, where that is not known."""
    least: int = 0

    @property
    def wanted(self) -> int | None:
        return self.default if self.asked is None else self.asked


def decide(
    output: Output | None, prompt: Count, window: Window | None, policy: BudgetPolicy, profile: Profile
) -> Fault | Clamp | None:
    """`output` is None where there is no output to limit. `prompt` is the request's longest."""
    if output is None:
        return _overflow(Output(), prompt, window) if window and prompt.low > window.prompt else None
    if fault := _over_ceiling(output, policy):
        return fault
    limit = _under_ceiling(output, prompt, window, policy, profile)
    if window:
        if prompt.low > window.prompt or (prompt.low >= window.total and limit != 0):
            return _overflow(output, prompt, window)
        if limit is not None and limit > window.total - prompt.low:
            return _on_overflow(output, limit, prompt, window, policy, profile)
    return Clamp(limit) if limit is not None and limit != output.wanted else None


def surely_fits(output: Output | None, most_tokens: int, window: Window | None, policy: BudgetPolicy) -> bool:
    """Whether every count up to `most_tokens` leads to the same decision, so that there is no need to know it."""
    if window is None:
        return True
    limits = (output.wanted, policy.max_output_tokens) if output else (0,)
    needed = min((limit for limit in limits if limit is not None), default=1)
    return most_tokens <= min(window.prompt, window.total - needed)


def _over_ceiling(output: Output, policy: BudgetPolicy) -> Fault | None:
    ceiling = policy.max_output_tokens
    may_lower = policy.on_overflow is OnOverflow.CLAMP
    for field, tokens in (("min_tokens", output.least), (output.field, 0 if may_lower else output.asked or 0)):
        if ceiling is not None and tokens > ceiling:
            message = (
                f"{field} is {tokens}, and this model allows {ceiling} output tokens. Set it to {ceiling} or less."
            )
            return Fault(Code.MAX_TOKENS_EXCEEDED, message, status=400, param=field)
    return None


def _under_ceiling(
    output: Output, prompt: Count, window: Window | None, policy: BudgetPolicy, profile: Profile
) -> int | None:
    """The output limit once the ceiling is applied. None leaves it to the engine."""
    ceiling = policy.max_output_tokens
    if ceiling is None or output.wanted is not None:
        return output.wanted if ceiling is None else min(ceiling, output.wanted or 0)
    if output.usual_default is not None and output.usual_default <= ceiling:
        return None
    likely = prompt.high if prompt.guess is None else min(prompt.high, prompt.guess * 9 // 8 + _GUESS_MARGIN)
    if window is None or likely + ceiling <= window.total:
        return ceiling
    # A limit of ours must not be what makes the request overflow.
    may_fit = prompt.low + ceiling <= window.total
    return ceiling if may_fit and profile.serves_with_room == 1 else None


def _on_overflow(
    output: Output, limit: int, prompt: Count, window: Window, policy: BudgetPolicy, profile: Profile
) -> Fault | Clamp | None:
    room = window.total - prompt.low
    lowers_itself = profile.serves_with_room is not None and room >= profile.serves_with_room
    served = lowers_itself and (profile.serves_above_window or limit <= window.total)
    clamps = policy.on_overflow is OnOverflow.CLAMP or (policy.on_overflow is OnOverflow.AUTO and served)
    if not clamps or room < max(policy.min_output_tokens, output.least):
        return _overflow(output, prompt, window)
    if prompt.exact:
        return Clamp(max(room - profile.clamp_margin, output.least, 1))
    # The room is not known, so the engine has the last word, unless the limit is wrong whatever the prompt.
    if limit > window.total and not served:
        return Clamp(window.total) if lowers_itself else _overflow(output, prompt, window)
    return None if limit == output.wanted else Clamp(limit)


def _overflow(output: Output, prompt: Count, window: Window) -> Fault:
    room = window.total - prompt.low
    facts = [f"The prompt has {prompt.low} tokens" if prompt.exact else f"The prompt has at least {prompt.low} tokens"]
    if not prompt.exact and not prompt.low:
        facts = ["The prompt was not counted"]
    if output.wanted is not None:
        facts.append(f"{output.field} {'defaults to' if output.asked is None else 'is'} {output.wanted}")
    if window.total < window.length:
        facts.append(f"the engine reserves {window.length - window.total}")
    fits = room > 0 and prompt.low <= window.prompt
    if not fits:
        fix = _shorter_prompt(output, window)
    elif prompt.exact:
        fix = f"Set {output.field} to {room} or less, or shorten the prompt."
    else:
        fix = f"Set {output.field} below {room}, by as much as the rest of the prompt takes."
    message = f"{overflow_wording(window.length)} {' and '.join(facts)}. {fix}"
    return Fault(Code.CONTEXT_LENGTH_EXCEEDED, message, status=400, param=output.field if fits else None)


def _shorter_prompt(output: Output, window: Window) -> str:
    left = window.total - (output.wanted or 1)
    if left > 0:
        return f"Shorten the prompt to {min(window.prompt, left)} tokens or fewer."
    return f"Shorten the prompt and lower {output.field}, to {min(window.prompt, window.total)} tokens in all."
