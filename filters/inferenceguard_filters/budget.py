"""Decides whether a request fits: let it through, lower its output limit, or refuse it."""

from dataclasses import dataclass

from inferenceguard_filters.errors import Code, Fault, overflow_wording
from inferenceguard_filters.policy.model import BudgetPolicy, OnOverflow
from inferenceguard_filters.request import Request


@dataclass(frozen=True, slots=True)
class Clamp:
    max_tokens: int


def decide(
    request: Request, prompt_tokens: int | None, context_length: int | None, policy: BudgetPolicy
) -> Fault | Clamp | None:
    """`prompt_tokens` is the exact count of the longest prompt, or None: nothing is refused on a guess."""
    if not request.generates:
        fits = prompt_tokens is None or context_length is None or request.truncates or prompt_tokens <= context_length
        return None if fits else _overflow(prompt_tokens or 0, None, context_length or 0)
    clamps = policy.on_overflow is OnOverflow.CLAMP
    wanted, ceiling = request.max_tokens, policy.max_output_tokens
    if ceiling is not None and wanted is not None and wanted > ceiling and not clamps:
        message = f"The request asks for {wanted} output tokens, and this model allows {ceiling}. Ask for fewer."
        return Fault(Code.MAX_TOKENS_EXCEEDED, message, status=400, param="max_tokens")
    allowed = min((limit for limit in (wanted, ceiling) if limit is not None), default=None)
    if prompt_tokens is not None and context_length is not None and not request.truncates:
        room = context_length - prompt_tokens
        if wanted is None and room >= 1:
            allowed = allowed if allowed is not None and allowed < room else None
        elif allowed is None or allowed > room:
            if not clamps or room < max(policy.min_output_tokens, request.min_tokens or 0):
                return _overflow(prompt_tokens, wanted, context_length)
            allowed = room
    return Clamp(allowed) if allowed is not None and allowed != wanted else None


def _overflow(prompt_tokens: int, wanted: int | None, context_length: int) -> Fault:
    room = context_length - prompt_tokens
    asked = "" if wanted is None else f" and max_tokens is {wanted}"
    fix = f"Set max_tokens to {room} or less, or shorten the prompt." if room > 0 else "Shorten the prompt."
    message = f"{overflow_wording(context_length)} The prompt has {prompt_tokens} tokens{asked}. {fix}"
    return Fault(Code.CONTEXT_LENGTH_EXCEEDED, message, status=400, param="max_tokens" if room > 0 else None)
