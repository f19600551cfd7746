"""Words a request's budget. The verdict is the processor's own, so it cannot differ from the gateway's."""

import asyncio
from collections import defaultdict

from inferenceguard_filters.budget import assessment
from inferenceguard_filters.budget.admission import Admission, Admitter
from inferenceguard_filters.budget.fit import Budget, Output, Window
from inferenceguard_filters.contract.jsontext import as_objects
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.expectations import text_of
from inferenceguard_filters.dialects.request import Chat, Count, Request
from inferenceguard_filters.programs.problems import UserError

_ROLES = ("system", "developer", "user", "assistant", "tool")


async def explain(policy: Policy, dialect: Dialect, raw: bytes) -> tuple[str, bool]:
    """The explanation, and whether the request would be refused."""
    try:
        request = assessment.read(dialect, raw)
    except (ValueError, RecursionError):
        raise UserError(f"This is not a request of the {dialect.name} API. Correct it, or give --path.") from None
    budget = Budget.of(policy).for_request(request)
    admission, shares = await _admit(policy, dialect, request)
    model, count = policy.model, admission.longest_prompt
    if admission.facts is None or admission.unjudged == "counting_failed":
        raise UserError("Counting was stopped, for taking too much time or memory. Check the chat template.")
    rows = [
        ("API", request.api),
        ("Engine", f"{budget.profile.engine} {model.engine_version or ''}".strip()),
        ("Tokenizer", model.tokenizer or "none"),
        ("Window", _window(budget.window or Budget.of(policy).window)),
        ("Prompt", _prompt(count, len(request.prompts))),
        *((f"  {name}", str(tokens)) for name, tokens in shares.items()),
        ("Output", _output(budget.output)),
        *([("Room", _room(budget.window, count))] if budget.window and budget.output else []),
        ("Verdict", _verdict(admission, request, budget)),
        *([] if policy.enforce else [("Mode", "Observe, so the request would pass unchanged")]),
    ]
    return "\n".join(f"{name:<12}{text}" for name, text in rows), bool(admission.fault) and policy.enforce


async def _admit(policy: Policy, dialect: Dialect, request: Request) -> tuple[Admission, dict[str, int]]:
    admitter = Admitter()
    try:
        admitter.prepare([policy])
        while (state := admitter.state(policy)).reason == "Loading":
            await asyncio.sleep(0.02)
        if state.reason == "TokenizerFailed":
            raise UserError(state.message)
        admission = await admitter.admit(policy, dialect, request.raw, count_above=0)
        shares = {role: await admitter.count_text(policy, text) or 0 for role, text in _texts(request).items()}
    finally:
        await admitter.close()
    count, total = admission.longest_prompt, sum(shares.values())
    # A template that drops text leaves nothing to share out.
    adds_up = count.exact and 0 < total <= count.low
    return admission, shares | {"the rest": count.low - total} if adds_up else {}


def _texts(request: Request) -> dict[str, str]:
    prompt, texts = request.prompts[0], defaultdict[str, list[str]](list)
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


def _verdict(admission: Admission, request: Request, budget: Budget) -> str:
    if admission.fault:
        return f"refused with {admission.fault.status} {admission.fault.code}: {admission.fault.message}"
    if budget.output and admission.clamped_to is not None:
        return f"passes with {budget.output.field} set to {admission.clamped_to}"
    if request.truncates:
        return "passes, because it asks the engine to cut its prompt to size"
    fits = not admission.unjudged and budget.window and budget.surely_fits(admission.longest_prompt.low)
    return "fits" if fits else "passes, and the engine has the last word"
