"""From a request's bytes and the counts of its prompts to an Admission.

The event loop runs this on small bodies, and the counting processes on all others.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from inferenceguard_filters.budget import clamp
from inferenceguard_filters.budget.fit import Budget, Clamp
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import as_count, as_object, as_text
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.effects import has_side_effects
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.dialects.identity import work_digest
from inferenceguard_filters.dialects.request import UNBOUNDED, Chat, Count, Path, Prompt, Request, Text, TokenIds
from inferenceguard_filters.engines.conversation import kept_texts

MAX_NAME_CHARS = 1024
_TEMPLATE_ALLOWANCE = 1024
_SPECIAL_ALLOWANCE = 8
USUAL_WINDOW = 131_072
"""Stands in for a window that is not known."""
_NOT_COUNTED = Count(0, UNBOUNDED)
_WORD = re.compile(r"[\u3040-\u9fff]{1,4}|[^\W_][^\s\u3040-\u9fff]*")
"""Tokenizers split at white space. Chinese and Japanese have none, and take more than a token for four characters."""
_MAX_WORD_CHARS = 2 << 20


@dataclass(frozen=True, slots=True)
class Admission:
    """The verdict on one request: what enforcing would do. Under Observe the adapter only counts it."""

    facts: Facts | None
    """Of the request as the client sent it. None when it cannot be read."""
    fault: Fault | None = None
    clamped_to: int | None = None
    edits: Sequence[clamp.Edit] = ()
    clamped_body: bytes | None = None
    """The body with `edits` made. The Admitter adds it, so that a counting process seldom sends a body back."""
    prompt_estimate: int = 0
    """All the prompts together: their count where it is exact, and otherwise more. For reserving."""
    prompt_guess: int = 0
    """The same where the count is exact, and otherwise the likeliest figure. For charging."""
    longest_prompt: Count = _NOT_COUNTED
    samples: int = 1
    """How many outputs the request asks for: its prompts times `n`. Zero for embeddings."""
    background: bool = False
    """The engine may answer at once with an id, and go on working where we cannot see it."""
    may_be_background: bool = False
    """It cannot be read, and does not show that it is not."""
    work_digest: bytes = b""
    """Equal for requests that ask for the same work. It is made here, where the body has been parsed."""
    comparable: bool = False
    """The count that the answer reports should equal ours."""
    settled: bool = False
    """A better count would not change the verdict."""
    counted: bool = True
    """False for a request that its proven bound let through."""
    unjudged: str | None = None
    """Why the budget could not be checked. "counting_failed" is our own failure, so `failurePolicy` applies."""


def read(dialect: Dialect, raw: bytes) -> Request:
    """Raises ValueError for a request that we do not understand."""
    body = jsontext.parse(raw)
    if not isinstance(body, dict):
        raise ValueError("not an object")
    dialect = dialect.for_body(body)
    return replace(dialect.read_request(body), api=dialect.name, raw=raw, body=body)


def uncounted(request: Request, budget: Budget) -> list[Count]:
    """What can be said of each prompt with no tokenizer."""
    return [_uncounted(prompt, len(request.raw), budget) for prompt in request.prompts]


def bounded(request: Request, budget: Budget, bound: Callable[[Chat | Text], int | None]) -> list[Count] | None:
    """Counts that need no tokenizer, if `bound` shows that every prompt surely fits."""
    counts = []
    for prompt in request.prompts:
        most = prompt.count if isinstance(prompt, TokenIds) else bound(prompt)
        if most is None or not budget.surely_fits(most):
            return None
        counts.append(Count.of(most) if isinstance(prompt, TokenIds) else Count(0, most))
    return counts


def unread(size: int, reason: str | None, fault: Fault | None = None) -> Admission:
    """For a body of `size` bytes of which nothing else is known."""
    return Admission(None, fault, prompt_estimate=size, prompt_guess=size // 4, unjudged=reason)


def unreadable(api: str, raw: bytes) -> Admission:
    """An engine may still take it: Python's own parser reads UTF-16, and Responses needs no `input`."""
    try:
        may_be_background = api == "responses" and bool(as_object(json.loads(raw)).get("background"))
    except (ValueError, RecursionError):
        may_be_background = True
    return replace(unread(len(raw), "unreadable"), may_be_background=may_be_background)


