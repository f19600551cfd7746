"""The splice for the Messages API, whose events number their content blocks.

The caller's stream stands inside a block: its thinking, or the text that comes first or after that. If the continuation
begins with a block of the same type, the two become one.
"""

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_text
from inferenceguard_filters.proxy.splice import Seam, Splice

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
"""They add up to the prompt, from its end to its start."""


class MessagesSplice(Splice):
    _names_events = True

    def __init__(self, seam: Seam) -> None:
        super().__init__({}, seam)
        self._kind, self._index = "text" if seam.text else "thinking", seam.open_part
        self._is_open, self._is_joined = True, False
        self._signature = ""

    @staticmethod
    def can_follow(last_event: Json, seam: Seam) -> bool:
        place = as_object(last_event.get("delta")).get("type"), last_event.get("index")
        return place == ("text_delta" if seam.text else "thinking_delta", seam.open_part)

    def _rewritten(self, event: Json) -> list[Json]:
        if event.get("type") == "message_start":
            message = as_object(event.get("message"))
            self._check_prompt(sum(as_count(as_object(message.get("usage")).get(name)) or 0 for name in _INPUT_COUNTS))
            self._signature = as_text(message.get("id"))  # vLLM's own are random, and it never checks one.
            return []
        if event.get("type") == "message_delta":
            return [*self._close(), self._ending(event)]
        if (index := as_count(event.get("index"))) is None:
            return [event]
        return [] if self.is_full else self._of_a_block(event, index)

    def _of_a_block(self, event: Json, index: int) -> list[Json]:
        block, delta = as_object(event.get("content_block")).get("type"), as_object(event.get("delta"))
        self._is_joined |= index == 0 and block == self._kind
        piece = self._new_piece(
            as_text(delta.get("text") or delta.get("thinking") or delta.get("partial_json")),
            is_reasoning=block == "thinking" or "thinking" in delta,
            is_text="text" in delta,
            is_joined=self._is_joined and index == 0,
        )
        if index or not self._is_joined:
            return [*self._close(), event | {"index": self._index + index + (not self._is_joined)}]
        self._is_open = event.get("type") != "content_block_stop"
        if block or (self._kind in delta and not piece):
            return []
        return [event | {"index": self._index} | ({"delta": delta | {self._kind: piece}} if piece else {})]

    def _close(self) -> list[Json]:
        if not self._is_open:
            return []
        self._is_open = False
        seal = {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": self._signature}}
        events: list[Json] = [*([] if self._seam.text else [seal]), {"type": "content_block_stop"}]
        return [event | {"index": self._index} for event in events]

    def _ending(self, event: Json) -> Json:
        """The engine counts the earlier output as prompt."""
        usage, left = as_object(event.get("usage")), self._seam.tokens
        for name in _INPUT_COUNTS:
            if count := as_count(usage.get(name)):
                usage[name], left = max(count - left, 0), max(left - count, 0)
        usage["output_tokens"] = self._seam.tokens + (0 if self.is_full else as_count(usage.get("output_tokens")) or 0)
        return event | ({"delta": {"stop_reason": "max_tokens", "stop_sequence": None}} if self.is_full else {})
