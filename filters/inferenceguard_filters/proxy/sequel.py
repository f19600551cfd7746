"""Makes the request for the rest of an answer. The replica that will get it is asked how it reads the text so far."""

import asyncio
import json
from dataclasses import dataclass, replace
from typing import Any

from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json, as_list, as_object
from inferenceguard_filters.contract.worker_headers import PREFILLER
from inferenceguard_filters.dialects.facts import Facts
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines import continuation, profile_for
from inferenceguard_filters.engines.base import Question
from inferenceguard_filters.proxy.messages_splice import MessagesSplice
from inferenceguard_filters.proxy.reader import Reader, UnmeasuredError
from inferenceguard_filters.proxy.rendered import by_its_chat_form, from_rendered_prompt
from inferenceguard_filters.proxy.responses_splice import ResponsesSplice
from inferenceguard_filters.proxy.splice import Seam, SeamError, Splice
from inferenceguard_filters.proxy.transcript import CHOICES_APIS, Transcript

USER_AGENT = "inferenceguard-resume"
_TIMEOUT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Sequel:
    body: bytes
    facts: Facts
    splice: Splice | None
    """None if no event has gone out, so that the answer passes as it is."""


async def sequel_to(state: ProcessorState, first: Ledger, body: bytes, sent: Transcript, replica: str) -> Sequel:
    """`first` and `body` are of the request as it was admitted. Raises SeamError where a sequel may be wrong."""
    policy, facts = first.arrival.policy, first.facts
    if sent.identity is None:
        return Sequel(body, facts, None)
    can_follow = MessagesSplice.can_follow if facts.api == "messages" else ResponsesSplice.can_follow
    if facts.api not in CHOICES_APIS and not can_follow(sent.last_event, Seam(sent.text, reasoning=sent.reasoning)):
        raise SeamError("this API's events cannot be joined here")
    if not sent.has_output and facts.api in CHOICES_APIS:
        return Sequel(body, facts, Splice(sent.identity, Seam()))
    profile, request = profile_for(policy.model.engine, policy.model.engine_version), jsontext.parse_object(body)
    if not request:
        raise SeamError("the request is compressed")
    if doubt := sent.doubt or continuation.doubt(profile, facts.api, request):
        raise SeamError(doubt)
    access = state.policies.get(policy.name, policy).access  # Its authorities may have changed since the stream began.
    reader = Reader(EngineClient(replica, access, _TIMEOUT_SECONDS, USER_AGENT), profile, request.get("model"))
    changes, seam = await _join(state, first, reader, request, sent)
    limit = continuation.max_tokens(profile, facts.api, request)
    if limit is not None:
        seam, limit = replace(seam, is_full=seam.tokens >= limit), max(limit - seam.tokens, 1)
    request |= changes | continuation.with_limits(request, seam.tokens, limit)
    # A text may lack only its ending. Reasoning alone is still owed an answer.
    may_be_empty = facts.expects.may_be_empty or bool(sent.text.strip()) or not sent.reasoning
    expects = facts.expects.model_copy(update={"may_be_empty": may_be_empty})
    uncounted = dict.fromkeys(("prompt_tokens", "prompt_at_least", "doubted_prompt_tokens"))
    facts = facts.model_copy(update={"expects": expects, "max_tokens": limit, **uncounted})
    return Sequel(json.dumps(request).encode(), facts, _splice(facts.api, sent.identity, sent, seam))


def _splice(api: str, identity: Json, sent: Transcript, seam: Seam) -> Splice:
    if api == "responses":
        return ResponsesSplice(identity, seam, sent.last_event, sent.first_item_id)
    return MessagesSplice(seam) if api == "messages" else Splice(identity, seam)


async def _join(
    state: ProcessorState, first: Ledger, reader: Reader, request: Json, sent: Transcript
) -> tuple[Json, Seam]:
    """The fields to change in the request, and the seam. A plain prefill is the cheaper way, where it is faithful."""
    api = first.facts.api
    seam = Seam(sent.text, stops=continuation.stop_strings(api, request), reasoning=sent.reasoning)
    is_plain = not continuation.needs_rendered_prompt(reader.profile, api, sent.reasoning, sent.text)
    if is_plain and (measured := await _measure(state, first, reader, request, seam, sent.pieces)):
        return continuation.with_text(api, request, sent.text), measured
    if api == "completions":
        raise SeamError("reasoning has gone out, which a completion's prompt cannot hold")
    if api == "responses" and PREFILLER in first.arrival.headers:
        raise SeamError("the sidecar of a decode worker would replace the rendered prompt")
    if api != "chat":
        changes, seam = await by_its_chat_form(reader, api, request, seam)
        if sent.prompt_tokens not in (None, (seam.prompt_tokens or 0) - seam.tokens):
            raise SeamError("the engine renders this request in another way than its chat form")
        return changes, seam
    changes, seam = await from_rendered_prompt(reader, request, seam)
    if "stream_options" in changes:
        running = bool(sent.last_event.get("usage"))
        final = running or bool(as_object(request.get("stream_options")).get("include_usage"))
        seam = replace(seam, shows_final_usage=final, shows_running_usage=running)
    return changes, seam


async def _measure(
    state: ProcessorState, first: Ledger, reader: Reader, request: Json, seam: Seam, pieces: int
) -> Seam | None:
    """Of a plain prefill. None if the template renders an earlier answer in another way than a new one."""
    policy, api, profile, text = first.arrival.policy, first.facts.api, reader.profile, seam.text
    is_templated, bare = continuation.is_templated(profile, api), text.rstrip()
    may_be_trimmed = is_templated and bare != text
    texts = ("", text, bare) if may_be_trimmed else ("", text)
    answers = await asyncio.gather(*(_tokens(reader, continuation.question(profile, api, request, t)) for t in texts))
    if is_templated and None in answers:
        raise UnmeasuredError
    if not all(answers):
        if may_be_trimmed:
            raise SeamError("the engine did not say whether its template keeps the text's last space")
        counted = await state.admitter.count_text(policy, text, first.arrival.caller)
        return replace(seam, tokens=counted or pieces)
    before, after = answers[0] or [], answers[1] or []
    # A prompt's last token may merge with white space, or with the rest of a word that the caller began.
    lead = before[:-1] if text[:1].isspace() or request.get("continue_final_message") else before
    if is_templated and after[: len(lead)] != lead:
        return None
    trimmed = text[len(bare) :] if may_be_trimmed and answers[2] == after else ""
    return replace(seam, tokens=max(len(after) - len(before), 0), trimmed=trimmed)


async def _tokens(reader: Reader, question: Question | None) -> list[Any] | None:
    """Empty if the engine has no way to tell, and None if it failed to."""
    try:
        return as_list((await reader.ask(question)).get("tokens"))
    except UnmeasuredError:
        return None