def assess(
    request: Request,
    budget: Budget,
    counts: Sequence[Count],
    doubted_tokens: int | None = None,
    *,
    are_bounds: bool = False,
) -> Admission:
    """`budget` is this request's own, and `counts` has one for each prompt. `bounded` gives bounds."""
    exact, profile = all(count.exact for count in counts), budget.profile
    guess = max((count.guess for count in counts if count.guess is not None), default=None)
    doubt = next((count.doubt for count in counts if count.doubt), "")
    longest = Count(max(count.low for count in counts), max(count.high for count in counts), exact, guess, doubt)
    decision = budget.decide(longest)
    limit = decision.max_tokens if isinstance(decision, Clamp) else None
    comparable = len(counts) == 1 and not request.truncates and profile.reports_tokens
    facts = Facts(
        api=request.api,
        expects=request.expects,
        model=as_text(request.body.get("model"))[:MAX_NAME_CHARS],
        has_side_effects=has_side_effects(request.api, request.body),
        follows_on=bool(request.body.get("previous_response_id")),
        may_batch=request.expects.stream and profile.may_batch(request.api, request.body),
        max_tokens=budget.output.wanted if budget.output else None,
        prompt_tokens=longest.low if comparable and exact else None,
        prompt_at_least=max(longest.low, request.expects.prompt.words) or None if comparable and not exact else None,
        doubted_prompt_tokens=doubted_tokens if comparable else None,
        surely_fits=are_bounds and comparable and budget.window is not None,
        context_length=request.own_window or budget.context_length,
        engine_cuts_prompts=profile.cuts_prompts,
        cutting_is_allowed=budget.serves_overflow,
    )
    tokenized = (count for count in counts if count.exact or count.guess or count.doubt)
    return Admission(
        facts,
        fault=decision if isinstance(decision, Fault) else None,
        clamped_to=limit,
        edits=() if limit is None else clamp.edits_for(request.raw, _fields_to_lower(request, budget, limit), limit),
        prompt_estimate=sum(_at_most(*pair, request, budget) for pair in zip(request.prompts, counts, strict=True)),
        prompt_guess=sum(count.guess or count.low for count in tokenized) or len(request.raw) // 4,
        longest_prompt=longest,
        samples=len(counts) * request.choices if request.generates else 0,
        background=request.api == "responses" and bool(request.body.get("background")),
        work_digest=work_digest(request.body),
        comparable=comparable,
        settled=exact or budget.surely_fits(longest.high),
        counted=not are_bounds,
    )


def _uncounted(prompt: Prompt, body_bytes: int, budget: Budget) -> Count:
    if isinstance(prompt, TokenIds):
        return Count.of(prompt.count)
    # Other engines refuse a long prompt themselves, so a rough lower bound would gain their callers nothing.
    words = _words(prompt) if budget.profile.cuts_prompts else 0
    if isinstance(prompt, Text) and prompt.complete:
        return Count(words, len(prompt.text.encode(errors="surrogatepass")) + _SPECIAL_ALLOWANCE)
    return Count(words, body_bytes + _TEMPLATE_ALLOWANCE)


def _words(prompt: Chat | Text) -> int:
    text = prompt.text if isinstance(prompt, Text) else " ".join(kept_texts(prompt.body))
    return len(_WORD.findall(text, 0, _MAX_WORD_CHARS))


def _at_most(prompt: Prompt, count: Count, request: Request, budget: Budget) -> int:
    if isinstance(prompt, TokenIds) or count.exact:
        return count.low
    # Whatever the engine adds, it reads no more than its window.
    limit = budget.context_length or max(USUAL_WINDOW, len(request.raw))
    return max(count.low, min(count.high, limit) if prompt.complete else limit)


def _fields_to_lower(request: Request, budget: Budget, limit: int) -> list[Path]:
    """The field that the engine reads, and any other that says more, because engines differ on which one wins."""
    winner = budget.limit_field(request)
    return [path for path, value in request.limits.items() if path == winner or (as_count(value) or 0) > limit]
