import json
import math
import re
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from inferenceguard_filters import dialects
from inferenceguard_filters.dialects.base import UnreadableError
from inferenceguard_filters.dialects.request import usual_path
from inferenceguard_operator.spec.base import Duration, Name, Part, Rule, Tokens, seconds

BUILT_IN = (
    *("answer", "long-prefix", "tool-call", "answer-with-tools", "system-prompt", "unstreamed", "cache"),
    *("embedding", "completion", "any-answer"),
)
_MAX_REQUEST_BYTES = 256 << 10
_MAX_UNROLLED = 10_000
_NEEDS_REQUEST = f"needs a request, unless it names a built-in canary ({', '.join(BUILT_IN)}) and sets nothing else"
_ONE_EXPECTATION = Rule(
    "!(has(self.toolCall) && has(self.matches))",
    "give toolCall or matches, not both",
    lambda expect: not (expect.tool_call and expect.matches),
)
_NO_FLOOD = Rule("duration(self) >= duration('100ms')", "must be at least 100ms", lambda text: seconds(text) >= 0.1)
_A_SHARE = Rule(
    "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",
    "must be a number of groups from 1, or a percentage from 1% to 100%",
    lambda share: share >= 1 if type(share) is int else re.fullmatch("(100|[1-9][0-9]?)%", str(share)),
    before=True,
)
_PERCENTAGE = "^(100|[1-9][0-9]?([.][0-9]{1,3})?|0[.]0{0,2}[1-9][0-9]{0,2})%$"
_A_PERCENTAGE = Rule(
    f"self.matches('{_PERCENTAGE}')",
    "must be a percentage above 0 and up to 100, such as 1% or 0.25%",
    lambda share: isinstance(share, str) and re.fullmatch(_PERCENTAGE, share),
    before=True,
)


class HealthAction(StrEnum):
    REPORT = "Report"
    QUARANTINE = "Quarantine"
    RESTART = "Restart"


class WhenAllFail(StrEnum):
    REPORT = "Report"
    REJECT = "Reject"


class Agreement(StrEnum):
    OFF = "Off"
    REPORT = "Report"
    ENFORCE = "Enforce"


class SpotCheckMode(StrEnum):
    REPORT = "Report"
    ENFORCE = "Enforce"


class SpotChecks(Part):
    mode: SpotCheckMode = SpotCheckMode.REPORT
    """What is done when a replica's or a revision's answers are often unlikely: name it, or also convict the replica
    and hold the revision at the readiness gate."""
    share: Annotated[str, Field(max_length=8), _A_PERCENTAGE] = "1%"
    """Of the answers. Each check costs the engine about as much as reading that prompt once more, with no cache."""
    tokens_per_minute: Tokens = 20_000
    """The most that the checks may have the engines read, for the whole guard."""
    max_prompt_tokens: int = Field(default=2048, ge=64, le=32_768, strict=True)
    """A longer prompt is skipped. To score one, vLLM needs up to 8 bytes of spare GPU memory for each of its tokens and
    each word of the vocabulary."""

    @property
    def fraction(self) -> float:
        return float(self.share[:-1]) / 100


class Expect(Part):
    tool_call: str | None = Field(default=None, min_length=1, max_length=256)
    """The name of a tool that the answer must call."""
    matches: str | None = Field(default=None, min_length=1, max_length=512)
    """A regular expression, in Python's syntax, that must be found in the answer's text."""

    @field_validator("matches")
    @classmethod
    def _is_a_modest_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        # Matching has a time limit, but compiling has none, and it unrolls counted repeats.
        if re.search(r"\(\?[a-zA-Z]*x", pattern):
            raise ValueError("must not use the x flag; write it without spaces and comments")
        counts = [(before, max(1, int(count))) for before, count in re.findall(r"(?s)(?<=(.))\{(\d+)", pattern)]
        nested = math.prod(count for before, count in counts if before in ")}")
        if nested * max((count for before, count in counts if before not in ")}"), default=1) > _MAX_UNROLLED:
            raise ValueError(f"has counted repeats that multiply to more than {_MAX_UNROLLED}; use + or *")
        return pattern


