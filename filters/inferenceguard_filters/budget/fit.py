"""Decides whether a request fits: let it through, lower its output limit, or refuse it.

A request is refused only if even the lower bound of its prompt overflows. Its limit is lowered to the room that is left
only if the count is exact.
"""

from dataclasses import dataclass, replace

from inferenceguard_filters.contract.errors import Code, Fault, overflow_wording
from inferenceguard_filters.contract.jsontext import as_count
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import BudgetPolicy, Engine, OnOverflow
from inferenceguard_filters.dialects.request import ABSENT, Count, Path, Request
from inferenceguard_filters.engines import Profile, profile_for
from inferenceguard_filters.engines.generic import USUAL_DEFAULT_OUTPUT

_GUESS_MARGIN = 256
_OPENAI = ("chat", "completions")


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
    optional: bool = False
    """The request may be for an embedding, which has no output."""

    @property
    def wanted(self) -> int | None:
        return self.default if self.asked is None else self.asked


@dataclass(frozen=True, slots=True)
class Budget:
    """What a guard allows. `for_request` narrows it to one request."""

    profile: Profile
    policy: BudgetPolicy
    context_length: int | None
    window: Window | None
    """None if it is not known, or the request asked to be cut to size."""
    serves_overflow: bool
    """The engine cuts or chunks what does not fit, as its owner or its API says that it should."""
    output: Output | None = None
    """None where there is no output to limit."""

    @staticmethod
    def of(policy: Policy) -> "Budget":
        model = policy.model
        profile, window = profile_for(model.engine, model.engine_version), None
        if length := model.context_length:
            total = length - model.reserved_tokens - profile.total_reserve
            prompt = min(total, length - profile.prompt_reserve, model.max_prompt_tokens or length)
            window = Window(length, total, prompt)
        return Budget(profile, policy.budget, length, window, model.truncates)

    def for_request(self, request: Request) -> "Budget":
        profile, window = self.profile, self.window
        if own := request.own_window:
            window = Window(own, own, own) if profile.takes_own_window else None
        serves = self.serves_overflow or (request.api == "embeddings" and profile.serves_long_embeddings)
        window = None if request.truncates else window
        return Budget(profile, self.policy, self.context_length, window, serves, self._output_of(request))

    def limit_field(self, request: Request) -> Path:
        """The field from which this engine takes the request's output limit."""
        read = self.profile.limit_fields
        return request.winner(path for path in request.limits if request.api not in _OPENAI or path[0] in read)

    def decide(self, prompt: Count) -> Fault | Clamp | None:
        """`prompt` is the request's longest."""
        decision = self._hold_to_window(prompt)
        if isinstance(decision, Fault) and self._may_be_served(prompt):
            return replace(self, window=None)._hold_to_window(prompt)
        return decision

    def surely_fits(self, most_tokens: int) -> bool:
        """Whether every count up to `most_tokens` leads to the same decision, so that there is no need to know it."""
        if self.window is None:
            return True
        limits = (self.output.wanted, self.policy.max_output_tokens) if self.output else (0,)
        needed = min((limit for limit in limits if limit is not None), default=1)
        return most_tokens <= min(self.window.prompt, self.window.total - needed)

    def _output_of(self, request: Request) -> Output | None:
        if not request.limits:
            return None
        path = self.limit_field(request)
        value, api = request.limits[path], request.api
        output = Output(path[-1], as_count(value), least=request.min_tokens or 0, optional=request.may_be_embedding)
        if value is ABSENT or (value is None and not request.null_is_unlimited):
            usual = USUAL_DEFAULT_OUTPUT.get(api) if self.profile.engine is Engine.GENERIC else None
            return replace(output, default=self.profile.default_output.get(api), usual_default=usual)
        return output

    def _may_be_served(self, prompt: Count) -> bool:
        """Whether the engine may serve a request that overflows by our sums, so that it must not be refused."""
        if self.output and self.output.optional and self.window and prompt.low <= self.window.prompt:
            return True
        return self.serves_overflow and self.policy.on_overflow is not OnOverflow.REJECT

    def _hold_to_window(self, prompt: Count) -> Fault | Clamp | None:
        output, window = self.output, self.window
        if output is None:
            return _overflow(Output(), prompt, window) if window and prompt.low > window.prompt else None
        if fault := _over_ceiling(output, self.policy):
            return fault
        limit = _under_ceiling(output, prompt, window, self.policy, self.profile)
        if window:
            if prompt.low > window.prompt or (prompt.low >= window.total and limit != 0):
                return _overflow(output, prompt, window)
            if limit is not None and limit > window.total - prompt.low:
                return _on_overflow(output, limit, prompt, window, self.policy, self.profile)
        return Clamp(limit) if limit is not None and limit != output.wanted else None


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
    # The room is not known, so the engine decides, unless the limit is too high whatever the prompt's length.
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
