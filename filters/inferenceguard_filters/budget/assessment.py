"""From a request's bytes to a verdict on its budget, given a count. The event loop runs this on small bodies, and
the counting processes on all others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferenceguard_filters.budget import budget, clamp
from inferenceguard_filters.budget.budget import Clamp, Output, Window
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import Json, as_count
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import BudgetPolicy, Engine
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.facts import Expects
from inferenceguard_filters.dialects.request import ABSENT, Count, Path, Prompt, Request, Text, TokenIds
from inferenceguard_filters.engines import USUAL_DEFAULT_OUTPUT, Profile, profile_for

_OPENAI = ("chat", "completions")
_TEMPLATE_ALLOWANCE = 1024
_SPECIAL_ALLOWANCE = 8
_USUAL_WINDOW = 131_072


@dataclass(frozen=True, slots=True)
class Rules:
    """The part of a policy that a budget needs."""

    profile: Profile
    window: Window | None
    budget: BudgetPolicy

    @staticmethod
    def of(policy: Policy) -> "Rules":
        model = policy.model
        profile, window = profile_for(model.engine, model.engine_version), None
        if length := model.context_length:
            total = length - model.reserved_tokens - profile.total_reserve
            prompt = min(total, length - profile.prompt_reserve, model.max_prompt_tokens or length)
            window = Window(length, total, prompt)
        return Rules(profile, window, policy.budget)


@dataclass(frozen=True, slots=True)
class Assessment:
    """It holds nothing of the prompt, so it is small whatever the body."""

    api: str
    expects: Expects
    output: Output | None
    longest: Count
    estimate: int
    """Of all the prompts together."""
    at_most: int
    """Likewise, but erring only upwards."""
    one_prompt: bool
    """The engine's usage should equal the count."""
    samples: int
    settled: bool
    """A better count would change nothing."""
    fault: Fault | None = None
    clamped_to: int | None = None
    edits: Sequence[clamp.Edit] = ()


@dataclass(frozen=True, slots=True)
class Reading:
    raw: bytes
    body: Json
    api: str
    request: Request
    output: Output | None
    rules: Rules

    @property
    def window(self) -> Window | None:
        return None if self.request.truncates else self.rules.window

    def surely_fits(self, most_tokens: int) -> bool:
        return budget.surely_fits(self.output, most_tokens, self.window, self.rules.budget)

    def uncounted(self) -> list[Count]:
        """What can be said with no tokenizer."""
        return [self._uncounted(prompt) for prompt in self.request.prompts]

    def assess(self, counts: Sequence[Count]) -> Assessment:
        """`counts` has one for each prompt."""
        request, exact = self.request, all(count.exact for count in counts)
        guess = max((count.guess for count in counts if count.guess is not None), default=None)
        doubt = next((count.doubt for count in counts if count.doubt), "")
        longest = Count(max(count.low for count in counts), max(count.high for count in counts), exact, guess, doubt)
        decision = budget.decide(self.output, longest, self.window, self.rules.budget, self.rules.profile)
        limit = decision.max_tokens if isinstance(decision, Clamp) else None
        return Assessment(
            self.api,
            request.expects,
            self.output,
            longest,
            estimate=sum(count.guess or count.low for count in counts) or len(self.raw) // 4,
            at_most=sum(map(self._at_most, request.prompts, counts)),
            one_prompt=len(counts) == 1 and not request.truncates,
            samples=len(counts) * request.choices if request.generates else 0,
            settled=exact or self.surely_fits(longest.high),
            fault=decision if isinstance(decision, Fault) else None,
            clamped_to=limit,
            edits=() if limit is None else clamp.edits_for(self.raw, self._fields_to_lower(limit), limit),
        )

    def _uncounted(self, prompt: Prompt) -> Count:
        if isinstance(prompt, TokenIds):
            return Count.of(prompt.count)
        if isinstance(prompt, Text) and prompt.complete:
            return Count(0, len(prompt.text.encode(errors="surrogatepass")) + _SPECIAL_ALLOWANCE)
        return Count(0, len(self.raw) + _TEMPLATE_ALLOWANCE)

    def _at_most(self, prompt: Prompt, count: Count) -> int:
        if isinstance(prompt, TokenIds) or count.exact:
            return count.low
        # Whatever the engine adds, it reads no more than its window.
        limit = self.rules.window.length if self.rules.window else max(_USUAL_WINDOW, len(self.raw))
        return max(count.low, min(count.high, limit) if prompt.complete else limit)

    def _fields_to_lower(self, limit: int) -> list[Path]:
        """The field that the engine reads, and any other that says more: engines differ on which wins."""
        winner = _winner(self.api, self.request, self.rules.profile)
        return [path for path, value in self.request.limits.items() if path == winner or (as_count(value) or 0) > limit]


def read(dialect: Dialect, raw: bytes, rules: Rules) -> Reading:
    """Raises ValueError for a request that we do not understand."""
    body = jsontext.parse(raw)
    if not isinstance(body, dict):
        raise ValueError("not an object")
    dialect = dialect.for_body(body)
    request = dialect.read_request(body)
    return Reading(raw, body, dialect.name, request, _output(dialect.name, request, rules.profile), rules)


def _output(api: str, request: Request, profile: Profile) -> Output | None:
    if not request.limits:
        return None
    path = _winner(api, request, profile)
    value = request.limits[path]
    output = Output(path[-1], as_count(value), least=request.min_tokens or 0)
    if value is ABSENT or (value is None and not request.null_is_unlimited):
        usual = USUAL_DEFAULT_OUTPUT.get(api) if profile.engine is Engine.GENERIC else None
        return replace(output, default=profile.default_output.get(api), usual_default=usual)
    return output


def _winner(api: str, request: Request, profile: Profile) -> Path:
    return request.winner(path for path in request.limits if api not in _OPENAI or path[0] in profile.limit_fields)
