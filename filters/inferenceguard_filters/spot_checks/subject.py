"""Decides whether an answer can be scored soundly, and takes from it and its request what a scorer needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import sampling
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.spot_results import SkippedError, SpotResult
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.request import Chat, Request, Text
from inferenceguard_filters.engines import profile_for
from inferenceguard_filters.engines.base import Question
from inferenceguard_filters.engines.continuation import has_grammar
from inferenceguard_filters.engines.conversation import brings_template, media_in
from inferenceguard_filters.engines.scoring import SCORING

_START_CHARS = 768
"""More than the tokens that are scored."""
_UNDERSTOOD = frozenset(
    (
        *("model", "messages", "prompt", "input", "instructions", "system", "tools", "tool_choice", "documents"),
        *("chat_template_kwargs", "add_generation_prompt", "continue_final_message", "add_special_tokens"),
        *("reasoning", "reasoning_effort", "thinking", "include_reasoning", "separate_reasoning", "stream_reasoning"),
        *("response_format", "text", "output_config", "parallel_tool_calls", "n", "seed", "logprobs", "top_logprobs"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "stop", "stop_sequences", "stop_token_ids"),
        *("stream", "stream_options", "include", "include_stop_str_in_output", "skip_special_tokens", "store"),
        *("user", "safety_identifier", "metadata", "service_tier", "priority", "request_id", "rid"),
        *("cache_salt", "prompt_cache_key", *sampling.PLAIN),
    )
)
"""Engines keep adding options that steer the sampler, so a request that sets any other field is skipped."""


@dataclass(frozen=True)
class Subject:
    model: Json
    """The field that names the model, if the request has one."""
    prompt: Question = field(repr=False)
    """Asks the engine for the prompt's tokens."""
    start: str = field(repr=False)
    """Of what the model wrote first."""
    is_reasoning: bool
    settings: Mapping[str, float]
    stated_prompt_tokens: int | None

    def is_prompt(self, tokens: int) -> bool:
        """Whether we have rebuilt the prompt that was answered. A replica that has lost much of it is no excuse."""
        stated = self.stated_prompt_tokens
        return bool(tokens) and (not stated or stated == tokens or stated < 0.75 * tokens)


def subject_of(model: ModelPolicy, defaults: Mapping[str, float], api: str, raw: bytes, answer: Answer) -> Subject:
    """Raises SkippedError. `defaults` are the sampling settings of a request that has none."""
    body = jsontext.parse_object(raw)
    if not body or api not in SCORING[model.engine].apis:
        raise SkippedError(SpotResult.UNKNOWN_PROMPT)
    request = DIALECTS[api].read_request(body)
    defaults = {} if api in SCORING[model.engine].apis_with_plain_defaults else defaults
    settings = {**sampling.PLAIN, **defaults, **sampling.settings_in(body)}
    if why := _obstacle(model, request, body, settings):
        raise SkippedError(why)
    start, is_reasoning = _start_of(answer, request)
    named = {"model": body["model"]} if body.get("model") else {}
    return Subject(named, _question(model, request), start, is_reasoning, settings, answer.usage.prompt_tokens)


def _obstacle(model: ModelPolicy, request: Request, body: Json, settings: Mapping[str, float]) -> SpotResult | None:
    prompt = request.prompts[0]
    chat = prompt.body if isinstance(prompt, Chat) else None
    if chat and media_in(chat):
        return SpotResult.MEDIA
    if has_grammar(chat or body):
        return SpotResult.GRAMMAR
    if body.get("logit_bias") or any(settings[name] != neutral for name, neutral in sampling.PENALTIES.items()):
        return SpotResult.PENALTY
    is_unread = any(body.get(name) is not None for name in sampling.PLAIN.keys() - sampling.settings_in(body).keys())
    if is_unread or brings_template(body) or any(value for name, value in body.items() if name not in _UNDERSTOOD):
        return SpotResult.OTHER_OPTION
    name = str(body.get("model"))
    is_adapter = name in model.adapters or name.partition(":")[2] in model.adapters  # SGLang takes `base:adapter`.
    return SpotResult.OTHER_OPTION if is_adapter and not SCORING[model.engine].scores_adapters else None


def _question(model: ModelPolicy, request: Request) -> Question:
    profile, (prompt, *others), question = profile_for(model.engine, model.engine_version), request.prompts, None
    if isinstance(prompt, Text) and prompt.complete and not others:
        question = profile.question_about_text(prompt)
    elif isinstance(prompt, Chat) and prompt.complete:
        question = profile.question_about_chat(Chat(prompt.body), prompt.body)
    if question is None:
        raise SkippedError(SpotResult.UNKNOWN_PROMPT)
    return question


def _start_of(answer: Answer, request: Request) -> tuple[str, bool]:
    """What follows reasoning cannot be scored without all of that reasoning, so the reasoning itself is."""
    if (choice := answer.choices.get(0)) is None:
        raise SkippedError(SpotResult.NO_TEXT)
    has_reasoned = choice.reasoning.chars or choice.sealed_reasoning or answer.usage.reasoning_tokens
    if request.expects.hides_reasoning or (has_reasoned and choice.reasoning.blank):
        raise SkippedError(SpotResult.HIDDEN_REASONING)
    first = choice.reasoning if has_reasoned else choice.text
    if first.blank:
        raise SkippedError(SpotResult.NO_TEXT)
    return (first.whole() or first.head)[:_START_CHARS], bool(has_reasoned)
