"""Rewrites a continuation's events so that they read as the rest of the stream that broke. It is pure."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.answers.holdback import MAX_HELD_BYTES
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects, as_text


class SeamError(Exception):
    """The continuation does not follow from what has gone out. Its message holds none of the answer."""


@dataclass(frozen=True, slots=True)
class Seam:
    """Where the text that has gone out meets its continuation."""

    text: str = ""
    tokens: int = 0
    """What the text adds to the prompt."""
    trimmed: str = ""
    """The white space that the template cuts from the text's end. The model writes it again."""
    stops: Sequence[str] = ()
    is_full: bool = False
    """The text has reached the output limit. The engine is asked for one token, only to get its ending and usage."""
    reasoning: str = ""
    """It came before the text, and `tokens` counts it too."""
    reasoning_tokens: int = 0
    must_reason: bool = False
    """The thought is open, and text that comes first may be more of it, which the engine's parser has mistaken."""
    prompt_tokens: int | None = None
    """If set, the engine was given its prompt as token ids, and must say that it is this long."""
    shows_final_usage: bool = True
    shows_running_usage: bool = True
    """Whether the caller's stream has usage in its last event, and in the others."""

    @property
    def open_part(self) -> int:
        """On an API that numbers the parts of an answer, the one that the break is in."""
        return int(bool(self.reasoning and self.text))


class Splice:
    _names_events = False

    def __init__(self, identity: Json, seam: Seam) -> None:
        self.unsent_chars = 0
        """How much of the continuation's text has been left out, all of it from the start."""
        self.is_full = seam.is_full
        self.last_event = b""
        """The data of the last event that it has given."""
        self._identity, self._seam = identity, seam
        self._framer = Framer(streamed=True, sse=True)
        self._owed = seam.trimmed
        self._reach = max(map(len, seam.stops), default=0)
        self._begun = ""
        self._must_reason = seam.must_reason
        self._expected_prompt_tokens = seam.prompt_tokens
        self._unframed_bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        """Returns the whole events among these bytes. Comments are left out."""
        events = self._framer.feed(chunk)
        self._unframed_bytes = 0 if events else self._unframed_bytes + len(chunk)
        if self._unframed_bytes > MAX_HELD_BYTES:
            raise SeamError("an event of the continuation is too large to rewrite")
        rewritten = b"".join(self._event(data) for data, _, _ in events if data)
        self.last_event = rewritten.rpartition(b"\ndata: ")[2].removeprefix(b"data: ").strip() or self.last_event
        return rewritten

    def _event(self, data: bytes) -> bytes:
        if not (event := jsontext.parse_object(data)):
            return b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"
        return b"".join(_framed(one, self._names_events) for one in self._rewritten(event))

    def _rewritten(self, event: Json) -> list[Json]:
        """What goes out in place of an event. This is for chat and completions."""
        event |= {name: value for name, value in self._identity.items() if name in event}
        choices = as_objects(event.get("choices"))
        usage = as_object(event.get("usage"))
        if choices:
            self._check_prompt(usage.get("prompt_tokens"))
        said = [self._rewrite(choice) for choice in choices]
        if usage and not (self._seam.shows_running_usage if choices else self._seam.shows_final_usage):
            del event["usage"]
            return [event] if any(said) else []
        self._add_up(usage, "prompt_tokens", "completion_tokens")
        return [event] if any(said) or usage or not choices else []

    def _rewrite(self, choice: Json) -> bool:
        """Returns whether the choice still says anything."""
        holder, key = (choice["delta"], "content") if isinstance(choice.get("delta"), dict) else (choice, "text")
        holder.pop("role", None)  # Some clients join each delta's role to the last.
        if self._seam.is_full:
            choice["delta" if key == "content" else "text"] = {} if key == "content" else ""
            choice |= {"logprobs": None, "finish_reason": choice.get("finish_reason") and "length"}
            return bool(choice["finish_reason"])
        if reasoning := as_text(holder.get("reasoning") or holder.get("reasoning_content")):
            self._mind_reasoning(reasoning)
        self._must_reason = self._must_reason and not holder.get("tool_calls")
        if text := as_text(holder.get(key)):
            holder[key] = self._new_text(text)
        return bool(choice.get("finish_reason") or (any(holder.values()) if key == "content" else holder.get(key)))

    def _check_prompt(self, tokens: object) -> None:
        """Only the first count is looked at."""
        if self._expected_prompt_tokens not in (None, tokens):
            raise SeamError("the engine did not take the rendered prompt")
        self._expected_prompt_tokens = None

    def _new_piece(self, piece: str, *, is_reasoning: bool, is_text: bool, is_joined: bool) -> str:
        """For an API of numbered parts. Only the part that `is_joined` to the caller's may lose any of its text."""
        if is_reasoning:
            self._mind_reasoning(piece)
        elif is_text and piece and (is_joined or not piece.isspace()):
            return self._new_text(piece)
        elif piece and not is_text:  # A tool call.
            self._must_reason = False
        return piece

    def _mind_reasoning(self, reasoning: str) -> None:
        if self._seam.text:
            raise SeamError("the engine took the continuation for reasoning")
        self._mind_stops(reasoning)
        self._must_reason = self._must_reason and not reasoning

    def _new_text(self, text: str) -> str:
        if self._must_reason:
            if not text.isspace():
                raise SeamError("the engine may have taken the rest of the reasoning for text")
            self.unsent_chars += len(text)  # A tool call may yet follow.
            return ""
        text = self._without_repeated_space(text)
        self._mind_stops(text)
        return text

    def _without_repeated_space(self, text: str) -> str:
        if not self._owed:
            return text
        repeated = min(len(text) - len(text.lstrip()), len(self._owed))
        if not (repeated or self.unsent_chars):
            raise SeamError("the template trimmed the text's last space, and the model went on without it")
        self.unsent_chars += repeated
        self._owed = "" if text[repeated:] else self._owed[repeated:]
        return text[repeated:]

    def _mind_stops(self, text: str) -> None:
        """An engine looks for stop strings only in its own output, so it misses one that lies across the seam."""
        if len(self._begun) < self._reach:
            self._begun += text
            for stop in self._seam.stops:
                reach = len(stop) - 1
                if reach and stop in (self._seam.text or self._seam.reasoning)[-reach:] + self._begun[:reach]:
                    raise SeamError("a stop string lies across the break")

    def _add_up(self, usage: Json, prompt_name: str, output_name: str) -> None:
        """The engine counts the earlier text as prompt. To the caller it is output."""
        prompt, output = as_count(usage.get(prompt_name)), as_count(usage.get(output_name))
        if prompt is None or output is None:
            return
        moved = min(self._seam.tokens, prompt)
        prompt, output = prompt - moved, moved + (0 if self.is_full else output)
        usage |= {prompt_name: prompt, output_name: output, "total_tokens": prompt + output}
        details = as_object(usage.get(f"{prompt_name}_details"))
        if (as_count(details.get("cached_tokens")) or 0) > prompt:
            details["cached_tokens"] = prompt
        for holder in (usage, as_object(usage.get(f"{output_name}_details"))):
            if self._seam.reasoning and (more := as_count(holder.get("reasoning_tokens"))) is not None:
                has_ended = self._seam.text or self.is_full  # A parser that starts afresh counts the rest as reasoning.
                holder["reasoning_tokens"] = self._seam.reasoning_tokens + (0 if has_ended else more)


def _framed(event: Json, is_named: bool) -> bytes:
    name = as_text(event.get("type"))
    heading = f"event: {name}\n" if is_named and name and name.isprintable() else ""
    return f"{heading}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()
