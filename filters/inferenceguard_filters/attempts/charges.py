"""What an attempt costs its caller's quota."""

from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.extent import Extent
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.budget.admission import OverloadedError
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects.answer import Answer, Choice, Prose
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.quotas.claims import Ticket

_CHARS_PER_TOKEN = 4
_CLOSING_BYTES = 4096
"""A count that has no more than this after it is the stream's last word."""


async def tokens_used(
    state: ProcessorState,
    arrival: Arrival,
    facts: Facts,
    prompt: int | bytes,
    ticket: Ticket,
    judge: Judge | None,
    extent: Extent,
    usual_tokens: int = 0,
) -> int:
    """With no `judge`, the caller left before any answer, and pays for the prompt.

    `usual_tokens` stands in for the length of an answer whose end nobody saw.
    """
    if ticket.background_tokens and not (judge and _is_over(judge)):  # The work goes on where we cannot see it.
        return ticket.background_tokens
    if judge is None:
        return await _prompt_tokens(state, arrival, prompt)
    answer, tally, reserved = judge.answer, judge.tally, max(claim.tokens for claim in ticket.claims)
    # A stream that was left early may have reported only a first count of its output.
    if not judge.unjudged:
        usage, is_final, unread_bytes = answer.usage, judge.done or answer.finished, 0
    elif tally:
        usage, unread_bytes = tally.usage, tally.received - (judge.good_bytes if answer.chars else 0)
        is_final = not answer.streamed or tally.has_ended or tally.received - tally.counted_at < _CLOSING_BYTES
    else:
        usage, is_final, unread_bytes = answer.usage, False, 0
    trusted = arrival.policy.model.engine is not Engine.NEMO  # Its usage counts words.
    read = (trusted and usage.prompt_tokens) or await _prompt_tokens(state, arrival, prompt)
    if trusted and usage.completion_tokens is not None and is_final:
        return read + usage.completion_tokens
    if trusted and usage.prompt_tokens and not answer.streamed:  # As for embeddings, which have no output to count.
        unread_bytes = 0
    written = await _output_tokens(state, arrival, answer)
    if tally or not judge.unjudged:
        return read + max(written, min(written + unread_bytes, reserved - read))  # A token has at least one byte.
    # It was shed, or cannot be decoded, so only its size tells. With no limit of its own it may outrun its reservation.
    likely = max(written + extent.unread_tokens(written, streamed=facts.expects.stream), usual_tokens)
    limit = (facts.max_tokens or facts.context_length or likely) * facts.expects.choices
    return read + max(written, min(likely, limit if extent.has_rate else reserved - read))


def _is_over(judge: Judge) -> bool:
    """Counts alone do not show it, since a caller can have some echoed in the answer that only queues the work."""
    if judge.answer.finished or not (judge.unjudged and (tally := judge.tally)):
        return judge.answer.finished
    return tally.has_ended and tally.usage.completion_tokens is not None and (judge.sse or not tally.is_pending)


async def _prompt_tokens(state: ProcessorState, arrival: Arrival, prompt: int | bytes) -> int:
    if isinstance(prompt, int):
        return prompt
    try:
        counted = await state.admitter.admit(
            arrival.policy, arrival.dialect, prompt, caller=arrival.caller, count_above=0
        )
    except OverloadedError as error:
        counted = error.admission
    return counted.prompt_guess


async def _output_tokens(state: ProcessorState, arrival: Arrival, answer: Answer) -> int:
    """Without a tokenizer, or the whole text, it is a guess. A stream has at least a token in each piece."""
    texts = [prose.whole() for choice in answer.choices.values() for prose in _proses(choice)]
    counted = None
    if None not in texts:
        counted = await state.admitter.count_text(arrival.policy, "".join(filter(None, texts)), arrival.caller)
    return max(answer.pieces, answer.chars // _CHARS_PER_TOKEN if counted is None else counted)


def _proses(choice: Choice) -> tuple[Prose, ...]:
    return choice.reasoning, choice.text, *(call.arguments for call in choice.calls.values())