class Canary(Part):
    name: Name
    """Its name in status, events and metrics. With no request, the built-in canary of that name."""
    request: dict[str, Any] | None = Field(
        default=None, json_schema_extra={"x-kubernetes-preserve-unknown-fields": True}
    )
    """The request's body, at most 256 KiB. The model's name and an output limit are added if it has none."""
    path: str | None = Field(default=None, pattern=r"^/[-A-Za-z0-9_/]*$", max_length=256)
    """The inference path to send it to. Left out, it is chat, completions or embeddings, going by the body."""
    repeat: int = Field(default=1, ge=1, le=10, strict=True)
    """How many times it is sent in a row. Every answer must pass. Faults of the prefix cache need at least 2."""
    expect: Annotated[Expect, _ONE_EXPECTATION] = Expect()
    """What a right answer holds. Left out, any answer passes in which the checks find no fault."""

    @property
    def route(self) -> str:
        return self.path or usual_path(self.request or {}) or ""

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.request is None:
            if self.name not in BUILT_IN or (self.path, self.repeat, self.expect) != (None, 1, Expect()):
                raise ValueError(_NEEDS_REQUEST)
            return self
        dialect = dialects.for_path(self.route)
        if dialect is None:
            raise ValueError("its request needs messages, prompt or input, or its path must be an inference path")
        try:
            size = len(json.dumps(self.request))
            dialect.for_body(self.request).read_request(self.request)
        except (UnreadableError, TypeError, RecursionError):
            raise ValueError(f"its request is not a JSON body that {self.route} takes") from None
        if size > _MAX_REQUEST_BYTES:
            raise ValueError("its request must be at most 256 KiB")
        return self


class Health(Part):
    action: HealthAction = HealthAction.QUARANTINE
    """What is done with a group that is found bad: only report it, take it out of rotation, or also restart it."""
    interval: Annotated[Duration, _NO_FLOOD] = "60s"
    """How often each replica gets the canaries. It also gets them when it appears, and at once on suspicion."""
    failure_threshold: int = Field(default=3, ge=1, le=100, strict=True)
    """How many failures in a row of one canary convict a group. A canary that fails now and then needs more."""
    success_threshold: int = Field(default=3, ge=1, le=100, strict=True)
    """How many passes in a row of every canary release a group."""
    max_quarantined: Annotated[int | Annotated[str, Field(max_length=4)], _A_SHARE] = "34%"
    """How many groups may be out of rotation, as a number or a percentage. At least one may, and never the last. Those
    that are annotated do not count."""
    max_restarts_per_hour: int = Field(default=1, ge=1, le=60, strict=True)
    """How many of this guard's groups may be restarted in any hour."""
    when_all_fail: WhenAllFail | None = None
    """When every replica fails a canary: only raise the alarm, or also answer requests like it with a 503. Left out,
    only requests with tools get one, once tools make a replica fail several questions that it otherwise answers."""
    agreement: Agreement = Agreement.REPORT
    """What is done when a replica's token probabilities differ from its peers': report it, or also convict it and hold
    a new revision that differs at the readiness gate. Write "Off" in quotes."""
    spot_checks: SpotChecks | None = None
    """Has a peer work out how likely a share of finished answers were, which shows a corrupt or foreign KV cache. It
    needs vLLM or SGLang. Left out, there are none."""
    canaries: list[Canary] | None = Field(default=None, max_length=16)
    """Requests with known answers, in place of the built-in ones. List a built-in one by name alone to keep it."""

    @property
    def enforces_spot_checks(self) -> bool:
        return self.spot_checks is not None and self.spot_checks.mode is SpotCheckMode.ENFORCE

    @field_validator("canaries")
    @classmethod
    def _names_differ(cls, canaries: list[Canary] | None) -> list[Canary] | None:
        names = [canary.name for canary in canaries or ()]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two are named {twice}; rename one")
        return canaries
