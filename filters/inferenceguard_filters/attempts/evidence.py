"""What a log line says about a refusal or a fault, so that a reader can decide whether the guard was right."""

from inferenceguard_filters.attempts.arrival import Arrival, caller_address
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.policy.quotas import shown_digest
from inferenceguard_filters.dialects.answer import Answer, Choice
from inferenceguard_filters.dialects.facts import Facts

Fields = dict[str, object]


def of_caller(arrival: Arrival, model: str = "") -> Fields:
    """A request's own `model` is the client's text, so it is shown only if some replica lists it."""
    teams = {quota.name: quota.team(arrival.headers) for quota in arrival.payer.quotas}
    return {
        "model": arrival.policy.model.listed_name(model) or None,
        "api": arrival.dialect.name,
        "teams": teams or None,
    }


def of_sender(arrival: Arrival) -> Fields:
    """Enough to find whoever sends a request that does harm: the start of its key's digest, and its address."""
    key = next(filter(None, map(arrival.headers.get, wire.KEY_HEADERS)), None)
    return {"caller": key and shown_digest(key), "address": caller_address(arrival.headers) or None}


def of_answer(fault: Fault, facts: Facts, answer: Answer | None) -> Fields:
    """It holds numbers and words of ours, and none of the answer's text."""
    answer = answer or Answer()
    choices, last = answer.choices.values(), last_choice(answer)
    sizes = {
        "text_chars": sum(choice.text.chars for choice in choices),
        "reasoning_chars": sum(choice.reasoning.chars for choice in choices),
        "tool_calls": sum(len(choice.calls) for choice in choices),
        "pieces": answer.pieces,
    }
    return {
        "stream": facts.expects.stream,
        "finish_reason": last.finish.name.lower() if last and last.finish else None,
        "max_tokens": facts.max_tokens,
        "counted_prompt_tokens": facts.prompt_tokens,
        "prompt_tokens": answer.usage.prompt_tokens,
        "completion_tokens": answer.usage.completion_tokens,
        "measured": {**sizes, **fault.measured},
    }


def last_choice(answer: Answer | None) -> Choice | None:
    return next(reversed(answer.touched or list(answer.choices.values())), None) if answer else None
