"""Words a request's budget. The verdict is the processor's own, so it cannot differ from the gateway's."""

import asyncio
from collections import defaultdict

from inferenceguard_filters.budget import assessment
from inferenceguard_filters.budget.admission import Admission, Admitter
from inferenceguard_filters.budget.assessment import Reading, Rules
from inferenceguard_filters.budget.budget import Output, Window
from inferenceguard_filters.contract.jsontext import as_objects
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat, Count
from inferenceguard_operator.problems import UserError

_ROLES = ("system", "developer", "user", "assistant", "tool")


async def explain(policy: Policy, dialect: Dialect, raw: bytes) -> tuple[str, bool]:
    """The explanation, and whether the request would be refused."""
    try:
        reading = assessment.read(dialect, raw, Rules.of(policy))
    except (ValueError, RecursionError):
        raise UserError(f"This is not a request of the {dialect.name} API. Correct it, or give --path.") from None
    admission, shares = await _admit(policy, dialect, reading)
    model, count = policy.model, admission.longest_prompt
    if count is None or admission.unjudged == "counting_failed":
        raise UserError("Counting was stopped, for taking too much time or memory. Check the chat template.")
    rows = [
        ("API", reading.api),
        ("Engine", f"{reading.rules.profile.engine} {model.engine_version or ''}".strip()),
        ("Tokenizer", model.tokenizer or "none"),
        ("Window", _window(reading.rules.window)),
        ("Prompt", _prompt(count, len(reading.request.prompts))),
        *((f"  {name}", str(tokens)) for name, tokens in shares.items()),
        ("Output", _output(reading.output)),
        *([("Room", _room(reading.window, count))] if reading.window and reading.output else []),
        ("Verdict", _verdict(admission, reading)),
        *([] if policy.enforce else [("Mode", "Observe, so the request would pass unchanged")]),
    ]
    return "\n".join(f"{name:<12}{text}" for name, text in rows), bool(admission.fault) and policy.enforce


async def _admit(policy: Policy, dialect: Dialect, reading: Reading) -> tuple[Admission, dict[str, int]]:
    admitter = Admitter()
    try:
        admitter.prepare([policy])
        while (state := admitter.state(policy)).reason == "Loading":
            await asyncio.sleep(0.02)
        if state.reason == "TokenizerFailed":
            raise UserError(state.message)
        admission = await admitter.admit(policy, dialect, reading.raw, count_above=0)
        shares = {role: await admitter.count_text(policy, text) or 0 for role, text in _texts(reading).items()}
    finally:
        await admitter.close()
    count, total = admission.longest_prompt, sum(shares.values())
    # A template that drops text leaves nothing to share out.
    return admission, shares | {
        "the rest": count.low - total
    } if count and count.exact and 0 < total <= count.low else {}


def _texts(reading: Reading) -> dict[str, str]:
    prompt, texts = reading.request.prompts[0], defaultdict[str, list[str]](list)
    for message in as_objects(prompt.body["messages"] if isinstance(prompt, Chat) else None):
        if message.get("role") in _ROLES:
            texts[message["role"]].append(text_of(message.get("content")))
    return {role: "".join(pieces) for role, pieces in texts.items()}


def _window(window: Window | None) -> str:
    if window is None:
        return "not known, so give --context-length"
    reserved = f", of which the engine reserves {window.length - window.total}" if window.total < window.length else ""
    longest = f"; a prompt may take {window.prompt}" if window.prompt < window.total else ""
    return f"{window.length} tokens{reserved}{longest}"


def _prompt(count: Count, prompts: int) -> str:
    which = f" (the longest of {prompts})" if prompts > 1 else ""
    if count.exact:
        return f"{count.low} tokens, exact{which}"
    if not count.doubt:
        return "not counted, so give --tokenizer"
    guess = f", probably {count.guess}" if count.guess else ""
    return f"at least {count.low} tokens{guess}{which}. Not exact: {count.doubt}"


def _output(output: Output | None) -> str:
    if output is None:
        return "nothing to limit"
    if output.wanted is None:
        return f"{output.field} sets no limit"
    return f"{output.field} {'defaults to' if output.asked is None else 'is'} {output.wanted}"


def _room(window: Window, count: Count) -> str:
    room = max(window.total - count.low, 0) if count.low <= window.prompt else 0
    return f"{'' if count.exact else 'at most '}{room} tokens of output"


def _verdict(admission: Admission, reading: Reading) -> str:
    if admission.fault:
        return f"refused with {admission.fault.status} {admission.fault.code}: {admission.fault.message}"
    if reading.output and admission.clamped_to is not None:
        return f"passes with {reading.output.field} set to {admission.clamped_to}"
    if reading.request.truncates:
        return "passes, because it asks the engine to cut its prompt to size"
    return "passes, and the engine has the last word" if admission.unjudged or not reading.window else "fits"
